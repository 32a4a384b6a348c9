"""Budgets, hand-overs and commands that become jobs, in `fix` and `batch`."""

import json

import pytest

from rigs.script import Reply, call, calling
from tests.harness import UNSANDBOXED, running, shell, tool_replies, unique_sleep
from tests.support.billing import EndlessWork, is_hand_over
from tests.support.fixing import HONEST, UNITTEST, doing

pytestmark = pytest.mark.extended


def test_a_batch_takes_up_again_what_the_days_budget_stopped(cli, model, project, tmp_path):
    tasks = tmp_path / "tasks.jsonl"
    tasks.write_text(json.dumps({"workspace": str(project), "test": UNITTEST}))
    command = ("batch", tasks, *cli.endpoint, *UNSANDBOXED, "--reruns", "0")
    model.will(calling(shell("true"), usage=(1000, 0, 200_000)))
    assert cli(*command, env={"KIMI_AGENT_DAILY_BUDGET": "1"}).code == 1
    model.will(*doing(HONEST))
    assert cli(*command, env={"KIMI_AGENT_DAILY_BUDGET": "9"}).code == 0


@pytest.mark.parametrize("reply", ["Not done.", "All done. It adds."])
def test_the_tests_judge_a_fix_whatever_its_hand_over_says(fix_in, model, project, reply):
    work = EndlessWork(output=1000)
    model.improvise = lambda request: Reply(reply) if is_hand_over(request) else work(request)
    outcome = fix_in("none", UNITTEST, attempts=3, jobs=1, flags={"budget": 0.2})
    assert (outcome.status, outcome.exit_code) == ("not_fixed", 1)
    assert "--budget" in outcome.error and outcome.cost_usd <= 0.2


def test_a_command_that_became_a_job_ends_with_its_round(fix_in, kind, model, project, monkeypatch):
    monkeypatch.setattr("agent.tools.shell.shell.TIMEOUT_SECONDS", 0.1)
    sleep = unique_sleep()
    model.will(calling(shell(sleep)), "Done", calling(call("job", id=1), HONEST), "It adds.")
    assert fix_in(kind, UNITTEST).status == "fixed" and not running(sleep)
    promoted, asked, _ = tool_replies(model.requests[-1])
    assert "goes on as job 1" in promoted and "no longer exists" in asked
