"""Assembling streamed chunks into one message. Both transports feed this."""

from dataclasses import dataclass, field
from typing import Any

from agent.model.failures import Kind, ModelFailure, from_response
from agent.protocol.events import CallDelta, Emit, ReasoningDelta, TextDelta
from agent.storage.records import AssistantMessage, ToolCall
from agent.storage.usage import Usage
from agent.text.escaping import well_formed

_REASONING_KEYS = ("reasoning_content", "reasoning")
_CALL_EXTRAS = ("provider_specific_fields", "extra_content")
_DEEPEST_EXTRA = 32
# Kimi's longest reply has 131,072 tokens, in a chunk each.
MOST_CHARACTERS = 2_000_000
MOST_CHUNKS = 200_000
MOST_CALLS = 256
MOST_ROUNDS = 6
_LONGEST_CYCLE = 8
REPEATED, TOO_MANY_CALLS = "repeated", "too_many_calls"
"""The values of `finish` for a reply that the assembler cut short."""


@dataclass
class _PartialCall:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)

    def whole(self) -> tuple[str, str] | None:
        """Returns the call's name and arguments, or None while it is unfinished.

        A server may open all its calls first, and fill them later.
        """
        self.arguments[:] = ["".join(self.arguments)]
        return (self.name, self.arguments[0]) if self.arguments[0].rstrip().endswith("}") else None


