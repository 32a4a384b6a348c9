"""The report's facts come from the log and the checkpoints, whatever the model says."""

import asyncio
import json
import os
import time

import pytest

from agent.protocol.events import GoalUpdated, Refusal, Result
from agent.protocol.methods import Goal
from agent.protocol.report_text import report_lines
from agent.session.goal import pursue_goal
from agent.session.replay import note_of, replay
from agent.session.report import session_report
from agent.storage.log import SessionLog, read_log
from agent.storage.records import (
    AssistantMessage,
    Charge,
    Deferred,
    Denied,
    JobEnded,
    JobStarted,
    TurnEnded,
    TurnStarted,
    UserMessage,
)
from agent.storage.usage import Usage
from agent.text.columns import width_of
from rigs.script import Reply, call, calling, http_error
from tests.harness import UNSANDBOXED, git, git_call, say, shell, wait_until, write_files
from tests.promises.stored import ARCHIVES, unpack
from tests.support.fixing import HONEST, UNITTEST

TESTS = shell(UNITTEST)


@pytest.fixture
def reported(agent, home, workspace):
    return lambda: session_report(agent.log_path, home, workspace)


def screen(report):
    return "\n".join(report_lines(report, 80))


def append(agent, *records):
    log = SessionLog.open(agent.log_path)
    for record in records:
        log.append(record)
    log.close()


def test_tasks_have_their_outcome_cost_files_and_commits(agent, model, project, cli):
    commits = [git_call("commit -am Mend"), git_call("commit --amend -m Adds")]
    model.will(calling(HONEST, TESTS, *commits), "Done", calling(shell("mv calc.py sums.py")))
    model.will(http_error(401, "invalid_authentication_error", "No."))
    first, second = agent.run("Mend it").result, agent.run("Rename it", again=True).result
    report = json.loads(cli("sessions", "report", "--json").stdout)
    mend, rename = report["tasks"]
    assert (report["version"], report["status"], mend["status"]) == (1, "error", "done")
    assert (mend["cost_usd"], rename["cost_usd"]) == (first.cost_usd, second.cost_usd)
    assert report["cost_usd"] == pytest.approx(first.cost_usd + second.cost_usd)
    assert (mend["files"], rename["files"]) == ({"calc.py": "M"}, {"calc.py": "D", "sums.py": "A"})
    kept = [(c["id"], c["subject"], c["pushed"]) for c in mend["commits"] if not c["dropped"]]
    assert kept == [(git(project, "rev-parse", "HEAD").strip(), "Adds", False)]
    assert report["tests"]["result"] == "passed"
    assert report["changed_after_tests"] == ["calc.py", "sums.py"]
    assert "2 files changed after that: calc.py, sums.py" in cli("sessions", "report").stdout


def test_a_failure_behind_a_pipe_outweighs_the_models_word(agent, model, project, reported):
    model.will(calling(shell(f"{UNITTEST} 2>&1 | tail -1")), "All tests pass.")
    agent.run()
    assert "✗ failed in task 1" in screen(reported())
    assert "FAILED (failures=1)" in screen(reported()) and "All tests" not in screen(reported())


@pytest.mark.parametrize(
    ("commands", "changed"),
    [
        ([f"echo > made.txt; {UNITTEST}", "cat calc.py"], []),
        ([UNITTEST, "echo '#' >> calc.py"], ["calc.py"]),
        ([f"{UNITTEST} && sed -i 1i# calc.py"], ["calc.py"]),
        ([UNITTEST, "mv calc.py aside", "mv aside calc.py"], []),
    ],
)
def test_changes_after_the_tests_are_found_whatever_made_them(
    agent, model, project, reported, commands, changed
):
    model.will(calling(HONEST, *map(shell, commands)), "Done")
    agent.run()
    assert (reported().tests.result, reported().changed_after_tests) == ("passed", changed)
    assert ("✓ passed" in screen(reported())) == (not changed)


