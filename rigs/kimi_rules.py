"""The requests that Kimi's API refuses, according to Moonshot's documentation."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

_FIXED = ("temperature", "top_p", "n", "presence_penalty", "frequency_penalty", "thinking")
_AVOIDED = ("oneOf", "anyOf", "allOf", "const", "format", "prefixItems", "$schema", "$ref")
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
        yield from _schema_objections(function["parameters"])
    yield from _message_objections(body["messages"], reasoning_sent)


def _schema_objections(schema: dict[str, Any]) -> Iterator[str]:
    if not isinstance(schema.get("type"), str):
        yield "a schema has no type"
    yield from (f"unsupported keyword {key}" for key in (*_AVOIDED, "pattern") if key in schema)
    children = [*schema.get("properties", {}).values(), *filter(None, [schema.get("items")])]
    if isinstance(extra := schema.get("additionalProperties"), dict):
        children.append(extra)
    for child in children:
        yield from _schema_objections(child if isinstance(child, dict) else {})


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
