"""How models write a reply, for a server's parsers to take apart."""

import json

from rigs.script import Call, Reply

_TYPES = {str: "string", bool: "boolean", list: "array", dict: "object", type(None): "null"}


def kimi(reply: Reply) -> str:
    """The prompt has opened the reasoning already."""
    return f"{reply.reasoning}<|close|>think<|sep|>{kimi_answer(reply)}<|close|>message<|sep|>"


def kimi_answer(reply: Reply) -> str:
    calls = "".join(_kimi_call(call, index) for index, call in enumerate(reply.calls, 1))
    return _element("response", reply.text) + (_element("tools", calls) if calls else "")


def hermes(reply: Reply) -> str:
    calls = "\n".join(
        f'<tool_call>\n{{"name": "{call.name}", "arguments": {call.arguments}}}\n</tool_call>'
        for call in reply.calls
    )
    return f"<think>\n{reply.reasoning}\n</think>\n\n{reply.text}{calls}"


def _kimi_call(call: Call, index: int) -> str:
    arguments = "".join(
        _element(
            "argument",
            value if isinstance(value, str) else json.dumps(value),
            key=key,
            type=_TYPES.get(type(value), "number"),
        )
        for key, value in json.loads(call.arguments).items()
    )
    return _element("call", arguments, tool=call.name, index=index)


def _element(tag: str, content: str, **attributes: object) -> str:
    given = "".join(f' {key}="{value}"' for key, value in attributes.items())
    return f"<|open|>{tag}{given}<|sep|>{content}<|close|>{tag}<|sep|>"
