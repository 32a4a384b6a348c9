"""The requests that Kimi's API refuses, according to Moonshot's documentation and validator."""

import json
import re
import sys
from collections.abc import Collection, Iterator
from typing import Any

_FIXED = ("temperature", "top_p", "n", "presence_penalty", "frequency_penalty", "thinking")
_KEYWORDS: dict[str | None, tuple[str, ...]] = {
    None: ("anyOf",),
    "object": ("properties", "required", "additionalProperties"),
    "array": ("items",),
    **dict.fromkeys(("string", "number", "integer", "boolean", "null"), ("enum",)),
}
_RESERVED = ("", "$defs", "$ref", "additionalProperties", "anyOf", "required")
_TOOL_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_-]{0,127}")


def objections(body: dict[str, Any], reasoning_sent: Collection[str]) -> Iterator[str]:
    yield from (f"invalid {name}: it is fixed" for name in _FIXED if name in body)
    if body.get("reasoning_effort", "max") not in ("low", "high", "max"):
        yield "invalid reasoning_effort"
    if body.get("tool_choice", "auto") not in ("auto", "none", "required"):
        yield "invalid tool_choice"
    adding = [message for message in body["messages"] if "tools" in message]
    if any(m["role"] != "system" or m.get("content") or not m["tools"] for m in adding):
        yield "tools are added by a system message with some tools and no content"
    functions = [tool["function"] for part in (body, *adding) for tool in part.get("tools", [])]
    if len({function["name"] for function in functions}) < len(functions):
        yield "duplicate tool name"
    for function in functions:
        if not _TOOL_NAME.fullmatch(function["name"]) or function["parameters"]["type"] != "object":
            yield f"invalid tool {function['name']}"
        yield from schema_objections(function["parameters"])
    yield from _message_objections(body["messages"], reasoning_sent)


def schema_objections(root: dict[str, Any]) -> Iterator[str]:
    """Applies the rules of Moonshot's validator, at its strictest level.

    It also takes references, bounds and lists of types. We send none, so they are refused here.
    """
    text = json.dumps(root, ensure_ascii=False, separators=(",", ":"))
    if len(re.sub("[<>&\u2028\u2029]", "escape", text).encode(errors="replace")) > 120_000:
        yield "a schema is too large"
    parts = list(_parts(root, 0))
    if sum(len(part.get("properties", ())) for part, _ in parts if isinstance(part, dict)) > 3000:
        yield "a schema has too many properties"
    if any(depth > 30 for _, depth in parts):
        yield "a schema is too deep"
    for part, _ in parts:
        yield from _part_objections(part)


def _parts(schema: Any, depth: int) -> Iterator[tuple[Any, int]]:
    """Yields a schema and all those inside it. Only properties count as depth."""
    yield schema, depth
    if not isinstance(schema, dict):
        return
    for child in schema.get("properties", {}).values():
        yield from _parts(child, depth + 1)
    for child in schema.get("anyOf", ()):
        yield from _parts(child, depth)
    if "items" in schema:
        yield from _parts(schema["items"], depth)
    if not isinstance(extra := schema.get("additionalProperties", True), bool):
        yield from _parts(extra, depth)


def _part_objections(schema: Any) -> Iterator[str]:
    if not isinstance(schema, dict) or schema.get("type") not in tuple(_KEYWORDS):
        yield "a schema is not an object with a known type"
        return
    allowed = ("type", "description", *_KEYWORDS[schema.get("type")])
    yield from (f"unsupported keyword {key}" for key in schema if key not in allowed)
    if not isinstance(schema.get("description", ""), str):
        yield "a description is not a string"
    properties, required = schema.get("properties", {}), schema.get("required", [])
    for name in properties:
        if name in _RESERVED or ("{" in name and "}" in name):
            yield f"invalid property name {name!r}"
    if len(properties.keys() & required) < len(required):
        yield "a required property is repeated or not declared"
    if "anyOf" in schema and not 1 <= len(schema["anyOf"]) <= 500:
        yield "anyOf takes 1 to 500 choices"
    if "description" in schema and any("description" in c for c in schema.get("anyOf", ())):
        yield "a description is both beside anyOf and inside it"
    if "enum" in schema and not 1 <= len(schema["enum"]) <= 1000:
        yield "an enum takes 1 to 1,000 values"
    if not all(_is_value_of(schema.get("type"), value) for value in schema.get("enum", ())):
        yield "an enum has a value of another type"


def _is_value_of(kind: str | None, value: Any) -> bool:
    if type(value) not in (int, float):
        return (kind, type(value)) in (("string", str), ("boolean", bool), ("null", type(None)))
    finite = abs(value) <= sys.float_info.max
    return finite and (kind == "number" or (kind == "integer" and value == int(value)))


def _message_objections(
    messages: list[dict[str, Any]], reasoning_sent: Collection[str]
) -> Iterator[str]:
    unanswered: list[str] = []
    for message in messages:
        if message["role"] == "tool":
            if message["tool_call_id"] in unanswered:
                unanswered.remove(message["tool_call_id"])
            else:
                yield f"tool_call_id {message['tool_call_id']} is not found"
            continue
        if unanswered:
            yield f"these tool_call_ids did not have response messages: {unanswered}"
        calls = message.get("tool_calls") or []
        unanswered = [call["id"] for call in calls]
        if message["role"] != "assistant":
            continue
        if not calls and not (message.get("content") or "").strip():
            yield "the message with role 'assistant' must not be empty"
        reasoning = message.get("reasoning_content", message.get("reasoning"))
        if (reasoning is None and calls) or (reasoning or "") not in reasoning_sent:
            yield "reasoning_content is missing from an assistant message, or was changed"
        for call in calls:
            if not _is_json_object(call["function"]["arguments"]):
                yield "tool call arguments are not a valid JSON object"
    if unanswered:
        yield f"these tool_call_ids did not have response messages: {unanswered}"


def _is_json_object(text: str) -> bool:
    try:
        value = json.loads(text)
        json.dumps(value, allow_nan=False)
    except ValueError:
        return False
    return isinstance(value, dict)
