"""The log as a request. Pure, so that each request extends the last, byte for byte."""

import functools
import json
from collections.abc import Sequence
from typing import Any

from agent.model.transport import Request
from agent.store.records import (
    AssistantMessage,
    CallResult,
    CallStarted,
    Charge,
    Header,
    Note,
    Record,
    Rewound,
    ToolCall,
    ToolsAdded,
    TurnEnded,
    TurnStarted,
    UserCommand,
    UserMessage,
)

INTERRUPTED = (
    "Interrupted while running. It may have done some, all or none of its work: "
    "check before you repeat it."
)
NOT_RUN = "Not run: the turn ended first."

Message = dict[str, Any]


def build_request(header: Header, records: Sequence[Record]) -> Request:
    messages: list[Message] = [{"role": "system", "content": header.system}]
    # The latest step's replies. Results pair by position, because ids repeat.
    replies: dict[tuple[int, int], Message] = {}
    for record in live_records(records):
        if isinstance(record, CallResult | CallStarted):
            if reply := replies.get((record.step, record.index)):
                reply["content"] = _content(record)
        elif isinstance(record, AssistantMessage):
            replies = {
                (record.step, index): {"role": "tool", "tool_call_id": call.id, "content": NOT_RUN}
                for index, call in enumerate(record.calls)
            }
            if record.calls or record.text.strip():  # Kimi refuses an empty one.
                messages += [_assistant(record), *replies.values()]
        elif isinstance(record, UserMessage):
            messages.append({"role": "user", "content": _content(record)})
        elif isinstance(record, Note) and record.text:
            messages.append({"role": "user", "content": record.text})
        elif isinstance(record, ToolsAdded):
            messages.append({"role": "system", "tools": record.tools})
        elif isinstance(record, UserCommand):
            told = f"I ran this myself:\n$ {record.command}\n{record.output}"
            messages.append({"role": "user", "content": told})
    return Request(messages, header.tools, cache_key=header.cache_key or header.id)


def live_records(records: Sequence[Record]) -> Sequence[Record]:
    """Without the turns that were undone."""
    removed = {record.turn: record.removed for record in records if type(record) is Rewound}
    if not any(removed.values()):
        return records
    live, skipping = [], False
    for record in records:
        if isinstance(record, TurnStarted):
            skipping = removed.get(record.id, False)
        if not skipping:
            live.append(record)
        # What follows a turn's end belongs to no turn. A killed turn has no end of its own.
        skipping = skipping and not isinstance(record, TurnEnded | Rewound)
    return live


def live_turns(records: Sequence[Record]) -> list[str]:
    return [record.id for record in live_records(records) if isinstance(record, TurnStarted)]


def last_counted_request(header: Header, records: Sequence[Record]) -> tuple[Request, int] | None:
    """The latest answered request whose input tokens the endpoint counted, and that count."""
    records = live_records(records)
    for index in range(len(records) - 1, 0, -1):
        charge, answered = records[index], isinstance(records[index - 1], AssistantMessage)
        if isinstance(charge, Charge) and answered and not charge.estimated:
            return build_request(header, records[: index - 1]), charge.usage.input
    return None


def _assistant(record: AssistantMessage) -> Message:
    message: Message = {"role": "assistant", "content": record.text}
    if record.reasoning or record.calls:  # Kimi wants the key beside calls, even when empty.
        message[record.reasoning_key] = record.reasoning
    if record.calls:
        message["tool_calls"] = [_call(call) for call in record.calls]
    return message | record.extra


def _call(call: ToolCall) -> Message:
    arguments = call.arguments if _is_json_object(call.arguments) else "{}"
    function = {"name": call.name or "unnamed", "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function, **call.extra}


def _content(record: CallResult | CallStarted | UserMessage) -> str | list[Message]:
    if isinstance(record, CallStarted):
        return INTERRUPTED
    if not record.images:
        return record.text
    images: list[Message] = [{"type": "image_url", "image_url": {"url": u}} for u in record.images]
    return [{"type": "text", "text": record.text}, *images]


@functools.lru_cache(maxsize=8192)
def _is_json_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text, parse_constant=_refuse), dict)
    except (ValueError, RecursionError):
        return False


def _refuse(constant: str) -> None:
    raise ValueError(constant)  # NaN and Infinity are Python's additions to JSON.
