"""Rewrites any JSON Schema as one that Kimi takes. What cannot be kept is said in a description."""

import json
from typing import Any
from urllib.parse import unquote

from agent.text.wording import shorten
from agent.tools.grammar import Schema, admit_empty, or_null

_TYPES = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_IMPLIED_BY = {
    "object": ("properties", "additionalProperties", "required"),
    "array": ("items", "prefixItems"),
    "number": ("minimum", "maximum"),
    "string": ("pattern", "format", "minLength", "maxLength"),
}
_TOLD = (
    *("default", "format", "pattern", "minimum", "maximum", "exclusiveMinimum"),
    *("exclusiveMaximum", "multipleOf", "minLength", "maxLength", "minItems", "maxItems"),
)
# References can make a small schema unfold without end.
_MOST_STEPS = 3000
_DEEPEST = 10
# Moonshot's limits. It measures 120,000 bytes in its own spelling of JSON, hence the margin.
_LARGEST = 100_000
_MOST_PROPERTIES = 3000
_LONGEST_ENUM = 1000
_RESERVED_NAMES = ("", "$ref", "$defs", "anyOf", "required", "additionalProperties")


def repair(schema: Schema) -> Schema:
    """Returns a tool's parameters. If they are too large, depth goes first, then descriptions."""
    for deepest, described in [*((d, True) for d in range(_DEEPEST, 0, -1)), (1, False)]:
        repairer = _Repairer(schema, deepest, described)
        parameters = repairer.parameters()
        if repairer.property_count <= _MOST_PROPERTIES and _size(parameters) <= _LARGEST:
            return parameters
    names = _json(list(parameters["properties"]))
    return {"type": "object", "properties": {}, "description": f"(too many to list: {names})"}


def without_added_nulls(schema: Schema, arguments: dict[str, Any]) -> dict[str, Any]:
    """Leaves out each argument that is null only because `repair` offered that."""
    repairer = _Repairer(schema)
    properties = _properties(repairer.flatten(schema, ())[0])
    return {
        name: value
        for name, value in arguments.items()
        if value is not None or repairer.takes_null(properties.get(name))
    }


class _Repairer:
    def __init__(self, root: Schema, deepest: int = _DEEPEST, described: bool = True) -> None:
        self._root = root
        self._deepest = deepest
        self._described = described
        self._steps = 0
        self.property_count = 0

    def parameters(self) -> Schema:
        flat, followed = self.flatten(self._root, ())
        root: Schema = {"type": "object", "properties": {}}
        root |= self.rebuild(flat | {"type": "object"}, followed, 0)
        required = [self.flatten(_properties(flat)[n], ())[0] for n in root.get("required", ())]
        return admit_empty(root, empty_strings=any(map(_may_be_empty, required)))

    def takes_null(self, schema: Any) -> bool:
        flat, _ = self.flatten(schema, ())
        return _nullable(flat) or not _types(flat)

    def flatten(
        self, schema: Any, followed: tuple[str, ...], depth: int = 0
    ) -> tuple[Schema, tuple[str, ...]]:
        """Resolves $ref, allOf, anyOf and oneOf at the top of a schema.

        It also returns the references that it followed.
        """
        self._steps += 1
        if not isinstance(schema, dict):
            return {}, followed
        flat, above = dict(schema), followed
        if depth > _DEEPEST or self._steps > _MOST_STEPS:
            return flat, followed
        parts = _listed(flat.pop("allOf", None))
        if isinstance(reference := flat.pop("$ref", None), str):
            target = self._look_up(reference)
            parts.append({"type": _types(target)} if reference in above else target)
            followed = above = (*above, reference)
        choices = [*_listed(flat.pop("anyOf", None)), *_listed(flat.pop("oneOf", None))]
        flattened = [self.flatten(part, above, depth + 1) for part in [*parts, *choices]]
        followed += tuple(r for _, references in flattened for r in references if r not in above)
        schemas = [part for part, _ in flattened]
        for part in [*schemas[: len(parts)], _either(schemas[len(parts) :])]:
            flat = _both(part, flat)
        return flat, followed

    def rebuild(self, flat: Schema, followed: tuple[str, ...], depth: int) -> Schema:
        notes = [f"{k}: {_json(flat[k])}" for k in _TOLD if flat.get(k) is not None]
        values = _values(flat)
        listed = len(values) <= _LONGEST_ENUM and all(map(_suits_enum, values))
        if not listed:
            notes.append(f"one of {_json(values)}")
        choices = []
        for kind in _types(flat):
            choice: Schema = {"type": kind}
            if kind == "object" and self._opens(depth):
                choice |= self._members(flat, followed, depth)
                notes += _notes_on_unnameable(flat)
            elif kind == "array":
                items = flat.get("prefixItems") or flat.get("items") if self._opens(depth) else None
                items = {"anyOf": items} if isinstance(items, list) else items
                choice["items"] = self._child(items, followed, depth)
            elif listed and (own := [value for value in values if _is_of(kind, value)]):
                choice["enum"] = own
            choices.append(choice)
        result: Schema = {"anyOf": choices} if len(choices) > 1 else next(iter(choices), {})
        text = flat.get("description")
        words = [shorten(text, 1000)] if isinstance(text, str) and text else []
        if notes:
            words.append(f"({'; '.join(notes)})")
        if words and self._described:
            result["description"] = " ".join(words)
        return result

    def _opens(self, depth: int) -> bool:
        return depth < self._deepest and self._steps <= _MOST_STEPS

    def _child(self, schema: Any, followed: tuple[str, ...], depth: int) -> Schema:
        return self.rebuild(*self.flatten(schema, followed), depth + 1)

    def _members(self, flat: Schema, followed: tuple[str, ...], depth: int) -> Schema:
        given = _properties(flat)
        properties = {n: self._child(s, followed, depth) for n, s in given.items() if _nameable(n)}
        self.property_count += len(properties)
        members: Schema = {"properties": properties} if properties else {}
        # In the order of the properties, since a server's grammar may hold the model to this one.
        wanted = set(_required(flat))
        if required := [name for name in properties if name in wanted]:
            members["required"] = required
        for name in required:  # The others can be left out instead.
            if self.takes_null(given[name]):
                properties[name] = or_null(properties[name])
        extra = flat.get("additionalProperties")
        if isinstance(extra, dict) and extra and len(properties) == len(given):
            members["additionalProperties"] = self._child(extra, followed, depth)
        return members

    def _look_up(self, reference: str) -> Schema:
        """Resolves a reference within the schema. Nothing is fetched."""
        start, *steps = unquote(reference).split("/")
        node: Any = self._root if start == "#" else None
        for step in steps:
            if isinstance(node, list):
                node = {str(index): item for index, item in enumerate(node)}
            key = step.replace("~1", "/").replace("~0", "~")
            node = node.get(key) if isinstance(node, dict) else None
        return node if isinstance(node, dict) else {}


