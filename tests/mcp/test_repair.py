import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.mcp.names import server_name, server_of, tool_names
from agent.mcp.schemas import repair
from rigs.kimi_rules import objections


def refusals(*functions, header=()):
    tools = [{"type": "function", "function": function} for function in functions]
    body = {"tools": header, "messages": [{"role": "system", "tools": tools}]}
    return list(objections(body, ()))


def test_the_scripted_model_checks_tools_that_come_later():
    tool = {"name": "a", "parameters": {"type": "object"}}
    assert refusals(tool) == []
    assert refusals(tool, header=[{"function": tool}]) == ["duplicate tool name"]
    assert refusals(tool | {"name": "a.b"}) == ["invalid tool a.b"]
    untyped = {"type": "object", "properties": {"x": {"$ref": "#"}}}
    assert len(refusals(tool | {"parameters": untyped})) == 2


def variant(kind, **properties):
    properties |= {"kind": {"const": kind}}
    return {"type": "object", "properties": properties, "required": list(properties)}


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        ({"type": ["integer", "null"], "title": "N"}, {"type": "integer"}),
        ({"enum": ["a", None]}, {"type": "string", "enum": ["a"]}),
        (
            {"type": "string", "format": "date", "description": "When."},
            {"type": "string", "description": 'When. (format: "date")'},
        ),
        (
            {"anyOf": [{"type": "string"}, {"type": "integer"}, {"type": "number"}]},
            {"type": "string", "description": "(may also be number)"},
        ),
        (
            {"prefixItems": [{"type": "integer"}, {"type": "number"}]},
            {"type": "array", "items": {"type": "number"}},
        ),
        (
            {"oneOf": [variant("ball", r={"type": "number"}), variant("dot")]},
            {
                "type": "object",
                "properties": {
                    "r": {"type": "number"},
                    "kind": {"type": "string", "enum": ["ball", "dot"]},
                },
                "required": ["kind"],
            },
        ),
        (
            {"allOf": [{"$ref": "#/$defs/Node"}], "description": "A tree."},
            {
                "type": "object",
                "properties": {"pattern": {"type": "array", "items": {"type": "object"}}},
                "description": "A tree.",
            },
        ),
    ],
)
def test_a_schema_keeps_its_meaning(schema, expected):
    node = {"properties": {"pattern": {"type": "array", "items": {"$ref": "#/$defs/Node"}}}}
    root = {"properties": {"x": schema}, "required": ["x", "ghost"], "$defs": {"Node": node}}
    assert repair(root) == {"type": "object", "properties": {"x": expected}, "required": ["x"]}


def test_references_cannot_blow_a_schema_up():
    levels = {
        str(n): {"properties": {str(k): {"$ref": f"#/$defs/{n + 1}"} for k in range(10)}}
        for n in range(30)
    }
    assert len(json.dumps(repair({"$ref": "#/$defs/0", "$defs": levels}))) < 200_000


KEYWORDS = st.sampled_from(
    "type properties items prefixItems anyOf oneOf allOf $ref const enum required format "  # noqa: SIM905
    "additionalProperties description default".split()
)
WORDS = st.sampled_from(
    ["object", "array", "null", "#", "#/properties", "#/anyOf/0", 1, True, None]
)
VALUES = st.recursive(WORDS, lambda v: st.lists(v, max_size=3) | st.dictionaries(KEYWORDS, v))


@given(st.dictionaries(KEYWORDS, VALUES, max_size=5))
def test_any_schema_becomes_one_that_kimi_takes(schema):
    for root in (schema, {"properties": {"x": schema}}):
        assert refusals({"name": "a", "parameters": repair(root)}) == []


@given(
    st.text("a_. é", max_size=40),
    st.sets(
        st.text("a-/数字") | st.text("a._", max_size=3) | st.text("ab", min_size=70), min_size=1
    ),
)
def test_any_names_become_distinct_ones_that_kimi_takes(server, tools):
    names = tool_names(server_name(server), tools).values()
    assert refusals(*({"name": name, "parameters": {"type": "object"}} for name in names)) == []
    assert {server_of(name) for name in names} == {server_name(server)}
    assert max(map(len, names)) <= 64
