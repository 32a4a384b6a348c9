"""A budget caps a whole session, and the day's caps all of them."""

from datetime import date

import pytest

from agent import api
from agent.config.layers import load_settings
from agent.errors import UsageError
from agent.model.budget import BudgetSpent
from agent.protocol.events import Failure, Notice
from agent.protocol.methods import Goal
from agent.session.goal import pursue_goal
from agent.session.review.running import review_changes
from agent.session.side_question import ask_aside
from agent.session.undo import UndoRequest
from agent.storage.ledger import DayLedger
from agent.storage.log import read_log
from agent.storage.records import Charge, UserMessage
from rigs.daemon_client import until
from rigs.script import Reply, call, calling
from tests.harness import UNSANDBOXED, make_repository, say, shell, wait_until, write_files
from tests.support.billing import HAND_OVER, EndlessWork
from tests.support.turns import UNTIL_GO, prompts

pytestmark = pytest.mark.anyio

A_DOLLAR = (1000, 1000, 99_980)
COSTLY = Reply("Done", usage=A_DOLLAR)


def charges(agent):
    return [record for record in read_log(agent.log_path).records if isinstance(record, Charge)]


async def test_queued_tasks_share_it_and_those_left_wait_until_it_is_raised(agent, model):
    model.improvise, events = lambda _: Reply("Done", usage=(1000, 900, 400)), []
    async with agent.session(events.append, budget=0.015) as session:
        for task in ("One", "Two", "Three", "Four"):
            session.send(UserMessage(task))
        await until(lambda: not session.busy)
        assert [message.text for message in session.queue] == ["Three", "Four"]
        assert len(model.requests) == 2
        (failure,) = (event for event in events if isinstance(event, Failure))
        assert failure.kind == "budget" and "/budget" in failure.text
        assert Notice("Not started, and still queued: 2 tasks.\n- Three\n- Four") in events
        await session.set_budgets({"budget": 1})
        await until(lambda: not session.busy)
    assert prompts(model.requests[-1]) == ["One", "Two", "Three", "Four"]


def test_the_resume_command_that_a_stopped_run_prints_holds_it(cli, model):
    model.improvise = EndlessWork()
    stopped = cli.run("Go", "--budget", "0.1")
    assert (stopped.code, stopped.stdout) == (3, f"{HAND_OVER}\n")
    printed, made = stopped.stderr.split("To go on: kimi-agent ")[1].split(), len(model.requests)
    again = cli(*printed, *UNSANDBOXED)
    assert again.code == 3 and "--budget USD" in again.stderr and len(model.requests) == made
    model.will("Finished")
    assert cli(*printed, *UNSANDBOXED, "--budget", "5").stdout == "Finished\n"
    model.will("More")
    assert cli(*printed, *UNSANDBOXED).stdout == "More\n"


async def test_a_spent_budget_admits_no_request_of_any_kind(agent, model, workspace):
    make_repository(workspace, {"a.py": "1\n"})
    model.will(COSTLY)
    async with agent.session(budget=1) as session:
        await say(session, "Go")
        (workspace / "a.py").write_text("2\n")
        with pytest.raises(BudgetSpent, match="--budget"):
            await ask_aside(session, "Why?", lambda _: None)
        with pytest.raises(BudgetSpent):
            await session.compact()
        reviewed = (await review_changes(session, None, "", lambda _: None)).review
        assert reviewed.status == "limit" and "--budget" in reviewed.error
        goal = await pursue_goal(session, Goal("false"), lambda _: None)
        assert goal.state == "not_met" and "--budget" in goal.reason
        await session.reconfigure({"model": "kimi-k3.1-pro-highspeed"})
        assert (await say(session, "Again")).status == "limit"
    assert len(model.requests) == 1


async def test_side_questions_and_summaries_count_and_undo_refunds_nothing(agent, model):
    model.will("Hello", COSTLY, COSTLY)
    async with agent.session(budget=2) as session:
        await say(session, "Go")
        await ask_aside(session, "Why?", lambda _: None)
        await session.compact()
        await session.undo(UndoRequest(undo=True))
    async with agent.session(again=True) as session:
        assert "is spent" in (await say(session, "Again")).error
    assert len(model.requests) == 3


def test_a_retry_is_not_made_once_it_is_spent(agent, model):
    model.will(Reply("x" * 400_000, pieces=2, fault="cut", fault_after=4), "Never")
    result = agent.run(budget=0.5, retry_delay=0.01).result
    assert result.status == "limit" and len(model.requests) == 1


