"""Keeps SGLang's tool-call grammar for Kimi from forbidding calls that a tool accepts.

By default that grammar makes each required string non-empty, and demands one argument of a tool
whose arguments are all optional. It leaves a call alone if it cannot tell an argument's type, so
an argument is declared as "this, or null". Required arguments stay required, and null counts as
leaving one out.
"""

from typing import Any

Schema = dict[str, Any]


def admit_empty(parameters: Schema, *, empty_strings: bool) -> Schema:
    """Returns parameters under which a call may have no arguments, if none is required.

    With `empty_strings`, its required strings may be empty too.
    """
    properties, required = parameters["properties"], parameters.get("required")
    if required and not empty_strings:
        return parameters
    # One is enough, and the first is seldom a file's text. Servers that go by the declared type
    # could take such a text for JSON.
    names = required[:1] if required else properties
    return parameters | {"properties": properties | {n: or_null(properties[n]) for n in names}}


def or_null(schema: Schema) -> Schema:
    null = {"type": "null"}
    if "anyOf" in schema and null not in schema["anyOf"]:
        return schema | {"anyOf": [*schema["anyOf"], null]}
    if "type" not in schema:
        return schema
    # Moonshot allows no `items` beside a list of types, and some chat templates fail on one.
    plain = {key: value for key, value in schema.items() if key != "description"}
    rest = {key: value for key, value in schema.items() if key == "description"}
    return {"anyOf": [plain, null]} | rest
