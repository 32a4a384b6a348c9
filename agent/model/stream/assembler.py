"""Assembles streamed chunks into one message. Both transports feed this."""

from collections.abc import Callable, Collection
from typing import Any

from agent.model.classify import classify
from agent.model.failures import Kind, ModelFailure
from agent.model.stream.calls import CallAssembler
from agent.model.stream.live_text import LiveText
from agent.model.stream.markup import find_leak, split_reasoning
from agent.model.stream.reasoning import ProviderReasoning
from agent.model.stream.usage import ReportedUsage, read_usage
from agent.model.stream.values import string
from agent.protocol.events import CallDelta, Emit, ReasoningDelta
from agent.storage.records import AssistantMessage, ToolCall
from agent.text.escaping import well_formed

REASONING_KEYS = ("reasoning_content", "reasoning", "reasoning_text")
# Kimi's longest reply has 131,072 tokens, in a chunk each.
MOST_CHARACTERS = 2_000_000
MOST_CHUNKS = 200_000
DONE = {"choices": [{"finish_reason": "done"}]}
"""The chunk that stands for a stream's `[DONE]`, which some servers send with no finish."""
_FINISHES = {
    **dict.fromkeys(("max_tokens", "max_output_tokens", "model_length"), "length"),
    **dict.fromkeys(("safety", "sensitive", "recitation", "prohibited_content"), "content_filter"),
    **dict.fromkeys(("abort", "network_error", "insufficient_system_resource"), "error"),
    **dict.fromkeys(("error", "malformed_function_call", "server_interrupted"), "error"),
}


