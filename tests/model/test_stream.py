import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.model.classify import classify
from agent.model.failures import ModelFailure
from agent.model.stream.assembler import Assembler


def assemble(*deltas):
    assembler = Assembler(lambda event: None)
    for delta in deltas:
        assembler.add({"choices": [{"delta": delta}]})
    assembler.add({"choices": [{"delta": {}, "finish_reason": "stop"}]})
    return assembler.complete_message(7)


def fragment(**fields):
    function = {key: fields.pop(key) for key in ("name", "arguments") if key in fields}
    return {"tool_calls": [{**fields, "function": function}]}


def calls_of(message):
    return [(call.id, call.name, call.arguments) for call in message.calls]


def test_interleaved_calls_are_kept_apart():
    message = assemble(
        fragment(index=0, id="a", name="read", arguments="{"),
        fragment(index=1, id="b", name="git", arguments="["),
        fragment(index=0, arguments="}"),
        fragment(index=1, id="b", name="git", arguments="]"),
    )
    assert calls_of(message) == [("a", "read", "{}"), ("b", "git", "[]")]


def test_calls_without_an_index_or_an_id_are_completed():
    message = assemble(fragment(id="a", name="read"), fragment(id="b", name="git"))
    assert calls_of(message) == [("a", "read", ""), ("b", "git", "")]
    assert calls_of(assemble(fragment(index=0, name="read"))) == [("call_7_0", "read", "")]


def test_a_character_split_between_chunks_is_joined():
    assert assemble({"content": "\ud83d"}, {"content": "\ude00 \ud83d"}).text == "😀 \ufffd"


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(
                [
                    *("choices", "delta", "content", "tool_calls", "function", "index", "usage"),
                    *("prompt_tokens", "error", "code", "type", "message", "thinking_blocks"),
                ]
            ),
            inner,
            max_size=3,
        )
    ),
)


@given(JSON)
def test_any_json_chunk_is_taken_or_is_a_failure(value):
    for chunk in (value, {"choices": [{"delta": value}]}, {"usage": value}):
        with pytest.raises(ModelFailure):
            assembler = Assembler(lambda event: None)
            assembler.add(chunk)
            assembler.complete_message(1)


@pytest.mark.parametrize(
    ("header", "seconds"),
    [("2.5", 2.5), ("Wed, 21 Oct 2015 07:28:00 GMT", 0), ("soon", None), ("nan", None)],
)
def test_retry_after_forms(header, seconds):
    assert classify(429, b"{}", header).retry_after == seconds
