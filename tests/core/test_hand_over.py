"""Near a limit the model is warned, and its last reply says where the work stands."""

import pytest

from agent.storage.log import read_log
from agent.storage.records import TurnEnded
from rigs.script import Reply, call, calling, http_error
from tests.harness import assert_each_extends_the_last, running, shell, tool_replies, unique_sleep
from tests.support.billing import HAND_OVER, EndlessWork, is_hand_over, is_subagents, is_warning

LIMITS = {
    "--budget ": {"budget": 0.2},
    "--budget-tokens": {"budget_tokens": 60_000},
    "daily_budget": {"daily_budget": 0.2},
    "--max-cost": {"max_cost": 0.2},
    "--max-steps": {"max_steps": 12},
}
FOUR_STEPS = [calling(call("read", path=str(number))) for number in range(4)]


def assert_within(result, limit):
    ((name, most),) = limit.items()
    used = {"budget_tokens": result.usage.input + result.usage.output, "max_steps": result.steps}
    assert most / 2 < used.get(name, result.cost_usd) <= most


@pytest.mark.parametrize("option", LIMITS)
def test_the_model_is_told_beforehand_and_hands_over_within_the_limit(agent, model, option):
    model.improvise = EndlessWork(output=1000)
    result = agent.run(**LIMITS[option]).result
    assert (result.status, result.text, result.handed_over) == ("limit", HAND_OVER, True)
    assert option in result.error
    assert_within(result, LIMITS[option])
    *work, last = model.requests
    assert sum(map(is_warning, work)) == 1 and not any(map(is_hand_over, work))
    assert last.body["tool_choice"] == "none"
    assert_each_extends_the_last(model.requests)
    (ended,) = (r for r in read_log(agent.log_path).records if isinstance(r, TurnEnded))
    assert ended.handed_over


@pytest.mark.parametrize("option", ["--budget ", "--max-steps"])
def test_a_subagent_hands_over_and_leaves_room_for_its_parent(agent, model, option):
    model.will(calling(call("task", prompt="Look"), usage=(2300, 0, 20)))
    model.improvise = EndlessWork(output=1000)
    result = agent.run(**LIMITS[option]).result
    handing_over = [is_subagents(r) for r in model.requests if is_hand_over(r)]
    assert handing_over == [True, False] and result.handed_over
    assert HAND_OVER in tool_replies(model.requests[-1])[0]
    assert_within(result, LIMITS[option])


def test_one_long_reply_cannot_take_the_room(agent, model):
    work = EndlessWork()

    def as_long_as_it_may_be(request):
        work.output = request.body["max_completion_tokens"]
        return work(request)

    model.improvise = as_long_as_it_may_be
    result = agent.run(budget=0.5).result
    assert result.handed_over and result.cost_usd <= 0.5


@pytest.mark.extended
@pytest.mark.parametrize("reply", [HAND_OVER, "All done. The command has surely worked."])
def test_a_long_command_is_ended_in_time_for_the_hand_over(agent, model, monkeypatch, reply):
    monkeypatch.setattr("agent.core.handover.watch.ROOM_SHARE", 0.9)
    sleep = unique_sleep()
    model.will(calling(shell(sleep)), reply)
    result = agent.run(timeout=50).result
    assert (result.status, result.text, result.handed_over) == ("limit", reply, True)
    assert "--timeout" in result.error and not running(sleep)
    assert b"near its limit of time" in model.requests[0].raw
    assert_each_extends_the_last(model.requests)


@pytest.mark.parametrize(("check", "status"), [("true", "done"), ("false", "limit")])
def test_a_task_that_ends_with_the_last_reply_is_done_if_the_hooks_agree(
    agent, model, check, status
):
    model.will(*FOUR_STEPS, "All done. It is 42.")
    result = agent.run(max_steps=5, hooks=[{"event": "turn_end", "command": check}]).result
    assert (result.status, result.steps) == (status, 5)


@pytest.mark.parametrize(
    "last", [http_error(400, "invalid_request_error", "Odd"), Reply(finish="length")]
)
def test_a_hand_over_that_fails_leaves_the_limit_as_the_cause(agent, model, last):
    model.will(*FOUR_STEPS, last)
    result = agent.run(max_steps=5).result
    assert result.status == "limit" and "--max-steps" in result.error and not result.handed_over


def test_a_model_whose_cache_may_depend_on_the_tool_choice_keeps_it(agent, model):
    model.will(*FOUR_STEPS, HAND_OVER)
    assert agent.run(max_steps=5, model="another").result.handed_over
    assert "tool_choice" not in model.requests[-1].body