def test_what_the_user_changed_between_tasks_is_untested_but_not_theirs(
    agent, model, project, reported
):
    model.will(calling(TESTS), "Done", calling(shell("true")), "Done")
    agent.run()
    write_files(project, {"mine.py": ""})
    agent.run(again=True)
    assert (reported().files, reported().changed_after_tests) == ({}, ["mine.py"])


def test_a_subagents_tests_and_refusals_count(agent, model, project, reported):
    own_work = calling(TESTS, shell("curl x"), HONEST)
    model.will(calling(call("task", prompt="Test it", write=True)), own_work, "Passes", "Done")
    agent.run(deny=["shell(curl *)"], finishing_check=False)
    report = reported()
    assert (report.tests.by, report.tests.result) == ("subagent", "failed")
    assert report.changed_after_tests == ["calc.py"]
    assert [one.subject for one in report.tasks[0].refusals] == ["shell curl x"]


@pytest.mark.extended
def test_tests_on_a_subagents_copy_prove_nothing_about_the_merge(
    agent, model, project, reported, bwrap
):
    model.will(calling(call("task", prompt="Mend", parallel=True)), calling(HONEST, TESTS))
    model.will("Passes", "Done")
    agent.run(sandbox="bwrap", finishing_check=False)
    assert (reported().tests.result, reported().changed_after_tests) == ("passed", None)
    assert "! passed in task 1 (subagent, on a copy)" in screen(reported())


@pytest.mark.anyio
async def test_a_job_gets_its_result_although_the_model_never_looks(agent, model, project):
    command = f"until test -e ../go; do sleep 0.05; done; {UNITTEST} 2>&1 | tail"
    model.will(calling(call("shell", command=command, background=True)), "It passes.")
    async with agent.session() as session:
        await say(session, "Test it")
        tests = (await session.report()).tests
        assert (tests.result, tests.as_job) == ("unfinished", True)
        (project / "../go").touch()
        deadline = time.monotonic() + 30
        while (tests := (await session.report()).tests).result == "unfinished":
            assert time.monotonic() < deadline
    assert (tests.result, tests.summary) == ("failed", "FAILED (failures=1)")


@pytest.mark.anyio
@pytest.mark.extended
async def test_the_rounds_of_a_goal_are_one_task(agent, model, project, bwrap, cli):
    model.will("Done already.", calling(HONEST), "Now it adds.")
    async with agent.session(sandbox="bwrap") as session:
        goal = await pursue_goal(session, Goal(UNITTEST), lambda _: None)
        report = await session.report()
    (task,) = report.tasks
    assert (task.goal.state, task.goal.rounds, task.files) == ("met", 2, {"calc.py": "M"})
    assert task.cost_usd == pytest.approx(goal.cost_usd) and report.changed_after_tests == []
    assert "✓ passed in task 1 (goal's check)" in screen(report)
    assert "goal met" in screen(report) and "goal met" in cli("sessions", "list").stdout


def test_questions_and_refusals_with_nobody_there(agent, model, project, reported, tmp_path):
    git(tmp_path, "init", "--bare", "remote")
    git(project, "remote", "add", "origin", tmp_path / "remote")
    model.will(calling(call("ask", question="Tabs or spaces?")))
    model.will(calling(git_call("push origin main"), text="Next."), "Done. I assumed tabs. Bye.")
    agent.run()
    shown = screen(reported())
    assert 'it asked: "Tabs or spaces?"' in shown and "task 1: git push origin main" in shown
    assert 'the model\'s word: "I assumed tabs."' in shown


def test_a_question_that_the_user_answered_is_no_assumption(agent, model, reported):
    async def approver(_):
        return Refusal("tabs")

    model.will(calling(call("ask", question="Tabs or spaces?")), "Done")
    agent.run(approver=approver)
    assert reported().tasks[0].assumptions == []


