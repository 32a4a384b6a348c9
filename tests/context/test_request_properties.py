"""Seeded: whatever a log holds, its requests are ones that Kimi takes, each extending the last."""

import itertools

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.context.request import build_request
from agent.storage.records import (
    AnyRecord,
    AssistantMessage,
    CallResult,
    CallStarted,
    Header,
    Note,
    ToolCall,
    UserMessage,
)
from rigs.kimi_rules import objections

HEADER = Header(1, "id", "created", "/workspace", "system", [])
TEXT = st.sampled_from(["", " \n", "text"]) | st.text(max_size=8)
VALID_ARGUMENTS = ["{}", '{ "a" : "\\u00e9" }', '{"b":1,"a":2.0}']
CALLS = st.builds(
    ToolCall,
    st.sampled_from(["shell:0", "shell:1"]),
    st.sampled_from(["shell", ""]),
    st.sampled_from([*VALID_ARGUMENTS, "", '{"a": "cut', "[]", '{"a": NaN}']),
)


@st.composite
def logs(draw):
    """Records, and the lengths at which a request went out. Any step may end in a kill."""
    records, sent_at = [UserMessage("task")], []
    for step in range(1, draw(st.integers(2, 7))):
        records += draw(st.lists(st.builds(UserMessage, TEXT) | st.builds(Note, TEXT), max_size=2))
        sent_at.append(len(records))
        calls = tuple(draw(st.lists(CALLS, max_size=3)))
        key = draw(st.sampled_from(["reasoning_content", "reasoning"]))
        work = []
        for index in draw(st.permutations(range(len(calls)))):
            work += [CallStarted(step, index), CallResult(step, index, f"result {step}.{index}")]
        whole = [AssistantMessage(step, draw(TEXT), draw(TEXT), key, calls), *work]
        records += whole[: draw(st.integers(0, len(whole) * 2))]
    return records, [*sent_at, len(records)]


def problems(records):
    reasoning = {r.reasoning for r in records if isinstance(r, AssistantMessage)}
    return list(objections(build_request(HEADER, records).fields(), reasoning))


@given(logs())
def test_each_request_is_valid_and_extends_the_last(log):
    records, sent_at = log
    assert all(problems(records[:length]) == [] for length in range(len(records) + 1))
    bodies = [msgspec.json.encode(build_request(HEADER, records[:n]).messages) for n in sent_at]
    assert all(later.startswith(earlier[:-1]) for earlier, later in itertools.pairwise(bodies))


@given(logs())
@pytest.mark.extended
def test_results_and_valid_arguments_go_out_unchanged_and_in_call_order(log):
    records, _ = log
    messages = build_request(HEADER, records).messages
    results = sorted((r.step, r.index, r.text) for r in records if isinstance(r, CallResult))
    replies = [m["content"] for m in messages if m["role"] == "tool"]
    assert [text for text in replies if text.startswith("result")] == [r[2] for r in results]
    received = [c.arguments for r in records if isinstance(r, AssistantMessage) for c in r.calls]
    sent = [c["function"]["arguments"] for m in messages for c in m.get("tool_calls", [])]
    assert sent == [text if text in VALID_ARGUMENTS else "{}" for text in received]


@given(logs(), st.data())
def test_storing_changes_nothing_and_a_lost_record_leaves_a_valid_request(log, data):
    records, _ = log
    reloaded = [msgspec.json.decode(msgspec.json.encode(r), type=AnyRecord) for r in records]
    assert build_request(HEADER, reloaded) == build_request(HEADER, records)
    del records[data.draw(st.integers(0, len(records) - 1))]
    assert problems(records) == []
