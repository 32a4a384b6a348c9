import asyncio
import json

import pytest

from agent.errors import ModelError
from agent.model.endpoint import Endpoint
from agent.model.probe import served_models
from agent.model.stream import assembler
from agent.model.stream import calls as call_limits
from agent.protocol.events import Retrying, ToolFinished
from agent.storage.usage import Usage
from rigs.flood import JSON, endless, endless_calls, event, flooding
from rigs.script import Reply, calling, event_stream
from tests.harness import shell

WORDS = "word " * 4000
ENDLESS = {
    "text": (endless(event(content=WORDS)), "2,000,000 characters"),
    "reasoning": (endless(event(reasoning_content=WORDS)), "2,000,000 characters"),
    "arguments": (
        endless(event(tool_calls=[{"index": 0, "function": {"name": "a", "arguments": WORDS}}])),
        "2,000,000 characters",
    ),
    "line": (endless(b"x", b"data: "), "8 MiB"),
    "event": (endless(b"data: x\n"), "1,000 lines"),
}


@pytest.mark.parametrize("kind", ENDLESS)
def test_an_endless_reply_is_cut_at_a_stated_size_and_not_asked_for_again(agent, kind):
    body, limit = ENDLESS[kind]
    with flooding(body) as url:
        turn = agent.run(base_url=url)
    assert turn.result.status == "error" and not turn.of(Retrying)
    assert limit in turn.result.error and "--continue" in turn.result.error
    assert agent.log_path.stat().st_size < 100_000


def test_an_endless_reply_of_tiny_chunks_is_cut_and_counted(agent, monkeypatch):
    monkeypatch.setattr(assembler, "MOST_CHUNKS", 300)
    with flooding(endless(event(content="word"))) as url:
        result = agent.run(base_url=url).result
    assert "300 chunks" in result.error and result.usage.output == 301


@pytest.mark.extended
def test_a_long_reply_that_comes_at_once_is_whole(agent, model):
    text = " ".join(map(str, range(3000)))
    model.will(event_stream(*Reply(text, pieces=3000).chunks()))
    assert agent.run().result.text == text


def test_an_endless_error_is_reported_by_its_start(agent):
    with flooding(endless(b" and so on", b"Odd field"), 400, JSON) as url:
        error = agent.run(base_url=url).result.error
    assert "HTTP 400" in error and "Odd field" in error


def test_an_endless_list_of_models_is_refused():
    with (
        flooding(endless(b'{"id": "m"},', b'{"data": ['), 200, JSON) as url,
        pytest.raises(ModelError, match="32 MiB"),
    ):
        asyncio.run(served_models(Endpoint("m", "direct", url)))


def test_a_reply_that_repeats_one_call_without_end_is_cut_and_the_call_runs_once(agent, workspace):
    with flooding(endless_calls(lambda _: "echo >> count")) as url:
        assert agent.run(base_url=url, max_steps=1).result.status == "limit"
    assert (workspace / "count").read_text() == "\n"


@pytest.mark.parametrize(
    ("sent", "ran"),
    [("a" * 7, "a"), ("x" + "ab" * 40, "xab"), ("a" * 6, "a" * 6), ("atbtctdtetftgtht",) * 2],
)
def test_only_calls_that_go_round_too_often_are_cut(agent, model, workspace, sent, ran):
    model.will(calling(*(shell(f"printf {letter} >> ran") for letter in sent)), "Done")
    assert agent.run().result.status == "done"
    assert (workspace / "ran").read_text() == ran
    assert (b"kept repeating itself" in model.requests[1].raw) == (sent != ran)


def test_calls_that_are_opened_together_and_filled_later_are_no_repeats(agent, model):
    model.strict = False  # It knows the reasoning only of a Reply.

    def fragment(index, **function):
        fields = {"index": index, "id": f"c{index}", "type": "function", "function": function}
        return json.loads(event(tool_calls=[fields])[6:])

    opened = [fragment(n, name="read", arguments="") for n in range(9)]
    filled = [fragment(n, arguments=f'{{"path": "{n}"}}') for n in range(9)]
    chunks = Reply(finish="tool_calls", reasoning="").chunks()
    model.will(event_stream(chunks[0], *opened, *filled, *chunks[1:]), "Done")
    assert len(agent.run().of(ToolFinished)) == 9


def test_a_reply_of_endless_different_calls_is_cut(agent, workspace, monkeypatch):
    monkeypatch.setattr(call_limits, "MOST_CALLS", 10)
    with flooding(endless_calls(lambda index: f"printf {index} >> ran")) as url:
        agent.run(base_url=url, max_steps=1)
    assert (workspace / "ran").read_text() == "0123456789"


def test_a_long_reply_keeps_its_calls_and_its_usage(agent, model, workspace):
    calls = [shell(f"echo {number} >> ran") for number in range(20)]
    model.will(calling(*calls, text="word " * 100, pieces=100), Reply("x" * 99, pieces=99))
    turn = agent.run()
    assert turn.result.usage == Usage(2000, 1800, 40) and turn.result.text == "x" * 99
    assert len((workspace / "ran").read_text().split()) == 20