class Assembler:
    def __init__(self, emit: Emit) -> None:
        self.usage: Usage | None = None
        self.cache_writes: int | None = None
        self.finish: str | None = None
        self.characters = 0
        """The characters generated so far, in text, reasoning and arguments."""
        self._chunks = self._other_characters = 0
        self._emit = emit
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._reasoning_key = _REASONING_KEYS[0]
        self._calls: list[_PartialCall] = []
        self._call_at: dict[int, _PartialCall] = {}
        self._thinking_blocks: list[dict[str, Any]] = []

    @property
    def is_cut(self) -> bool:
        """Whether the reply was cut short, so that the rest of the stream is not wanted."""
        return self.finish in (REPEATED, TOO_MANY_CALLS)

    def add(self, chunk: Any) -> None:
        try:
            if chunk.get("error") or chunk.get("object") == "error":
                raise from_response(None, chunk)
            self._add_usage(chunk.get("usage"))
            for choice in (chunk.get("choices") or [])[:1]:
                self._add_usage(choice.get("usage"))
                self._add_delta(choice.get("delta") or {})
                if not self.is_cut:
                    self.finish = _string(choice.get("finish_reason")) or self.finish
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
            raise ModelFailure(Kind.TRANSIENT, "the stream held a malformed chunk") from None
        self._chunks += 1
        if self._chunks > MOST_CHUNKS:
            raise ModelFailure(Kind.ENDLESS, f"the reply passed {MOST_CHUNKS:,} chunks")

    def complete_message(self, step: int) -> AssistantMessage:
        if self.finish == "content_filter":
            raise ModelFailure(Kind.FILTERED, "the reply was stopped by content_filter")
        if self.finish in ("abort", "error") or (self.finish is None and self.characters):
            raise ModelFailure(Kind.TRANSIENT, "the stream ended before the reply did")
        self._cut_repeats()
        calls = tuple(
            ToolCall(
                well_formed(call.id) or f"call_{step}_{index}",
                well_formed(call.name),
                well_formed("".join(call.arguments)),
                call.extra,
            )
            for index, call in enumerate(self._calls)
        )
        message = self._message(step, calls, self.finish or "stop")
        if not (message.text.strip() or calls or self.finish == "length"):
            raise ModelFailure(Kind.TRANSIENT, "the reply was empty")
        return message

    def interrupted_message(self, step: int) -> AssistantMessage:
        return self._message(step, (), "interrupted")

    def _message(self, step: int, calls: tuple[ToolCall, ...], finish: str) -> AssistantMessage:
        signed = [
            block for block in self._thinking_blocks if block.get("signature") or block.get("data")
        ]
        return AssistantMessage(
            step=step,
            text=well_formed("".join(self._text)),
            reasoning=well_formed("".join(self._reasoning)),
            reasoning_key=self._reasoning_key,
            calls=calls,
            finish=well_formed(finish),
            extra={"thinking_blocks": _storable(signed)} if signed else {},
        )

    def _add_delta(self, delta: dict[str, Any]) -> None:
        for key in _REASONING_KEYS:
            if reasoning := _string(delta.get(key)):
                self._reasoning_key = key
                self._keep(self._reasoning, reasoning)
                self._emit(ReasoningDelta(well_formed(reasoning)))
                break
        if text := _string(delta.get("content")):
            self._keep(self._text, text)
            self._emit(TextDelta(well_formed(text)))
        for fragment in delta.get("tool_calls") or []:
            if not self.is_cut:
                self._add_call(fragment)
        for block in delta.get("thinking_blocks") or []:
            self._add_thinking_block(block)

    def _add_call(self, fragment: dict[str, Any]) -> None:
        function = fragment.get("function") or {}
        call_id, name = _string(fragment.get("id")), _string(function.get("name"))
        index = fragment.get("index") or 0
        call = self._call_at.get(index)
        # Some servers give every call the same index, or none.
        if call is None or (name and call_id and call.id and call_id != call.id):
            self._cut_repeats()
            if len(self._calls) == MOST_CALLS:
                self.finish = TOO_MANY_CALLS
            if self.is_cut:
                return
            call = self._call_at[index] = _PartialCall()
            self._count(len(call_id), generated=False)
            self._calls.append(call)
        call.id = call.id or call_id
        if name != call.name:
            call.name += name
            self._count(len(name))
        if piece := _string(function.get("arguments")):
            self._keep(call.arguments, piece)
            self._emit(CallDelta(well_formed(call.name), well_formed(piece)))
        if extra := {key: _storable(fragment[key], 1) for key in _CALL_EXTRAS if fragment.get(key)}:
            if extra != call.extra:
                self._count(len(str(extra)), generated=False)
            call.extra |= extra

    def _cut_repeats(self) -> None:
        """Cuts the reply if a call, or a cycle of calls, repeats too often. One round is kept."""
        if len(self._calls) <= MOST_ROUNDS:
            return
        calls = [call.whole() for call in self._calls[-_LONGEST_CYCLE * (MOST_ROUNDS + 1) :]]
        for length in range(1, _LONGEST_CYCLE + 1):
            rounds = calls[-length:] * (MOST_ROUNDS + 1)
            if rounds and all(rounds) and calls[-len(rounds) :] == rounds:
                del self._calls[-length * MOST_ROUNDS :]
                self.finish = REPEATED
                return

    def _add_thinking_block(self, block: dict[str, Any]) -> None:
        """Adds a piece of one of Anthropic's thinking blocks. A signature closes each block."""
        last = self._thinking_blocks[-1] if self._thinking_blocks else {}
        both_thinking = block.get("type") == last.get("type") == "thinking"
        if not both_thinking or last.get("signature"):
            self._count(len(str(_storable(block))), generated=False)
            self._thinking_blocks.append(dict(block))
            return
        so_far, piece = _string(last.get("thinking")), _string(block.get("thinking"))
        # LiteLLM repeats the whole text beside the signature.
        repeated = block.get("signature") and piece == so_far
        self._count(0 if repeated else len(piece), generated=False)
        last.update(block, thinking=so_far if repeated else so_far + piece)

    def _add_usage(self, reported: dict[str, Any] | None) -> None:
        if reported and reported.get("prompt_tokens"):
            details = reported.get("prompt_tokens_details") or {}
            total = _tokens(reported["prompt_tokens"])
            cached = _tokens(details.get("cached_tokens") or reported.get("cached_tokens"))
            if (written := details.get("cache_write_tokens")) is not None:
                self.cache_writes = min(_tokens(written), total)
            self.usage = Usage(
                total, min(cached, total), _tokens(reported.get("completion_tokens"))
            )

    def _keep(self, parts: list[str], text: str) -> None:
        self._count(len(text))
        parts.append(text)

    def _count(self, characters: int, generated: bool = True) -> None:
        if generated:
            self.characters += characters
        else:
            self._other_characters += characters
        if max(self.characters, self._other_characters) > MOST_CHARACTERS:
            raise ModelFailure(Kind.ENDLESS, f"the reply passed {MOST_CHARACTERS:,} characters")


def _string(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    raise TypeError


def _storable(value: Any, depth: int = 0) -> Any:
    """Makes a provider's own fields fit for the log: no lone surrogates, and no deep nesting."""
    if depth > _DEEPEST_EXTRA:
        return None
    if isinstance(value, dict):
        return {_storable(key): _storable(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_storable(item, depth + 1) for item in value]
    return well_formed(value) if isinstance(value, str) else value


def _tokens(value: Any) -> int:
    return min(max(int(value or 0), 0), 2**40)
