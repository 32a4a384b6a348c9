"""Turns a log into a request. It is pure, so each request extends the last, byte for byte."""

from collections.abc import Sequence
from typing import Any

import msgspec

from agent.model.transport import Request
from agent.storage.records import (
    AssistantMessage,
    CallResult,
    CallStarted,
    Charge,
    CompactionSummary,
    Header,
    ImagesDropped,
    Note,
    Record,
    ToolCall,
    ToolsAdded,
    TurnEnded,
    TurnStarted,
    TurnUndone,
    UserCommand,
    UserMessage,
)

INTERRUPTED = (
    "Interrupted while running. It may have done some, all or none of its work: "
    "check before you repeat it."
)
NOT_RUN = "Not run: the turn ended first."
_IMAGE_GONE = "[The image is no longer shown.]"

Message = dict[str, Any]
_JSON_OBJECT = msgspec.json.Decoder(msgspec.defstruct("AnyObject", []))


def build_request(header: Header, records: Sequence[Record]) -> Request:
    messages: list[Message] = [{"role": "system", "content": header.system}, *header.preface]
    summarised, recent = since_compaction(records)
    messages += [_tools(record) for record in summarised if type(record) is ToolsAdded]
    # The latest step's replies. Results pair by position, because ids repeat.
    replies: dict[tuple[int, int], Message] = {}
    for record in recent:
        if type(record) is Charge:  # Every step has one, and it would be put to each test below.
            continue
        if type(record) is CallResult or type(record) is CallStarted:
            if reply := replies.get((record.step, record.index)):
                reply["content"] = _content(record)
        elif type(record) is AssistantMessage:
            replies = {
                (record.step, index): {"role": "tool", "tool_call_id": call.id, "content": NOT_RUN}
                for index, call in enumerate(record.calls)
            }
            if record.calls or record.text.strip():  # Kimi refuses an empty one.
                messages += [_assistant(record), *replies.values()]
        elif isinstance(record, UserMessage | CompactionSummary):
            messages.append({"role": "user", "content": _content(record)})
        elif isinstance(record, Note) and record.text:
            messages.append({"role": "user", "content": record.text})
        elif isinstance(record, ToolsAdded):
            messages.append(_tools(record))
        elif isinstance(record, ImagesDropped):
            shown = [message for message in messages if type(message.get("content")) is list]
            for message in shown[: -record.keep or None]:
                message["content"] = f"{message['content'][0]['text']} {_IMAGE_GONE}"
        elif isinstance(record, UserCommand):
            told = f"I ran this myself:\n$ {record.command}\n{record.output}"
            messages.append({"role": "user", "content": told})
    cache_key = header.pack or header.cache_key or header.id
    return Request(messages, header.tools, cache_key=cache_key, session=header.id)


def since_compaction(records: Sequence[Record]) -> tuple[Sequence[Record], Sequence[Record]]:
    """Splits the live records at the latest compaction that undo has not made void."""
    live = live_records(records)
    kinds = list(map(type, live))
    if CompactionSummary not in kinds:
        return (), live
    for index in range(len(live) - 1, -1, -1):
        record = live[index]
        if type(record) is CompactionSummary and record.turns == kinds[:index].count(TurnStarted):
            return live[:index], [record, *_without_compactions(live[index:])]
    return (), _without_compactions(live)


def _without_compactions(records: Sequence[Record]) -> list[Record]:
    """Drops void compactions, which tell of turns that were undone."""
    return [record for record in records if type(record) is not CompactionSummary]


def live_records(records: Sequence[Record]) -> Sequence[Record]:
    """Returns the records without the turns that were undone."""
    removed = {record.turn: record.removed for record in records if type(record) is TurnUndone}
    if not any(removed.values()):
        return records
    live, skipping = [], False
    for record in records:
        if isinstance(record, TurnStarted):
            skipping = removed.get(record.id, False)
        if not skipping:
            live.append(record)
        # What follows a turn's end belongs to no turn. A killed turn has no end of its own.
        skipping = skipping and not isinstance(record, TurnEnded | TurnUndone)
    return live


def live_turns(records: Sequence[Record]) -> list[str]:
    return [record.id for record in live_records(records) if isinstance(record, TurnStarted)]


def last_counted_request(header: Header, records: Sequence[Record]) -> tuple[Request, int] | None:
    """Returns the latest request whose input tokens the endpoint counted, and that count."""
    records = live_records(records)
    for index in range(len(records) - 1, 0, -1):
        charge, answered = records[index], isinstance(records[index - 1], AssistantMessage)
        if isinstance(charge, CompactionSummary | ImagesDropped):
            break
        if isinstance(charge, Charge) and answered and not (charge.estimated or charge.aside):
            return build_request(header, records[: index - 1]), charge.usage.input
    return None


def _tools(record: ToolsAdded) -> Message:
    return {"role": "system", "tools": record.tools}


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


def _content(
    record: CallResult | CallStarted | UserMessage | CompactionSummary,
) -> str | list[Message]:
    if isinstance(record, CallStarted):
        return INTERRUPTED
    text = record.text
    if type(record) is UserMessage and record.attached:
        text += f"\n\n{record.attached}"
    if not record.images:
        return text
    images: list[Message] = [{"type": "image_url", "image_url": {"url": u}} for u in record.images]
    for clip in reversed(getattr(record, "clips", ())):
        own = slice(clip.first_frame, clip.first_frame + clip.frames)
        images[own] = [{"type": "video_url", "video_url": {"url": clip.url}, "frames": images[own]}]
    return [{"type": "text", "text": text}, *images]


def _is_json_object(text: str) -> bool:
    """Checks the JSON without building it, since every call is checked again at each step."""
    try:
        _JSON_OBJECT.decode(text)
    except (ValueError, RecursionError):
        return False
    return True
