"""Rewrites of a conversation, for endpoints that do not take it as Kimi does.

Each is pure, so that a request still extends the last one.
"""

import hashlib
from dataclasses import replace

from agent.model.stream import reasoning
from agent.model.stream.assembler import REASONING_KEYS
from agent.model.transport import Message, Request, shows_video

_REASONING = {*REASONING_KEYS, *reasoning.FIELDS}


def with_frames_for_video(request: Request) -> Request:
    messages = [
        m | {"content": [each for part in m["content"] for each in part.get("frames", [part])]}
        if shows_video(m)
        else m
        for m in request.messages
    ]
    return replace(request, messages=messages)


def without_images(request: Request) -> Request:
    messages = [
        {**message, "content": f"{message['content'][0]['text']} [This model cannot see it.]"}
        if isinstance(message.get("content"), list)
        else message
        for message in request.messages
    ]
    return replace(request, messages=messages)


def with_images_from_the_user(request: Request) -> Request:
    """Moves the images in tools' results to a user message behind them, as OpenAI wants it."""
    messages: list[Message] = []
    images: list[Message] = []
    for message, following in zip(request.messages, [*request.messages[1:], {}], strict=True):
        if message["role"] == "tool" and isinstance(message["content"], list):
            images += message["content"][1:]
            message = {**message, "content": message["content"][0]["text"]}
        messages.append(message)
        if images and following.get("role") != "tool":
            caption = {"type": "text", "text": "These are the images from those results."}
            messages.append({"role": "user", "content": [caption, *images]})
            images = []
    return replace(request, messages=messages)


def with_tools_in_front(request: Request) -> Request:
    """Moves tools that were added in mid-conversation into the request's list of tools.

    Only Kimi takes them in mid-conversation. The move costs one cache miss.
    """
    added = [tool for message in request.messages for tool in message.get("tools", ())]
    messages = [message for message in request.messages if "tools" not in message]
    return replace(request, messages=messages, tools=[*request.tools, *added]) if added else request


def with_one_system_message(request: Request) -> Request:
    """Turns later system messages into user messages.

    Many chat templates refuse a later one, and some providers move it ahead of the pack.
    """
    first, *rest = with_tools_in_front(request).messages
    later = [{**m, "role": "user"} if m["role"] == "system" else m for m in rest]
    return replace(with_tools_in_front(request), messages=[first, *later])


def with_alternating_roles(request: Request) -> Request:
    request = with_one_system_message(request)
    messages: list[Message] = []
    for message in request.messages:
        roles = (messages[-1]["role"] if messages else None, message["role"])
        if roles == ("tool", "user"):
            messages.append({"role": "assistant", "content": "I have the results."})
        elif roles == ("assistant", "assistant"):
            messages.append({"role": "user", "content": "Go on."})
        elif roles == ("user", "user"):
            message = _joined(messages.pop(), message)
        messages.append(message)
    return replace(request, messages=messages)


def without_reasoning(request: Request) -> Request:
    messages = [_without(message, _REASONING) for message in request.messages]
    for message in messages:
        if calls := message.get("tool_calls"):
            message["tool_calls"] = [{k: c[k] for k in ("id", "type", "function")} for c in calls]
    return replace(request, messages=messages)


def with_reasoning_content(request: Request) -> Request:
    """Gives each of the model's messages a `reasoning_content` that is not empty."""
    messages = [
        _without(m, set(REASONING_KEYS))
        | {"reasoning_content": next(filter(None, map(m.get, REASONING_KEYS)), " ")}
        if m["role"] == "assistant"
        else m
        for m in request.messages
    ]
    return replace(request, messages=messages)


def without_empty_content(request: Request) -> Request:
    messages = [
        {**m, "content": None if "tool_calls" in m else "(empty)"}
        if isinstance(m.get("content"), str) and not m["content"].strip()
        else m
        for m in request.messages
    ]
    return replace(request, messages=messages)


def with_plain_call_ids(request: Request) -> Request:
    """Gives each call an id of its own, of nine letters and digits, which every provider takes."""
    messages: list[Message] = []
    ids: list[str] = []
    for position, message in enumerate(request.messages):
        if calls := message.get("tool_calls"):
            seeds = (f"{position} {index}".encode() for index in range(len(calls)))
            ids = [hashlib.sha256(seed).hexdigest()[:9] for seed in seeds]
            renamed = [{**call, "id": id} for call, id in zip(calls, ids, strict=True)]
            message = {**message, "tool_calls": renamed}
        elif message["role"] == "tool":
            message = {**message, "tool_call_id": ids.pop(0)}
        messages.append(message)
    return replace(request, messages=messages)


def _without(message: Message, keys: set[str]) -> Message:
    return {key: value for key, value in message.items() if key not in keys}


def _joined(*messages: Message) -> Message:
    contents = [message["content"] for message in messages]
    text = "\n\n".join(c if isinstance(c, str) else c[0]["text"] for c in contents)
    images = [image for c in contents if isinstance(c, list) for image in c[1:]]
    return {
        "role": "user",
        "content": [{"type": "text", "text": text}, *images] if images else text,
    }