def _both(base: Schema, over: Schema) -> Schema:
    merged = base | over
    if properties := _properties(base) | _properties(over):
        merged |= {"properties": properties, "required": [*_required(base), *_required(over)]}
    return merged


def _either(choices: list[Schema]) -> Schema:
    """Returns one schema that accepts what any of the choices does, as nearly as possible."""
    nullable = {"nullable": True} if any(map(_nullable, choices)) else {}
    choices = [choice for choice in choices if choice.get("type") != "null"]
    if len(choices) < 2:
        return next(iter(choices), {}) | nullable
    merged = {key: value for choice in reversed(choices) for key, value in choice.items()}
    merged = {k: v for k, v in merged.items() if k in ("description", "items", "prefixItems")}
    if types := [kind for choice in choices for kind in _types(choice)]:
        merged["type"] = types
    if all(map(_values, choices)):
        merged["enum"] = [value for choice in choices for value in _values(choice)]
    if objects := [choice for choice in choices if _properties(choice)]:
        forms: dict[str, list[Any]] = {}
        for choice in objects:
            for name, schema in _properties(choice).items():
                forms.setdefault(name, []).append(schema)
        merged["properties"] = {name: {"anyOf": schemas} for name, schemas in forms.items()}
        merged["required"] = [n for n in forms if all(n in _required(c) for c in objects)]
    return merged | nullable


def _nullable(schema: Schema) -> bool:
    kinds = _listed(schema.get("type")) or [schema.get("type")]
    return "null" in kinds or None in _listed(schema.get("enum")) or schema.get("nullable") is True


def _may_be_empty(schema: Schema) -> bool:
    if values := _values(schema):
        return "" in values
    return "string" in _types(schema) and not schema.get("minLength")


def _nameable(name: str) -> bool:
    # Moonshot's validator takes braces in a name for a position in a list.
    return name not in _RESERVED_NAMES and not ("{" in name and "}" in name)


def _notes_on_unnameable(schema: Schema) -> list[str]:
    """Tells of the properties that cannot be declared. A call may still give them."""
    return [
        f"also {'needs' if name in _required(schema) else 'takes'} {_json(name)}: {_json(member)}"
        for name, member in _properties(schema).items()
        if not _nameable(name)
    ]


def _suits_enum(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, int | float) and abs(value) < 2**53)


def _is_of(kind: str, value: Any) -> bool:
    return _TYPES[type(value)] == kind or (kind == "number" and type(value) is int)


def _size(schema: Schema) -> int:
    text = json.dumps(schema)
    return len(text) + 5 * sum(map(text.count, "<>&"))  # Moonshot escapes these.


def _types(schema: Schema) -> list[str]:
    given = schema.get("type")
    types = [kind for kind in _listed(given) or [given] if kind in _TYPES.values()]
    types = types or [_TYPES[type(value)] for value in _values(schema)]
    types = types or [k for k, keys in _IMPLIED_BY.items() if any(key in schema for key in keys)]
    return [k for k in dict.fromkeys(types) if not (k == "integer" and "number" in types)]


def _values(schema: Schema) -> list[Any]:
    values = [schema["const"]] if "const" in schema else _listed(schema.get("enum"))
    return list({repr(value): value for value in values if value is not None}.values())


def _properties(schema: Schema) -> Schema:
    properties = schema.get("properties")
    return properties if isinstance(properties, dict) else {}


def _required(schema: Schema) -> list[str]:
    return list(dict.fromkeys(n for n in _listed(schema.get("required")) if isinstance(n, str)))


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list) else []


def _json(value: Any) -> str:
    return shorten(json.dumps(value, ensure_ascii=False), 200)
