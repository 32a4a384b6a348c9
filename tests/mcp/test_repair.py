import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.mcp.names import server_name, server_of, tool_names
from agent.mcp.schemas import repair, without_added_nulls
from agent.tools.catalogue import TOOLS
from agent.tools.schema import declare
from agent.tools.toolsets import TOOLSETS
from rigs.kimi_rules import objections, schema_objections

STRING = {"type": "string"}
NULL = {"type": "null"}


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
    assert refusals(tool | {"parameters": untyped}) == ["unsupported keyword $ref"]


def holding(**properties):
    return {"type": "object", "properties": properties}


def nested(depth):
    return holding(x=nested(depth - 1)) if depth else STRING


BEYOND_THE_LIMITS = {
    "reserved name": holding(x=holding(**{"$ref": STRING})),
    "named required": holding(required={"type": "boolean"}) | {"required": ["required"]},
    "empty name": holding(**{"": STRING}),
    "braces": holding(**{"{id}": {"type": "string", "enum": ["a"]}}),
    "long enum": holding(x={"type": "integer", "enum": list(range(1001))}),
    "empty enum": holding(x={"type": "string", "enum": []}),
    "enum of another type": holding(x={"type": "integer", "enum": [1.5]}),
    "enum of lists": holding(x={"type": "array", "enum": [[1]]}),
    "endless number": holding(x={"type": "integer", "enum": [10**400]}),
    "type beside anyOf": holding(x={"type": "string", "anyOf": [STRING]}),
    "many choices": holding(x={"anyOf": [STRING] * 501}),
    "undeclared": holding() | {"required": ["x"]},
    "deep": nested(31),
    "many properties": holding(**{f"p{n}": {} for n in range(3001)}),
    "large": holding(**{f"p{n}": STRING | {"description": "word " * 190} for n in range(130)}),
    "large when escaped": holding(x={"type": "string", "enum": ["<" * 21_000]}),
}


@pytest.mark.parametrize("case", BEYOND_THE_LIMITS)
def test_what_moonshots_validator_refuses_is_repaired(case):
    schema = BEYOND_THE_LIMITS[case]
    assert list(schema_objections(schema))
    assert not list(schema_objections(repair(schema)))


def test_a_property_that_cannot_be_declared_is_described():
    schema = holding(**{"$ref": STRING, "a": STRING}) | {"required": ["$ref"]}
    repaired = repair(schema | {"additionalProperties": {"type": "integer"}})
    assert repaired["description"] == '(also needs "$ref": {"type": "string"})'
    assert list(repaired["properties"]) == ["a"] and "additionalProperties" not in repaired


def test_a_large_schema_keeps_its_arguments():
    schema = BEYOND_THE_LIMITS["large"]
    assert repair(schema)["properties"].keys() == schema["properties"].keys()


def test_null_reaches_a_server_only_where_it_takes_null():
    schema = holding(
        text=STRING, listed={"type": ["string", "null"]}, chosen={"anyOf": [STRING, NULL]}, free={}
    )
    nulls = dict.fromkeys(schema["properties"])
    assert list(without_added_nulls(schema, nulls)) == ["listed", "chosen", "free"]
    assert without_added_nulls(schema, {"text": ""}) == {"text": ""}


def test_kimi_takes_every_tool_of_our_own():
    tools = [*TOOLS.values(), *(tool for toolset in TOOLSETS for tool in toolset.load())]
    assert refusals(*(declare(tool)["function"] for tool in tools)) == []


def variant(kind, **properties):
    properties |= {"kind": {"const": kind}}
    return {"type": "object", "properties": properties, "required": list(properties)}


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        ({"type": ["integer", "null"], "title": "N"}, {"anyOf": [{"type": "integer"}, NULL]}),
        ({"enum": ["a", None]}, {"anyOf": [{"type": "string", "enum": ["a"]}, NULL]}),
        (
            {"enum": ["a", 1]},
            {"anyOf": [STRING | {"enum": ["a"]}, {"type": "integer", "enum": [1]}]},
        ),
        ({"title": "Anything"}, {}),
        ({"type": "string", "minLength": 1}, STRING | {"description": "(minLength: 1)"}),
        (
            {"type": "string", "format": "date", "description": "When."},
            {"anyOf": [STRING, NULL], "description": 'When. (format: "date")'},
        ),
        (
            {"anyOf": [{"type": "string"}, {"type": "integer"}, {"type": "number"}]},
            {"anyOf": [STRING, {"type": "number"}, NULL]},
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


NAMES = st.sampled_from(["a", "b", "type", "properties", "required", "$ref", "anyOf", "", "{a}"])
KINDS = st.sampled_from(["string", "integer", "number", "boolean", "null", "array", "object"])
CONSTANTS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=2) | VALUES
LEAVES = st.fixed_dictionaries(
    {},
    optional={
        "type": KINDS | st.lists(KINDS, max_size=3),
        "enum": st.lists(CONSTANTS, max_size=3) | st.just(list(range(1001))),
        "description": st.sampled_from(["Short.", "<>" * 600]),
        "$ref": st.sampled_from(["#", "#/properties/a", "#/properties/b"]),
    },
)


def grown(schemas):
    parts = {
        "properties": st.dictionaries(NAMES, schemas, max_size=4),
        "required": st.lists(NAMES, max_size=4),
        **dict.fromkeys(("items", "additionalProperties"), schemas),
        **dict.fromkeys(("anyOf", "oneOf", "allOf"), st.lists(schemas, max_size=3)),
    }
    return st.builds(dict.__or__, LEAVES, st.fixed_dictionaries({}, optional=parts))


SCHEMAS = st.recursive(LEAVES, grown, max_leaves=12)


@pytest.mark.extended
@given(st.dictionaries(NAMES, SCHEMAS, max_size=3), st.lists(NAMES, max_size=3))
def test_any_well_formed_schema_becomes_one_that_kimi_takes(properties, required):
    repaired = repair({"properties": properties, "required": required})
    assert list(schema_objections(repaired)) == []
    assert properties.keys() & {"a", "b", "type", "properties"} == repaired["properties"].keys()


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
