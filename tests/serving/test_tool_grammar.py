"""Our tools under SGLang's real grammar and parser for Kimi. No server runs."""

import json
import os
import subprocess
from itertools import combinations, permutations
from pathlib import Path

import msgspec
import pytest
from msgspec import inspect

from agent.context.small_models.policy import policy_for
from agent.mcp.schemas import repair
from agent.mcp.tools import LoadArguments
from agent.model.profiles import LOCAL
from agent.tools.base import Effect, Tool
from agent.tools.catalogue import TOOLS
from agent.tools.schema import declare, parse_arguments
from agent.tools.toolsets import TOOLSETS
from rigs.conformance.markup import kimi_answer
from rigs.docker_engine import CACHE
from rigs.script import call, calling
from serving.constants import FEATURES_VARIABLE
from serving.cpu.environment import ensure_environment

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

LOADER = Tool("mcp__server", "", LoadArguments, Effect.READS, None, str)
OURS = TOOLS | {t.name: t for t in (LOADER, *(t for s in TOOLSETS for t in s.load()))}
EMPTY = [
    ("write", {"path": "a", "content": ""}),
    ("edit", {"path": "a", "old": "x", "new": ""}),
    ("search", {"pattern": "", "glob": "*.py"}),
    ("blender_inspect", {}),
]
NESTED = ("edit", {"path": "a", "edits": [{"old": "x", "new": ""}, {"old": "y", "new": "z"}]})
STRING = {"type": "string"}
# Properties, the required ones, and calls.
MCP = [
    ({}, [], [{}]),
    ({"n": {"type": "integer"}, "s": STRING}, [], [{}, {"s": ""}, {"n": 1, "s": "x"}]),
    ({"n": {"type": "integer"}, "s": STRING}, ["s", "n"], [{"n": 0, "s": ""}]),
    ({"s": {"enum": ["", "a"]}}, ["s"], [{"s": ""}]),
    ({"o": {"type": "object"}}, ["o"], [{"o": {}}, {"o": {"k": ["", None]}}]),
    ({"a": {"type": "array"}}, ["a"], [{"a": []}, {"a": [1, "", {}]}]),
    ({"v": {}}, ["v"], [{"v": ""}, {"v": {"k": 1}}, {"v": 1.5}, {"v": None}]),
    ({"v": {"type": ["string", "array"]}}, ["v"], [{"v": "a"}, {"v": ["a"]}]),
    ({"v": {"type": ["integer", "null"]}}, ["v"], [{"v": 1}, {"v": None}]),
    ({"a": STRING, "$ref": STRING}, ["$ref"], [{"$ref": "x"}, {"a": "", "$ref": "x"}]),
]


def example(info):
    if isinstance(info, inspect.Metadata):
        return example(info.type)
    if isinstance(info, inspect.UnionType):
        return example(info.types[0])
    if isinstance(info, inspect.StructType):
        return {field.name: example(field.type) for field in info.fields}
    if isinstance(info, inspect.ListType | inspect.VarTupleType):
        return [example(info.item_type)]
    if isinstance(info, inspect.LiteralType):
        return info.values[0]
    values = {inspect.StrType: ' {"a": "<é>"}\n', inspect.BoolType: True, inspect.FloatType: 1.5}
    return values.get(type(info), 2)


def calls_of(tool, arranged):
    """Yields the required arguments with none, one or two of the optional ones."""
    fields = inspect.type_info(tool.arguments).fields
    required = [field for field in fields if field.required]
    optional = [field for field in fields if not field.required]
    for count in range(3):
        for chosen in arranged(optional, count):
            yield tool.name, {field.name: example(field.type) for field in (*required, *chosen)}


def trial(tools, name, arguments, level=0, choice="auto"):
    text = kimi_answer(calling(call(name, **arguments)))
    given = {"tools": tools, "level": level, "choice": choice, "text": text}
    return given | {"name": name, "arguments": arguments}


def function(name, parameters):
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def own_trials(arranged=permutations, **options):
    tools = [declare(tool) for tool in OURS.values()]
    calls = [each for tool in OURS.values() for each in calls_of(tool, arranged)]
    return [trial(tools, *each, **options) for each in (*calls, *EMPTY, NESTED)]


def mcp_trials(**options):
    return [
        trial([function("mcp", repair({"properties": p, "required": r}))], "mcp", each, **options)
        for p, r, calls in MCP
        for each in calls
    ]


def plain_trials(**options):
    """The calls in EMPTY, under schemas that make no allowance for the grammar."""
    trials = []
    for name, arguments in EMPTY:
        schema = {"properties": dict.fromkeys(arguments or ["a"], STRING), "required": [*arguments]}
        trials.append(trial([function(name, schema)], name, arguments, **options))
    return trials


ACCEPTED = {
    "by default": own_trials() + mcp_trials(),
    "small models": [trial(policy_for(LOCAL).declare_tools(), *EMPTY[0])],
    "a call is required": own_trials(choice="required") + mcp_trials(choice="required"),
    "strict names": own_trials(level=1) + mcp_trials(level=1),
    # Only at this level must the arguments come in the schema's order.
    "strict arguments": own_trials(combinations, level=2) + mcp_trials(level=2),
    "stored schemas with strict names": plain_trials(level=1),
}
REFUSED = [*plain_trials(), trial([declare(TOOLS["shell"])], "shell", {"command": ""})]


@pytest.fixture(scope="module")
def outcome_of():
    trials = [*REFUSED, *(each for group in ACCEPTED.values() for each in group)]
    python = ensure_environment(CACHE / "sglang", print)
    finished = subprocess.run(
        [python, "-I", Path(__file__).with_name("sglang_grammar.py")],
        input=json.dumps(trials),
        env=os.environ | {FEATURES_VARIABLE: "cpu"},
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stderr[-3000:]
    outcomes = json.loads(finished.stdout.splitlines()[-1])
    return lambda each: outcomes[trials.index(each)]


@pytest.mark.parametrize("group", ACCEPTED)
def test_calls_pass_the_grammar_and_come_back_whole(outcome_of, group):
    for each in ACCEPTED[group]:
        outcome, name, arguments = outcome_of(each), each["name"], each["arguments"]
        assert outcome["accepted"], (name, arguments)
        assert json.loads(outcome["whole"]) == json.loads(outcome["streamed"]) == arguments
        if name in OURS:
            parsed = parse_arguments(OURS[name], outcome["streamed"])
            assert parsed == msgspec.convert(arguments, OURS[name].arguments)


def test_the_grammar_refuses_those_calls_under_plain_schemas(outcome_of):
    assert not any(outcome_of(each)["accepted"] for each in REFUSED)
