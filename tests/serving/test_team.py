"""The model of agent traffic, and the replicas and costs that follow from it."""

import pytest

from serving.plan.planner import make_plan
from serving.plan.team import size_team
from serving.traffic import AGENT_TRAFFIC, AgentTraffic
from tests.serving.plans import plan_inputs

PLAN = ["serve", "plan", "--gpu", "h200", "--count", 16]


def test_a_session_grows_and_each_prompt_hits_the_one_before():
    traffic = AgentTraffic(
        shared_tokens=100,
        input_tokens=20,
        reply_tokens=10,
        requests_per_session=3,
        requests_per_turn=3,
    )
    assert [traffic.prompt_tokens(n) for n in range(3)] == [120, 150, 180]
    assert (traffic.typical_prompt, traffic.longest_request) == (150, 190)
    assert traffic.cached_share == (100 + 120 + 150) / 450
    assert traffic.mean_pause == (5 + 5 + 120) / 3
    assert 8000 < AGENT_TRAFFIC.within(8192).longest_request <= 8192
    assert AGENT_TRAFFIC.within(2**20) == AGENT_TRAFFIC


def test_one_developer_more_than_a_replica_holds_takes_another():
    plan = make_plan(plan_inputs())
    one = size_team(plan, 1, None)
    each = one.developers_per_replica
    assert each == min(one.limits.values()) and one.traffic == AGENT_TRAFFIC
    sizes = (each, each + 1, 10 * each)
    assert [size_team(plan, n, None).replicas for n in sizes] == [1, 2, 10]


@pytest.mark.parametrize("typical", [512, 10_000, 30_000, 250_000])
def test_the_traffic_has_the_plans_typical_length(typical):
    traffic = size_team(make_plan(plan_inputs(typical=typical)), 5, None).traffic
    assert traffic.typical_prompt + traffic.reply_tokens == pytest.approx(typical, rel=0.1)


def test_without_hicache_the_cache_holds_half_as_many_sessions():
    both = [size_team(make_plan(plan_inputs(hicache=on)), 5, None) for on in (True, False)]
    assert both[0].limits["cache"] // 2 == both[1].limits["cache"]


def test_the_command_gives_the_cost_beside_the_hosted_apis(cli):
    (plan,) = cli(*PLAN, "--developers", 200, "--gpu-price", 2, "--json").events
    team = plan["team"]
    assert plan["estimated"] and plan["replicas"] == team["replicas"] > 1
    assert team["cost_per_developer"] == pytest.approx(plan["replicas"] * 16 * 2 * 730 / 200)
    # A request takes 20 s, and its pause 16.5 s. It has 2,985 new tokens and 65,915 cached ones.
    request = (2985 * 2 + 65_915 * 0.2 + 600 * 10) / 10**6
    assert team["hosted_cost_per_developer"] == pytest.approx(160 * 3600 / 36.5 * request, rel=0.01)
    assert cli(*PLAN, "--developers", 200, "--hourly-cost", 32, "--json").events == [plan]
    shown = " ".join(cli(*PLAN, "--developers", 200).stdout.split())
    assert "Estimates for 200 developers" in shown and f"--replicas {plan['replicas']}" in shown
    assert "$3.50 a GPU-hour" in shown and "68,900 tokens, 96% of them cached" in shown


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--developers 0", "--developers"),
        ("--developers 5 --workload batch", "sizes for agents"),
        ("--gpu-price nan", "not a number"),
        ("--gpu-price 2 --hourly-cost 32", "Leave one out"),
        ("--typical long", "number of tokens"),
    ],
)
def test_bad_input_gets_a_remedy(cli, options, said):
    finished = cli(*PLAN, *options.split())
    assert finished.code == 2 and said in finished.stderr


def test_what_does_not_fit_has_no_replicas(cli):
    finished = cli("serve", "plan", "--gpu", "h200", "--count", 8, "--developers", 5, "--json")
    assert finished.code == 1 and finished.events[0]["replicas"] == 0
