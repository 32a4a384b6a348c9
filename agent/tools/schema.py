"""A tool's arguments as Kimi wants them described, and as a model sends them."""

import json
from typing import Any, cast

import msgspec
from msgspec import inspect

from agent.text.escaping import well_formed
from agent.text.wording import shorten
from agent.tools.base import A, AnyTool, Arguments, Tool, ToolError
from agent.tools.grammar import admit_empty

_JSON_TYPES = {
    inspect.StrType: "string",
    inspect.IntType: "integer",
    inspect.FloatType: "number",
    inspect.BoolType: "boolean",
}


class Verbatim(Arguments):
    """The arguments of a tool that has a schema of its own, and checks them itself."""

    values: dict[str, Any]


def declare(tool: AnyTool, required_only: bool = False) -> dict[str, Any]:
    """Describes a tool for the model, in plain types: Kimi handles $ref and oneOf badly."""
    fields = [field for field in _fields(tool) if field.required or not required_only]
    parameters: dict[str, Any] = {
        "type": "object",
        "properties": {field.name: _describe(field.type) for field in fields},
        "required": [field.name for field in fields if field.required],
    }
    empty_strings = any(_may_be_empty(field.type) for field in fields)
    parameters = admit_empty(parameters, empty_strings=empty_strings)
    function = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return {"type": "function", "function": function}


def parse_arguments(tool: Tool[A], text: str) -> A:
    try:
        given = json.loads(well_formed(text) or "{}")
        msgspec.json.encode(given)  # Fails on half a surrogate pair, which no file can hold.
    except (ValueError, RecursionError) as error:
        raise ToolError(
            f"Not run: the arguments are not valid JSON ({error}). They began {shorten(text, 120)}"
            f"\nSend the call again as {_signature(tool)}."
        ) from None
    if tool.arguments is Verbatim:
        if not isinstance(given, dict):
            raise ToolError(f"Not run: the arguments of {tool.name} must be a JSON object.")
        return cast(A, Verbatim(given))
    if isinstance(given, dict):
        given = {name: value for name, value in given.items() if value is not None}
    try:
        return msgspec.convert(given, tool.arguments, strict=False)
    except msgspec.ValidationError as error:
        cause = shorten(str(error).replace("$.", ""), 200)
        raise ToolError(f"Not run: {cause}. The tool is {_signature(tool)}.") from None


def _fields(tool: AnyTool) -> tuple[inspect.Field, ...]:
    info = inspect.type_info(tool.arguments)
    assert isinstance(info, inspect.StructType)
    return info.fields


def _may_be_empty(info: inspect.Type) -> bool:
    if isinstance(info, inspect.Metadata):
        return _may_be_empty(info.type)
    if isinstance(info, inspect.UnionType):
        return any(map(_may_be_empty, info.types))
    return isinstance(info, inspect.StrType) and info.min_length == 0


def _describe(info: inspect.Type) -> dict[str, Any]:
    if isinstance(info, inspect.Metadata):
        return _describe(info.type) | (info.extra_json_schema or {})
    if isinstance(info, inspect.ListType | inspect.VarTupleType):
        return {"type": "array", "items": _describe(info.item_type)}
    if isinstance(info, inspect.StructType):
        properties = {field.name: _describe(field.type) for field in info.fields}
        required = [field.name for field in info.fields if field.required]
        return {"type": "object", "properties": properties, "required": required}
    if isinstance(info, inspect.UnionType):  # The others are only tolerated.
        return _describe(info.types[0])
    if isinstance(info, inspect.LiteralType):
        return {"type": "string", "enum": list(info.values)}
    return {"type": _JSON_TYPES[type(info)]}


def _signature(tool: AnyTool) -> str:
    if tool.arguments is Verbatim:
        return f"{tool.name}, with a JSON object"
    parts = [
        f"{field.name}{'' if field.required else '?'}: {_describe(field.type)['type']}"
        for field in _fields(tool)
    ]
    return f"{tool.name}({', '.join(parts)})"
