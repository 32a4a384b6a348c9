"""Background jobs in a session: commands that become jobs, their ends, and waking the model."""

import asyncio
import json

import psutil
import pytest

from agent.errors import UsageError
from agent.protocol import events
from agent.session.inspection.jobs import send_to_background, stop_job
from agent.session.replay import replay
from agent.session.undo import UndoRequest
from agent.storage.log import read_log
from agent.storage.records import JobEnded, JobStarted, UserMessage
from rigs.daemon_client import until
from rigs.script import call, calling, http_error
from tests.harness import (
    UNSANDBOXED,
    assert_each_extends_the_last,
    running,
    say,
    shell,
    tool_replies,
    unique_sleep,
    wait_until,
)
from tests.support.jobs import BUILD, WAITS_FOR_BUILD, in_background, told

pytestmark = pytest.mark.anyio


class Seen(list):
    def of(self, kind):
        return [event for event in self if isinstance(event, kind)]


@pytest.fixture
def seen():
    return Seen()


@pytest.fixture
async def session(agent, seen):
    async with agent.session(seen.append) as controller:
        yield controller


@pytest.fixture
def short_timeout(monkeypatch):
    monkeypatch.setattr("agent.tools.shell.shell.TIMEOUT_SECONDS", 0.1)


async def queued_turn(session, text="Build it"):
    session.send(UserMessage(text))
    await until(lambda: not session.busy)


async def job_ends(session, seen, workspace):
    (workspace / "go").touch()
    await until(lambda: seen.of(events.JobFinished) and not session.busy)


async def test_a_command_that_passes_the_default_timeout_becomes_a_job(
    agent, kind, model, workspace, short_timeout
):
    finish = call("shell", command="touch go", timeout=60)
    model.will(calling(shell(BUILD)), calling(finish, call("job", id=1, wait=60)), "Done")
    async with agent.session(sandbox=kind) as session:
        await say(session, "Build it")
    first, _, last = tool_replies(model.requests[-1])
    assert "still running after 0.1 s, so it goes on as job 1" in first and "long `wait`" in first
    assert last == "built\n[job 1 has ended with exit code 3]"
    assert "Job 1" not in told(model.requests[-1])  # It has just read that.


async def test_a_command_is_killed_at_a_timeout_that_the_model_set(session, model, seen):
    sleep = unique_sleep()
    model.will(calling(call("shell", command=sleep, timeout=0.1)), "Done")
    await say(session, "Go")
    assert "timed out after 0.1 s and was killed" in tool_replies(model.requests[-1])[0]
    assert not running(sleep) and not seen.of(events.JobFinished)


async def test_the_user_makes_a_job_of_the_running_command(session, model, seen, workspace):
    model.will(calling(call("shell", command=f"touch began; {BUILD}", timeout=600)), "Later", "Up")
    with pytest.raises(UsageError, match="No shell command is running"):
        send_to_background(session.agent)
    session.send(UserMessage("Build it"))
    await until((workspace / "began").exists)
    send_to_background(session.agent)
    await until(lambda: not session.busy)
    assert "the user sent it to the background" in tool_replies(model.requests[-1])[0]
    await job_ends(session, seen, workspace)
    assert [result.text for result in seen.of(events.Result)] == ["Later", "Up"]


async def test_the_user_s_own_command_becomes_a_job_that_wakes_nobody(agent, seen, workspace):
    async with agent.session(seen.append, approver=asyncio.Queue().put) as session:
        command = asyncio.create_task(session.run_command(f"touch began; {BUILD}"))
        await until((workspace / "began").exists)
        send_to_background(session.agent)
        assert (await command).text.endswith("so it goes on as job 1]")
        await job_ends(session, seen, workspace)
    assert not seen.of(events.TurnBegan)


async def test_a_job_that_ends_after_the_turn_wakes_the_model_that_waited(
    session, agent, model, seen, workspace
):
    model.will(*WAITS_FOR_BUILD, calling(call("job", id=1)), "It failed")
    await queued_turn(session)
    assert "you are woken when it ends" in tool_replies(model.requests[-1])[1]
    await job_ends(session, seen, workspace)
    assert [result.text for result in seen.of(events.Result)] == ["Waiting", "It failed"]
    assert told(model.requests[-1]).count("Job 1 ended with exit code 3") == 1
    assert "built" in tool_replies(model.requests[-1])[-1]
    assert_each_extends_the_last(model.requests)
    records = read_log(agent.log_path).records
    started, ended = (r for r in records if isinstance(r, JobStarted | JobEnded))
    assert (started.command, ended.ending, ended.exit_code) == (BUILD, "exited", 3)
    assert Seen(replay(records)).of(events.JobFinished) == seen.of(events.JobFinished)


