"""A side question extends the cached prefix, and leaves only its cost behind."""

import pytest

from agent.errors import ModelError, UsageError
from agent.protocol.events import UsageCounted
from agent.session.side_question import ask_aside
from agent.storage.log import read_log
from agent.storage.records import Charge, UserMessage
from rigs.daemon_client import until
from rigs.script import Reply, call, calling
from tests.harness import assert_each_extends_the_last, say, shell, tool_replies

pytestmark = pytest.mark.anyio


async def test_it_extends_the_last_request_and_is_then_forgotten(agent, model):
    model.will(calling(shell("echo hi")), "First", "Because.", "Second")
    seen = []
    async with agent.session() as session:
        await say(session, "Go")
        assert await ask_aside(session, "Why so?", seen.append) == "Because."
        await say(session, "More")
    _, last, aside, following = model.requests
    assert_each_extends_the_last([last, aside])
    assert_each_extends_the_last([last, following])
    assert aside.body["tools"] == last.body["tools"] and aside.body["tool_choice"] == "none"
    assert b"Why so?" not in following.raw and b"Because." not in agent.log_path.read_bytes()
    (counted,) = seen
    assert isinstance(counted, UsageCounted) and counted.aside and counted.cost_usd > 0
    charges = [r for r in read_log(agent.log_path).records if isinstance(r, Charge)]
    assert [charge.aside for charge in charges] == [False, False, True, False]


async def test_during_a_call_the_turn_is_not_disturbed(agent, model, workspace):
    waiting = shell("touch begun; until test -e go; do sleep 0.05; done; echo went")
    model.will(calling(shell("echo one"), waiting), "It waits.", "Over")
    async with agent.session(max_steps=2) as session:
        session.send(UserMessage("Go"))
        await until((workspace / "begun").exists)
        assert await ask_aside(session, "What now?", lambda _: None) == "It waits."
        (workspace / "go").touch()
        await until(lambda: not session.busy)
        result = session.last_outcome.result
    first, aside, second = model.requests
    assert (result.status, result.text, result.steps) == ("done", "Over", 2)
    assert_each_extends_the_last([first, aside])
    assert_each_extends_the_last([first, second])
    assert "one" in tool_replies(aside)[0] and "not finished yet" in tool_replies(aside)[1]
    assert "went" in tool_replies(second)[1] and b"What now?" not in second.raw


async def test_while_the_model_writes(agent, model):
    model.will(Reply("Slow answer", first_token_delay=0.7), "Quick")
    async with agent.session() as session:
        session.send(UserMessage("Go"))
        await until(lambda: model.requests)
        assert await ask_aside(session, "And?", lambda _: None) == "Quick"
        await until(lambda: not session.busy)
        assert session.last_outcome.result.text == "Slow answer"
    assert_each_extends_the_last(model.requests)


async def test_a_call_in_the_answer_is_never_run(agent, model, workspace):
    model.will("First", calling(call("write", path="a", content="a")))
    async with agent.session() as session:
        with pytest.raises(UsageError, match="no conversation"):
            await ask_aside(session, "Why?", lambda _: None)
        await say(session, "Go")
        with pytest.raises(ModelError, match="without its tools"):
            await ask_aside(session, "Write it", lambda _: None)
    assert not (workspace / "a").exists()