class Assembler:
    def __init__(
        self,
        emit: Emit,
        tools: Collection[str] = (),
        was_shown: Callable[[str], bool] = lambda _: False,
    ) -> None:
        """`tools` has the names that the request declared."""
        self.reported: ReportedUsage | None = None
        self.finish: str | None = None
        self.characters = 0
        """The characters generated so far, in text, reasoning and arguments."""
        self._chunks = self._other_characters = 0
        self._emit = emit
        self._was_shown = was_shown
        self._text: list[str] = []
        self._live_text = LiveText(emit)
        self._reasoning: list[str] = []
        self._reasoning_key = REASONING_KEYS[0]
        self._calls = CallAssembler(tools)
        self._provider_reasoning = ProviderReasoning()

    @property
    def is_cut(self) -> bool:
        """Whether the reply was cut short, so that the rest of the stream is not wanted."""
        return self._calls.cut is not None

    @property
    def has_begun(self) -> bool:
        return bool(self.characters or self._calls.other_characters or self.finish)

    def add(self, chunk: Any) -> None:
        try:
            if chunk.get("error") or chunk.get("object") == "error":
                raise classify(None, chunk)
            self.reported = read_usage(chunk.get("usage")) or self.reported
            for choice in (chunk.get("choices") or [])[:1]:
                self._add_choice(choice)
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
            raise ModelFailure(Kind.TRANSIENT, "the stream held a malformed chunk") from None
        self._chunks += 1
        if self._chunks > MOST_CHUNKS:
            raise ModelFailure(Kind.ENDLESS, f"the reply passed {MOST_CHUNKS:,} chunks")
        others = self._other_characters + self._calls.other_characters
        if self.characters + others > MOST_CHARACTERS:
            raise ModelFailure(Kind.ENDLESS, f"the reply passed {MOST_CHARACTERS:,} characters")

    def complete_message(self, step: int) -> AssistantMessage:
        if self.finish == "content_filter":
            raise ModelFailure(Kind.FILTERED, "the reply was stopped by content_filter")
        if self.has_begun and not (self.finish or self.is_cut):
            raise ModelFailure(Kind.TRANSIENT, "the stream ended before the reply did")
        reasoning, text = self._reasoning_and_text()
        calls = self._calls.finish(step)
        if leak := find_leak(text, self._was_shown):
            text = leak.before
        elif not (calls or text.strip()) and (leak := find_leak(reasoning, self._was_shown)):
            reasoning = leak.before
        if leak and not calls and self.finish != "length":
            calls = self._leaked_calls(leak.calls, step)
        if not (text.strip() or calls or self.finish == "length"):
            raise ModelFailure(Kind.TRANSIENT, "the reply was empty")
        finish = self._calls.cut or ("stop" if self.finish in (None, "done") else self.finish)
        message = self._message(step, reasoning, text, calls, finish or "stop")
        self._live_text.finish(message.text)
        return message

    def interrupted_message(self, step: int) -> AssistantMessage:
        reasoning, text = self._reasoning_and_text()
        leak = find_leak(text)
        return self._message(step, reasoning, leak.before if leak else text, (), "interrupted")

    def _reasoning_and_text(self) -> tuple[str, str]:
        more_reasoning, text = split_reasoning("".join(self._text), bool(self._reasoning))
        return "".join(self._reasoning) + more_reasoning, text

    def _leaked_calls(self, fragments: list[dict[str, Any]], step: int) -> tuple[ToolCall, ...]:
        if not fragments:
            raise ModelFailure(Kind.LEAKED_CALL, "the reply held a tool call as raw markup")
        for fragment in fragments:
            if not self.is_cut:
                self._calls.add(fragment)
        return self._calls.finish(step)

    def _message(
        self, step: int, reasoning: str, text: str, calls: tuple[ToolCall, ...], finish: str
    ) -> AssistantMessage:
        return AssistantMessage(
            step=step,
            text=well_formed(text),
            reasoning=well_formed(reasoning),
            reasoning_key=self._reasoning_key,
            calls=calls,
            finish=well_formed(finish),
            extra=self._provider_reasoning.fields(),
        )

    def _add_choice(self, choice: dict[str, Any]) -> None:
        if choice.get("error"):
            raise classify(None, choice)
        self.reported = read_usage(choice.get("usage")) or self.reported
        # A server that does not stream sends `message`. One that does may repeat it at the end.
        self._add_delta(choice.get("delta") or (not self.has_begun and choice.get("message")) or {})
        finish = string(choice.get("finish_reason")).lower()
        if (native := str(choice.get("native_finish_reason")).lower()) in _FINISHES:
            finish = native  # A gateway may have called it `stop`.
        if _FINISHES.get(finish) == "error":
            raise ModelFailure(Kind.TRANSIENT, f"the server broke the reply off ({finish})")
        if finish and not (finish == "done" and self.finish):
            self.finish = _FINISHES.get(finish, finish)

    def _add_delta(self, delta: dict[str, Any]) -> None:
        if delta.get("content") or delta.get("tool_calls"):
            self.finish = None  # Some gateways send one after every chunk.
        if key := next(filter(delta.get, REASONING_KEYS), None):
            self._reasoning_key = key
            self._add_content(delta[key], is_reasoning=True)
        self._add_content(delta.get("content") or delta.get("refusal"), is_reasoning=False)
        for fragment in delta.get("tool_calls") or []:
            if not self.is_cut:
                name, piece = self._calls.add(fragment)
                if piece:
                    self.characters += len(piece)
                    self._emit(CallDelta(well_formed(name), well_formed(piece)))
        self._other_characters += self._provider_reasoning.add(delta)

    def _add_content(self, content: Any, is_reasoning: bool, depth: int = 0) -> None:
        """Takes a string, or the parts that some servers send in its place."""
        if isinstance(content, list) and depth < 4:
            for part in content:
                self._add_content(part, is_reasoning, depth + 1)
        elif isinstance(content, dict) and depth < 4:
            is_reasoning = is_reasoning or content.get("type") in ("thinking", "reasoning")
            inner = content.get("text") or content.get("thinking") or content.get("summary")
            self._add_content(inner, is_reasoning, depth + 1)
        elif (text := string(content)) and is_reasoning:
            self.characters += len(text)
            self._reasoning.append(text)
            self._emit(ReasoningDelta(well_formed(text)))
        elif text:
            self.characters += len(text)
            self._text.append(text)
            self._live_text.add(text)