async def test_a_job_that_nobody_waited_for_is_shown_and_costs_no_request(
    session, model, seen, workspace
):
    model.will(calling(in_background(BUILD)), "Started", "Hello")
    await queued_turn(session)
    await job_ends(session, seen, workspace)
    assert len(model.requests) == 2
    await queued_turn(session)
    assert "Job 1 ended with exit code 3" in told(model.requests[-1])


async def test_a_job_that_ends_during_another_task_wakes_the_model_before_the_next(
    session, model, seen, workspace
):
    other = shell("touch go; until [ -e on ]; do sleep 0.02; done")
    model.will(*WAITS_FOR_BUILD, calling(other), "Second", "Woken", "Third")
    for text in ("One", "Two", "Three"):
        session.send(UserMessage(text))
    await until(lambda: seen.of(events.JobFinished))
    (workspace / "on").touch()
    await until(lambda: not session.busy)
    prompts = [event.text[:5] for event in seen.of(events.Prompted)]
    assert prompts == ["One", "Two", "Job 1", "Three"]
    assert_each_extends_the_last(model.requests)


async def test_a_turn_that_hears_of_the_end_itself_is_not_woken(session, model, seen, workspace):
    goes_on = shell("touch go; until [ -e on ]; do sleep 0.02; done")
    model.will(WAITS_FOR_BUILD[0], calling(goes_on), "Done")
    session.send(UserMessage("Build it"))
    await until(lambda: seen.of(events.JobFinished))
    (workspace / "on").touch()
    await until(lambda: not session.busy)
    assert len(model.requests) == 3 and "Job 1 ended" in told(model.requests[-1])


async def test_a_job_that_the_user_stops_wakes_nobody(session, model, seen):
    model.will(*WAITS_FOR_BUILD, "Hello")
    await queued_turn(session)
    await stop_job(session.agent, 1)
    assert not session.busy and seen.of(events.JobFinished)[0].ending == "stopped"
    await queued_turn(session)
    assert "Job 1 was stopped by the user" in told(model.requests[-1])


async def test_an_interruption_ends_the_wait(session, model, seen, workspace):
    model.will(WAITS_FOR_BUILD[0], calling(shell(f"touch began; {unique_sleep()}")), "Hello")
    session.send(UserMessage("Build it"))
    await until((workspace / "began").exists)
    session.interrupt()
    await until(lambda: not session.busy)
    await queued_turn(session, "Something else")
    await job_ends(session, seen, workspace)
    assert len(model.requests) == 3


async def test_a_sandbox_that_breaks_wakes_the_model_that_waited(session, model, seen, workspace):
    model.will(calling(shell("echo $PPID > guest")), *WAITS_FOR_BUILD, "Woken")
    await queued_turn(session)
    psutil.Process(int((workspace / "guest").read_text())).terminate()
    await until(lambda: len(seen.of(events.Result)) == 2)
    assert "Job 1 is gone" in told(model.requests[-1])


async def test_waking_does_not_go_on_for_ever(session, model, seen, workspace, monkeypatch):
    monkeypatch.setattr("agent.core.jobs.tracker.MOST_WAKES", 1)
    again = calling(in_background(unique_sleep()), call("job", id=2, wait=0.01))
    model.will(*WAITS_FOR_BUILD, again, "Waiting again")
    await queued_turn(session)
    await job_ends(session, seen, workspace)
    assert "a long `wait` before you finish" in tool_replies(model.requests[-1])[-1]


async def test_undo_covers_what_a_promoted_command_writes_while_the_model_thinks(
    session, model, seen, workspace, short_timeout
):
    def think(request):
        (workspace / "go").touch()
        wait_until((workspace / "made").exists)
        model.will("Done")
        return calling(call("job", id=1, wait=60))

    model.will(calling(shell(f"({BUILD}); touch made")))
    model.improvise = think
    await say(session, "Build it")
    await session.undo(UndoRequest(undo=True))
    assert not (workspace / "made").exists()