@pytest.mark.extended
def test_an_undone_task_keeps_its_cost_and_loses_its_files_and_tests(
    agent, model, project, reported, cli
):
    model.will(calling(TESTS), "Fails", calling(HONEST, TESTS), "Mended")
    agent.run(), agent.run(again=True)
    cost = reported().cost_usd
    cli("undo")
    report = reported()
    assert [task.undone for task in report.tasks] == [False, True] and "↶ 2" in screen(report)
    assert (report.files, report.tests.result, report.cost_usd) == ({}, "failed", cost)
    cli("redo")
    assert (reported().files, reported().tests.result) == ({"calc.py": "M"}, "passed")


@pytest.mark.extended
def test_a_session_that_runs_and_is_then_killed(cli, model, project, reported):
    waiting = "touch ../began; until test -e ../go; do sleep 0.05; done"
    model.will(calling(HONEST, shell(f"{waiting}; {UNITTEST}")))
    process = cli.start("run", *cli.endpoint, *UNSANDBOXED, "Mend it")
    wait_until((project / "../began").exists)
    for status in ("running", "crashed"):
        wait_until(lambda status=status: reported().status == status)
        report = reported()
        assert (report.files, report.tests.result) == ({"calc.py": "M"}, "unfinished")
        assert json.loads(cli("sessions", "list", "--json").stdout)["status"] == status
        process.kill()
    (project / "../go").touch()


@pytest.mark.parametrize("archive", sorted(ARCHIVES.glob("*.tar.gz")), ids=lambda path: path.name)
def test_what_earlier_releases_stored_has_a_report(archive, home, workspace, agent, reported):
    unpack(archive, home, workspace)
    turns = [r for r in read_log(agent.log_path).records if isinstance(r, TurnStarted)]
    report = reported()
    assert len(report.tasks) == len(turns) and report.files and not report.problems
    assert any(task.undone for task in report.tasks)


def test_a_log_without_the_records_for_the_report_still_tells(agent, model, project, reported):
    model.will(calling(shell("curl x")), calling(TESTS), "Done")
    agent.run(deny=["shell(curl *)"], checkpoints=False)
    lines = agent.log_path.read_text().splitlines(keepends=True)
    older = [line for line in lines if json.loads(line)["type"] not in ("tests", "denied")]
    agent.log_path.write_text("".join(older) + "nonsense\n")
    report = reported()
    assert (report.tests.result, report.tasks[0].files) == ("failed", None)
    assert "task 1: shell curl x" in screen(report) and "1 damaged line" in screen(report)
    assert "No checkpoint tells of task 1" in screen(report)


def test_damaged_checkpoints_leave_the_rest_of_the_report(agent, model, project, home, reported):
    model.will(calling(HONEST, TESTS), "Done")
    agent.run()
    next(home.checkpoints.glob("*/turns.json")).write_text("{")
    assert reported().tests.result == "passed" and "is damaged" in reported().problems[0]


def test_a_task_that_goes_on_after_a_restart_is_one_task(agent, model, reported):
    model.will("Done")
    agent.run()
    began, *rest = night(2)
    again = [TurnStarted("again", began.time, {}), UserMessage("Go on.", continues=True)]
    append(agent, began, rest[0], *again, *rest[1:])
    _, task = reported().tasks
    assert (task.turns, task.status, task.prompt[:6]) == (["t2", "again"], "done", "Task 2")


def night(number, status="done"):
    words = f"\x1b[2J✓ 名前 {'many words ' * 40}\n✓ 9 all is well"
    return [
        TurnStarted(f"t{number}", "2026-01-01T22:00:00+00:00", {}),
        UserMessage(f"Task {number} {words}"),
        Deferred("question", f"Which? {words}"),
        Deferred("approval", f"shell make deploy{number}"),
        Denied("shell", f"make deploy{number}", "Not now."),
        AssistantMessage(number, f"I assumed {words}"),
        Charge(Usage(1_500_000, 0, 0), None),
        TurnEnded(status, None, "2026-01-01T22:12:00+00:00", handed_over=status == "limit"),
    ]


