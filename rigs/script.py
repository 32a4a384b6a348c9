"""What a scripted model can be told to answer."""

import json
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal


@dataclass(frozen=True)
class Call:
    name: str
    arguments: str
    id: str | None = None
    """By default NAME:INDEX, which repeats across turns as Kimi's ids do."""


def call(name: str, /, **arguments: Any) -> Call:
    return Call(name, json.dumps(arguments))


@dataclass(frozen=True)
class Reply:
    text: str = ""
    calls: tuple[Call, ...] = ()
    reasoning: str = "Let me think."
    reasoning_key: str = "reasoning_content"
    finish: str | None = None
    usage: tuple[int, int, int] | None = (1000, 900, 20)
    """Input, cached and output tokens."""
    cache_writes: int | None = None
    usage_shape: Literal["details", "flat", "in_choice"] = "details"
    first_token_delay: float = 0
    pieces: int = 2
    """How many chunks carry the text."""
    pause: float = 0
    """Seconds between chunks."""
    fault: Literal["silence", "cut", "early_end", "garbage", "error_event"] | None = None
    fault_after: int = 2
    """How many chunks go out first. The first is the role, and the second is the reasoning."""

    def chunks(self) -> list[dict[str, Any]]:
        deltas: list[dict[str, Any]] = [{"role": "assistant", "content": ""}]
        deltas += [{self.reasoning_key: self.reasoning}] if self.reasoning else []
        deltas += [{"content": part} for part in _split(self.text, self.pieces)]
        for index, entry in enumerate(self.calls):
            function = {"name": entry.name, "arguments": ""}
            call_id = entry.id or f"{entry.name}:{index}"
            opening = {"index": index, "id": call_id, "type": "function", "function": function}
            deltas.append({"tool_calls": [opening]})
            for part in _split(entry.arguments, 2):
                deltas.append({"tool_calls": [{"index": index, "function": {"arguments": part}}]})
        choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
        last: dict[str, Any] = {"index": 0, "delta": {}, "finish_reason": self._finish_reason}
        chunks: list[dict[str, Any]] = [{"choices": [choice]} for choice in [*choices, last]]
        if self.usage and self.usage_shape == "in_choice":
            last["usage"] = self._usage(*self.usage)
        elif self.usage:
            chunks.append({"choices": [], "usage": self._usage(*self.usage)})
        common = {"id": "scripted", "object": "chat.completion.chunk", "created": 1, "model": "m"}
        return [common | chunk for chunk in chunks]

    def whole(self) -> "Raw":
        """For a client that does not stream."""
        calls = [
            {
                "id": entry.id or f"{entry.name}:{index}",
                "type": "function",
                "function": {"name": entry.name, "arguments": entry.arguments},
            }
            for index, entry in enumerate(self.calls)
        ]
        message = {"role": "assistant", "content": self.text, self.reasoning_key: self.reasoning}
        choice = {"index": 0, "message": message | {"tool_calls": calls or None}}
        body = {
            "id": "scripted",
            "object": "chat.completion",
            "choices": [choice | {"finish_reason": self._finish_reason}],
            "usage": self.usage and self._usage(*self.usage),
        }
        return Raw(200, json.dumps(body))

    @property
    def _finish_reason(self) -> str:
        return self.finish or ("tool_calls" if self.calls else "stop")

    def _usage(self, total: int, cached: int, output: int) -> dict[str, Any]:
        counts = {"prompt_tokens": total, "completion_tokens": output}
        hits = {"cached_tokens": cached}
        hits |= {} if self.cache_writes is None else {"cache_write_tokens": self.cache_writes}
        details = {"prompt_tokens_details": hits} if self.usage_shape == "details" else hits
        return {**counts, "total_tokens": total + output, **details}


def calling(*calls: Call, **options: Any) -> Reply:
    return Reply(calls=calls, **options)


@dataclass(frozen=True)
class Raw:
    """A whole HTTP response."""

    status: int
    body: str = ""
    content_type: str = "application/json"
    headers: dict[str, str] = field(default_factory=dict)


def http_error(status: int, kind: str, message: str, retry_after: str | None = None) -> Raw:
    headers = {"Retry-After": retry_after} if retry_after else {}
    return Raw(status, json.dumps({"error": {"type": kind, "message": message}}), headers=headers)


def event_stream(*events: Any) -> Raw:
    return Raw(200, "".join(f"data: {json.dumps(e)}\n\n" for e in events), "text/event-stream")


def _split(text: str, pieces: int) -> list[str]:
    cuts = [len(text) * n // pieces for n in range(pieces + 1)]
    return [text[start:end] for start, end in pairwise(cuts) if start < end]
