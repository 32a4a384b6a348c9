import time
from types import SimpleNamespace

import pytest

from agent.context import prompt_cache
from agent.model import client
from agent.protocol.events import Notice, UsageCounted
from rigs.script import Reply, calling
from tests.harness import shell, write_files

COLD, WARM = Reply("Done", usage=(100_000, 0, 0)), Reply("Done", usage=(100_000, 99_000, 0))


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=time.time(), time=lambda: clock.now)
    monkeypatch.setattr(client, "time", clock)
    monkeypatch.setattr(prompt_cache, "time", clock)
    return clock


@pytest.mark.parametrize(
    ("pause", "flags", "reply", "reason"),
    [
        (10, {}, WARM, None),
        (400, {}, WARM, None),
        (10, {}, COLD, "evicted"),
        (400, {}, COLD, "expired"),
        (400, {"effort": "low"}, COLD, "effort changed"),
        (10, {"model": "kimi-k3.1-pro-highspeed"}, COLD, "model changed"),
    ],
)
def test_each_unexpected_miss_is_explained(agent, model, clock, pause, flags, reply, reason):
    model.will(COLD, reply)
    assert not agent.run().of(Notice)
    clock.now += pause
    turn = agent.run(again=True, **flags)
    assert [event.miss or None for event in turn.of(UsageCounted)] == [reason]
    assert sum("100,000 tokens missed" in notice.text for notice in turn.of(Notice)) == bool(reason)


def test_an_endpoint_with_no_cache_has_no_misses(agent, model):
    model.will(calling(shell("true"), usage=COLD.usage), COLD)
    assert not agent.run(model="other").of(Notice)


def test_what_caching_saved(agent, model):
    model.will(WARM)
    assert agent.run().of(UsageCounted)[0].saved_usd == pytest.approx(0.099 * 1.8)


@pytest.mark.parametrize(("pause", "ttl"), [(400, {"ttl": "1h"}), (5000, None)])
def test_the_request_after_a_pause_buys_the_hour_before_the_next_pause(
    agent, model, clock, pause, ttl
):
    model.will(COLD, COLD, Reply("Done", usage=WARM.usage, cache_writes=1000))
    agent.run()
    clock.now += pause
    agent.run(again=True)
    cost = agent.run(again=True).result.cost_usd
    assert [r.body.get("prompt_cache_options") for r in model.requests] == [None, ttl, ttl]
    assert cost == pytest.approx(0.099 * 0.2 + 0.001 * (4 if ttl else 2))


@pytest.mark.parametrize(
    ("attended", "flags", "long"),
    [
        (True, {}, True),
        (True, {"cache_ttl": "5m"}, False),
        (False, {"pack": True}, False),
        (False, {"cache_ttl": "1h"}, True),
    ],
)
def test_when_the_hour_is_bought_from_the_start(agent, model, workspace, attended, flags, long):
    write_files(workspace, {"a.py": "A = 1"})
    model.will("Done")
    agent.run(approver=print if attended else None, **flags)
    assert ("prompt_cache_options" in model.requests[0].body) == long