async def test_undo_names_a_running_job_and_ends_the_wait_for_it(session, model, seen, workspace):
    model.will(*WAITS_FOR_BUILD)
    await queued_turn(session)
    await session.undo(UndoRequest(undo=True))
    assert any("Job 1 still runs" in notice.text for notice in seen.of(events.Notice))
    await job_ends(session, seen, workspace)
    assert len(model.requests) == 2


def test_run_names_the_jobs_that_it_ends_and_the_resumed_model_hears_once(cli, model):
    sleep = unique_sleep()
    model.will(calling(in_background(sleep)), "Started")
    ended = f"Job 1 was still running, and was ended with its sandbox: {sleep}"
    assert ended in cli.run("Serve it").stderr and not running(sleep)
    model.will(calling(in_background(sleep)), "Again", "Hello")
    (event,) = (e for e in cli.run("--continue", "--json").events if e["type"] == "job_ended")
    assert (event["job"], event["command"], event["ending"]) == (2, sleep, "closed")
    cli.run("--continue")
    assert told(model.requests[-1]).count(ended) == 1


def test_a_resumed_model_hears_of_jobs_that_died_with_a_killed_process(cli, model):
    sleep, last = unique_sleep(), unique_sleep()
    model.will(calling(in_background(sleep), shell(last)), "Hello")
    process = cli.start("run", *cli.endpoint, *UNSANDBOXED, "Serve it")
    wait_until(lambda: running(last))
    process.kill()
    process.wait()
    gone = f"Job 1 is gone, since its sandbox ended while it ran: {sleep}"
    assert gone in cli.run("--continue").stderr and gone in told(model.requests[-1])


async def test_a_key_in_a_job_s_command_stays_masked(agent, model, seen, workspace):
    key = "sk-live-4f9a8b7c6d5e4f3a2b1c0d9e"
    (workspace / ".env").write_text(f"API_KEY={key}\n")
    model.will(calling(in_background(f"{unique_sleep()} # {'x' * 160} {key}")), "Started")
    async with agent.session(seen.append) as session:
        await say(session, "Go")
    lines = [json.loads(line) for line in agent.log_path.read_text().splitlines()]
    commands = [line["command"] for line in lines if line["type"].startswith("job_")]
    assert len(commands) == 2 and key[:12] not in str([commands, seen.of(events.JobFinished)])


async def test_a_wake_that_finds_the_budget_spent_waits_until_it_is_raised(
    session, model, seen, workspace
):
    model.will(*WAITS_FOR_BUILD, "Woken")
    await queued_turn(session)
    await session.set_budgets({"budget": 0.0001})
    (workspace / "go").touch()
    await until(lambda: seen.of(events.Failure))
    assert session.queue.is_held and len(model.requests) == 2
    await session.set_budgets({"budget": 1})
    await until(lambda: not session.busy)
    assert len(seen.of(events.Failure)) == 1 and seen.of(events.Result)[-1].text == "Woken"


async def test_another_task_s_failure_does_not_end_the_wait(session, model, seen, workspace):
    model.will(*WAITS_FOR_BUILD, http_error(400, "invalid_request_error", "Odd"), "Woken")
    session.presence.set_away(True)
    await queued_turn(session)
    await queued_turn(session, "Something else")
    await job_ends(session, seen, workspace)
    assert [result.status for result in seen.of(events.Result)] == ["done", "error", "done"]


async def test_a_turn_that_fails_ends_its_own_wait(session, model, seen, workspace):
    model.will(WAITS_FOR_BUILD[0], http_error(400, "invalid_request_error", "Odd"))
    session.presence.set_away(True)
    await queued_turn(session)
    await job_ends(session, seen, workspace)
    assert [result.status for result in seen.of(events.Result)] == ["error"]


def test_control_characters_in_a_job_s_command_reach_no_terminal(cli, model):
    model.will(calling(in_background(f"{unique_sleep()} # \x1b]0;x\x07\x9b2J; pytest")), "Started")
    shown = cli.run("Serve it").stderr + cli("sessions", "report").stdout
    shown += cli("sessions", "show").stdout
    assert "Job 1 was still running" in shown and not {*"\x1b\x07\x9b"} & {*shown}