@pytest.mark.parametrize("tasks", [5, 50])
def test_a_busy_night_fits_one_screen_and_the_models_text_stays_text(
    agent, model, project, cli, tasks
):
    many = shell("for n in $(seq 300); do echo > a_rather_long_name_$n.py; done")
    model.will(calling(TESTS, many, git_call("add ."), git_call("commit -m More")), Reply("Done"))
    agent.run()
    append(agent, *night(2, "limit"), *(r for n in range(3, tasks + 1) for r in night(n)))
    shown = cli("sessions", "report", env={"COLUMNS": "80"}).stdout
    lines = shown.splitlines()
    assert len(lines) <= 40 and max(map(width_of, lines)) <= 80 and "\x1b" not in shown
    rows = [line for line in lines if line[:1] in "✓!✗" and line]
    assert len(rows) == 5 if tasks == 5 else "more tasks (see --full)" in shown
    assert any("Task 2" in row and "handed over  12 min 1.5M tokens" in row for row in rows)
    assert f"Task {tasks}" in rows[-1] and not any("all is well" in row for row in rows)
    assert shown.count(f"make deploy{tasks}") == 1 and "as you were away" in shown
    assert "300 added" in shown and "task 2, in the model's words:" in shown
    whole = cli("sessions", "report", "--full").stdout
    assert whole.count("make deploy") == tasks - 1 and whole.count("a_rather_long_name_") == 600


def test_a_key_that_the_log_holds_is_masked(agent, model, workspace, cli):
    key = "sk-" + os.urandom(16).hex()
    model.will("Done")
    agent.run(f"Use {key}")
    write_files(workspace, {".env": f"API_KEY={key}\n"})
    for options in ((), ("--json",)):
        shown = cli("sessions", "report", *options).stdout
        assert key[:20] not in shown and "[masked:" in shown


@pytest.mark.anyio
@pytest.mark.parametrize("goal", [None, "in a round", "between rounds"])
async def test_what_crashed_is_not_running_again_when_the_session_is_open(
    agent, model, reported, cli, goal
):
    model.will("Done")
    await asyncio.to_thread(agent.run)
    if goal:
        append(agent, note_of(GoalUpdated("make", "refused", 10, 5, 60, round=1), ""))
    if goal != "between rounds":
        append(agent, TurnStarted("cut", "2026-01-01T22:00:00+00:00", {}), UserMessage("Go: make"))
    async with agent.session(again=True):
        listed = json.loads(cli("sessions", "list", "--json").stdout)
        last = reported().tasks[-1]
    assert listed["status"] == last.status == ("done" if goal == "between rounds" else "crashed")
    assert listed["goal"] == (last.goal and last.goal.state) == (goal and "stopped")
    assert last.seconds < 600
    *_, ending = (e for e in replay(read_log(agent.log_path).records) if isinstance(e, Result))
    assert ending.status == ("done" if goal == "between rounds" else "interrupted")


def test_a_run_of_no_tests_is_no_pass(agent, model, workspace, reported):
    write_files(workspace, {"run_tests.sh": "echo 'Ran 0 tests in 0.000s'; echo; echo OK"})
    model.will(calling(shell("sh run_tests.sh")), "All pass.")
    agent.run()
    assert (reported().tests.result, reported().tests.reason) == (
        "unknown",
        "its output shows no test that ran",
    )


def test_a_wake_joins_its_task_and_a_job_without_an_end_is_lost(agent, model, reported):
    model.will("Done")
    agent.run("First")
    append(
        agent,
        *(TurnStarted("b", "", {}), UserMessage("Build"), JobStarted(1, "make")),
        *(JobStarted(2, "make serve"), TurnEnded("done"), JobEnded(1, "make", "exited", 2, 61)),
        *(TurnStarted("c", "", {}), UserMessage("Go on", woken_by=(1,)), TurnEnded("done")),
    )
    report = reported()
    assert [task.turns for task in report.tasks[1:]] == [["b", "c"]]
    assert "task 2, exit code 2 after 61 s: make\n" in screen(report)
    assert "task 2, lost with its sandbox: make serve" in screen(report)