async def test_it_can_be_lowered_during_a_turn(agent, model, workspace):
    model.will(calling(UNTIL_GO, usage=A_DOLLAR))
    async with agent.session() as session:
        session.send(UserMessage("Go"))
        await until(lambda: model.requests)
        await session.set_budgets({"budget": 0.5})
        (workspace / "go").touch()
        await until(lambda: not session.busy)
        assert "budget of $0.5 ($1.0000 used)" in session.last_outcome.result.error
    async with agent.session(again=True) as session:
        assert session.agent.settings.budget == 0.5


def test_a_fork_begins_with_its_origins_budget_and_spending(cli, model):
    model.will(COSTLY, "Apart")
    cli.run("Go", "--budget", "1")
    fork = cli("sessions", "fork").stdout.strip()
    assert cli.run("--resume", fork).code == 3
    assert cli.run("--resume", fork, "--budget", "5").stdout == "Apart\n"


def test_a_request_that_a_kill_cut_off_is_charged_once(agent, cli, model):
    model.will(Reply("Never whole", fault="silence"))
    process = cli.start("run", *cli.endpoint, *UNSANDBOXED, "Go", "--budget", "0.001")
    wait_until(lambda: model.requests)
    process.kill()
    process.wait()
    for _ in range(2):
        assert "is spent" in agent.run(again=True).result.error
    (charge,) = charges(agent)
    assert charge.estimated and charge.usage.input > 1000 and len(model.requests) == 1


@pytest.mark.parametrize("budget", [{"budget": 0.5}, {"budget_tokens": 100_000}])
def test_tokens_are_counted_where_there_is_no_price(agent, model, budget):
    model.will(calling(call("read", path="a"), usage=A_DOLLAR))
    turn = agent.run(model="unheard-of", **budget)
    assert (turn.result.status, turn.result.cost_usd, len(model.requests)) == ("limit", None, 1)
    told = any("counts its tokens" in notice.text for notice in turn.of(Notice))
    assert told == ("budget" in budget)


def test_the_python_api_takes_it(agent, model, workspace):
    model.will(COSTLY)
    first = api.run("Go", workspace, budget=1, **agent.flags)
    assert api.run("Again", workspace, resume=first.session, **agent.flags).status == "limit"


def test_one_budget_covers_all_attempts_of_a_fix(cli, model):
    model.will(calling(shell("touch a"), usage=A_DOLLAR))
    options = ("--test", "false", "--attempts", "3", "--budget", "1", "--json")
    finished = cli("fix", *cli.endpoint, *UNSANDBOXED, *options)
    assert finished.code == 1 and "--budget" in finished.result["error"]
    assert len(model.requests) == 1


def test_the_days_budget_counts_other_processes_and_names_its_setting(agent, cli, model):
    model.will(COSTLY, "Raised")
    assert cli.run("With no budget").code == 0
    cli("config", "set", "daily_budget", "1")
    refused = cli.run("Another session", "--budget", "9")
    assert refused.code == 3 and "config set daily_budget" in refused.stderr
    assert "--resume" not in refused.stderr and len(model.requests) == 1
    cli("config", "set", "daily_budget", "2")
    assert agent.run().result.text == "Raised"


@pytest.mark.parametrize("trust", [False, True])
@pytest.mark.parametrize(("asked", "holds"), [(50, 5), (2, 2)])
def test_a_project_can_only_lower_the_days_budget(home, workspace, trust, asked, holds):
    write_files(home.config, {home.settings_file.name: "daily_budget = 5"})
    write_files(workspace, {".kimi-agent/config.toml": f"daily_budget = {asked}"})
    assert load_settings(home, workspace, trust=trust).settings.daily_budget == holds


def test_a_ledger_that_cannot_be_written_stops_only_those_who_depend_on_it(agent, model, home):
    write_files(home.state, {"spending": "a file in the folder's place"})
    model.will("Done")
    assert agent.run().result.status == "done"
    with pytest.raises(UsageError, match="spending"):
        agent.run(daily_budget=5)
    assert len(model.requests) == 1


async def test_a_busy_server_that_bills_each_attempt_is_not_tried_all_night(agent, model):
    model.will(*[Reply("Half", fault="error_event")] * 8, "Back again")
    async with agent.session(retry_delay=0.0001, retry_timeout=0.00001) as session:
        session.presence.set_away(True)
        assert (await say(session, "Go")).status == "error"
    assert len(charges(agent)) == len(model.requests) == 6


async def test_a_task_stays_queued_if_the_days_budget_goes_just_before_it(agent, model, home):
    async with agent.session(daily_budget=1) as session:

        async def another_session_spends(*_):
            DayLedger(home.spending, date.today()).add(1)

        session.news.before_turn = another_session_spends
        session.send(UserMessage("One"))
        await until(lambda: not session.busy)
        assert [message.text for message in session.queue] == ["One"] and not model.requests
