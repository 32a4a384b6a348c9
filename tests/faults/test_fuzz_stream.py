"""Whatever a server sends becomes a message that can be stored, or a Failure."""

import asyncio
import contextlib
import json

import msgspec
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from agent.model.classify import classify
from agent.model.failures import Kind, ModelFailure
from agent.model.stream.assembler import Assembler
from agent.model.transports.events import read_chunks
from agent.storage.log import parse_record
from agent.storage.records import AssistantMessage
from rigs.script import Call, Reply
from tests.support.fuzzing import (
    DEEP,
    ODD_TEXT,
    chunked,
    damaged,
    json_values,
    mostly,
    shaped,
    soup,
)

pytestmark = pytest.mark.extended

TEXT = st.text(max_size=12)
REPLIES = st.builds(
    Reply,
    text=TEXT.map("你{}".format),
    reasoning=TEXT,
    calls=st.lists(st.builds(Call, st.sampled_from(["read", "shell"]), TEXT), max_size=3),
    pieces=st.integers(1, 5),
)
CALLS = shaped(
    index=st.integers(0, 1),
    id=ODD_TEXT,
    function=shaped(name=ODD_TEXT, arguments=ODD_TEXT),
    extra_content=json_values(),
)
DELTAS = shaped(
    content=ODD_TEXT,
    reasoning=ODD_TEXT,
    tool_calls=st.lists(mostly(CALLS), max_size=2),
    thinking_blocks=st.lists(
        shaped(type=st.just("thinking"), thinking=ODD_TEXT, signature=ODD_TEXT), max_size=2
    ),
)
USAGE = shaped(
    prompt_tokens=st.integers(),
    completion_tokens=st.integers(),
    prompt_tokens_details=shaped(cached_tokens=st.integers(), cache_write_tokens=st.integers()),
)
CHUNKS = shaped(
    choices=st.lists(shaped(delta=DELTAS, finish_reason=ODD_TEXT), min_size=1, max_size=1),
    usage=USAGE,
)
LAST = {"choices": [{"delta": {"content": "."}, "finish_reason": "stop"}]}


def with_call(**fields):
    return {"choices": [{"delta": {"tool_calls": [fields]}}]}


def assemble(chunks):
    assembler = Assembler(msgspec.json.encode)
    for chunk in chunks:
        assembler.add(chunk)
    return assembler.complete_message(1)


def receive(pieces):
    async def body():
        for piece in pieces:
            yield piece

    async def chunks():
        return [chunk async for chunk in read_chunks(body())]

    return assemble(asyncio.run(chunks()))


def as_events(reply, newline="\n", opening="data: "):
    events = [*(json.dumps(chunk, ensure_ascii=False) for chunk in reply.chunks()), "[DONE]"]
    return "".join(f"{opening}{event}\n\n" for event in events).replace("\n", newline).encode()


def assert_can_be_stored(message):
    assert isinstance(parse_record(msgspec.json.encode(message)), AssistantMessage)


def assert_is_whole(message, reply):
    assert (message.text, message.reasoning) == (reply.text, reply.reasoning)
    assert [Call(call.name, call.arguments) for call in message.calls] == reply.calls


@given(st.lists(mostly(CHUNKS, json_values("error", "code", "type", "message")), max_size=4))
@example([with_call(extra_content={"signature": "\ud83d"})])
def test_any_chunks_give_a_message_that_can_be_stored_or_a_failure(chunks):
    with contextlib.suppress(ModelFailure):
        assert_can_be_stored(assemble([*chunks, LAST]))


def test_a_providers_own_fields_are_kept_as_far_as_they_can_be_stored():
    deep = []
    for _ in range(5000):
        deep = [deep]
    message = assemble([with_call(extra_content={"a\ud83d": ["b\ude00", 1], "deep": deep}), LAST])
    assert message.calls[0].extra["extra_content"]["a\ufffd"] == ["b\ufffd", 1]
    assert_can_be_stored(message)


def test_a_character_split_between_thinking_blocks_is_joined():
    pieces = [{"thinking": "\ud83d"}, {"thinking": "\ude00", "signature": "s"}]
    deltas = [{"thinking_blocks": [{"type": "thinking", **piece}]} for piece in pieces]
    message = assemble([*({"choices": [{"delta": delta}]} for delta in deltas), LAST])
    assert message.extra["thinking_blocks"][0]["thinking"] == "😀"


@given(
    REPLIES,
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["data: ", "data:", ": alive\n\nid: 1\ndata: "]),
    st.data(),
)
def test_any_chunking_of_a_stream_gives_the_same_message(reply, newline, opening, data):
    assert_is_whole(receive(data.draw(chunked(as_events(reply, newline, opening)))), reply)


@given(REPLIES, st.data())
def test_a_cut_stream_gives_the_whole_message_or_a_failure(reply, data):
    stream = as_events(reply)
    with contextlib.suppress(ModelFailure):
        assert_is_whole(receive([stream[: data.draw(st.integers(0, len(stream)))]]), reply)


@given(REPLIES, st.data())
def test_a_damaged_stream_gives_a_message_that_can_be_stored_or_a_failure(reply, data):
    with contextlib.suppress(ModelFailure):
        assert_can_be_stored(receive([data.draw(damaged(as_events(reply)))]))


@given(
    st.none() | st.integers(400, 599),
    st.binary() | json_values("error", "code", "type", "message", "detail"),
    soup("Wed, ", "21 Oct ", "2015 ", "0 ", "99999999999 ", "07:28:00 ", "GMT", "+9999", "1e999"),
)
@example(500, DEEP, "")
@example(429, b"", "Wed, 21 Oct 99999999999 07:28:00 GMT")
def test_any_error_response_is_a_failure_with_a_usable_delay(status, body, retry_after):
    failure = classify(status, body, retry_after)
    assert str(failure) and 0 <= (failure.retry_after or 0) < float("inf")


@pytest.mark.parametrize("year", ["10000", "99999999999"])
def test_an_impossible_date_to_retry_at_is_ignored(year):
    failure = classify(429, b"", f"Wed, 21 Oct {year} 07:28:00 GMT")
    assert (failure.kind, failure.retry_after) == (Kind.RATE_LIMIT, None)
