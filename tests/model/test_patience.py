"""Rate limits and restarts are waited out."""

import asyncio
from dataclasses import replace
from types import SimpleNamespace

import pytest

from agent.model import client, retries
from agent.model.failures import Kind, ModelFailure
from agent.model.retries import Patience
from agent.protocol.events import Retrying, ToolStarted
from rigs.script import Reply, calling, http_error
from rigs.scripted_model import ScriptedModel
from tests.harness import say, shell
from tests.model.shapes import saying

LOADING = saying("Loading model", 503)


def limited(seconds):
    return http_error(429, "rate_limit_reached_error", "3 a minute", retry_after=seconds)


@pytest.fixture(autouse=True)
def default_patience(monkeypatch):
    monkeypatch.delenv("KIMI_AGENT_RETRY_TIMEOUT")


@pytest.fixture
def waits(monkeypatch):
    """Returns the waits that the default settings make for a failure that does not pass."""

    def until_giving_up(failure, has_answered=True):
        delays, patience = [], Patience(None, 0.5, 600)
        while (delay := patience.delay(failure, has_answered)) is not None:
            delays.append(delay)
            now[0] += delay
        return delays

    now = [1.0]
    monkeypatch.setattr(retries, "time", SimpleNamespace(monotonic=lambda: now[0]))
    return until_giving_up


@pytest.mark.parametrize("kind", [Kind.RATE_LIMIT, Kind.BUSY, Kind.UNREACHABLE])
@pytest.mark.parametrize("asked", [None, 1, 45])
def test_the_wait_lasts_minutes_and_retry_after_is_its_least(waits, kind, asked):
    delays = waits(ModelFailure(kind, "", asked))
    assert 550 < sum(delays) <= 600 and min(delays) >= (asked or 0)


def test_a_first_connection_that_is_refused_fails_at_once(waits):
    assert sum(waits(ModelFailure(Kind.UNREACHABLE, ""), has_answered=False)) < 2


@pytest.mark.parametrize("failure", [limited("0.01"), LOADING], ids=["429", "503"])
def test_more_than_five_refusals_are_waited_out(agent, model, failure):
    model.will(*[failure] * 6, "Done")
    turn = agent.run(retry_delay=0.001)
    assert turn.result.text == "Done" and len(turn.of(Retrying)) == 6


def test_an_explicit_max_retries_holds(agent, model):
    model.will(LOADING, LOADING)
    assert "failed 2 times" in agent.run(max_retries=1).result.error


def test_the_wait_ends_with_the_timeout(agent, model):
    model.will(limited("300"))
    turn = agent.run(timeout=0.5)
    assert "--timeout" in turn.result.error and turn.of(Retrying)[0].delay_seconds == 300


def test_a_server_that_restarts_is_waited_for(agent):
    servers = [ScriptedModel(strict=False).__enter__()]
    closing = {"Connection": "close"}
    servers[0].will(replace(calling(shell("true")).whole(), headers=closing))

    def emit(event):
        if isinstance(event, ToolStarted):
            servers[0].__exit__()
        elif isinstance(event, Retrying) and event.attempt == 7:
            servers.append(ScriptedModel(strict=False, port=servers[0].server_port).__enter__())
            servers[1].will("Back")

    async def turn():
        async with agent.session(emit, base_url=servers[0].url, retry_delay=0.001) as session:
            return await say(session, "Go")

    assert asyncio.run(turn()).text == "Back"
    servers[1].__exit__()


@pytest.mark.parametrize(("second_key", "shares"), [("dummy-a", True), ("dummy-b", False)])
def test_sessions_that_share_a_key_share_their_pace(agent, model, monkeypatch, second_key, shares):
    model.will(limited("300"), "Done")
    monkeypatch.setenv("KIMI_AGENT_API_KEY", "dummy-a")
    agent.run(interrupt_on=Retrying)
    monkeypatch.setenv("KIMI_AGENT_API_KEY", second_key)
    waited = agent.run(interrupt_on=Retrying).of(Retrying)
    assert [event.delay_seconds > 200 for event in waited] == [True] * shares
    assert len(model.requests) == 2 - shares


@pytest.mark.parametrize(("root", "retried"), [("/v1", 0), ("/coding/v1", 1)])
def test_only_kimis_own_services_get_the_short_silence_limit(
    agent, model, monkeypatch, root, retried
):
    monkeypatch.setattr(client, "KIMI_IDLE_SECONDS", 0.05)
    model.root, held_back = root, Reply("Done", pieces=1, pause=0.15)
    model.will(held_back, "Done")
    turn = agent.run(base_url=model.url.removesuffix("/v1") + root)
    assert (turn.result.text, len(turn.of(Retrying))) == ("Done", retried)
