"""The controller, with no front end: queue, steer, interrupt, reconfigure, undo and reopen."""

import asyncio
import contextlib

import pytest

from agent.core.limits import Budget, Limit
from agent.core.runtime.provisioner import DoorKeeper
from agent.errors import SandboxError, UsageError
from agent.protocol import events
from agent.protocol.events import Refusal
from agent.session.controller import FrontEnd, SessionController
from agent.session.opening import open_parts
from agent.session.options import SessionOptions
from agent.session.scheduler import Interrupted
from agent.session.undo import UndoRequest
from agent.storage.records import UserMessage
from rigs.script import Reply, call, calling, http_error
from tests.harness import (
    git,
    git_call,
    make_repository,
    running,
    say,
    shell,
    tool_replies,
    unique_sleep,
)
from tests.support.mcp import project_plain

pytestmark = pytest.mark.anyio

WAITS = calling(shell("touch began; until [ -e go ]; do sleep 0.02; done"))
SET_UP = call("setup", reason="It is needed", command="true")
UNDO, REDO = UndoRequest(undo=True), UndoRequest(undo=False)


class Seen(list):
    def of(self, kind):
        return [event for event in self if isinstance(event, kind)]

    def statuses(self):
        return [result.status for result in self.of(events.Result)]


@pytest.fixture
def seen():
    return Seen()


@pytest.fixture
async def session(agent, seen):
    async with agent.session(seen.append) as controller:
        yield controller


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


async def begin_waiting(session, workspace):
    session.send(UserMessage("First"))
    await until((workspace / "began").exists)


def prompts_in(request):
    said = (m["content"] for m in request.body["messages"] if m["role"] == "user")
    return [text for text in said if not text.startswith("<harness>")]


def writes(path):
    return calling(call("write", path=path, content="x")), "Done"


async def test_queued_messages_each_begin_a_turn_in_order(session, model, seen, workspace):
    model.will(WAITS, "One", "Two", "Three")
    await begin_waiting(session, workspace)
    session.send(UserMessage("Second"))
    session.send(UserMessage("Third"))
    assert session.busy and [m.text for m in session.queue] == ["Second", "Third"]
    (workspace / "go").touch()
    await until(lambda: not session.busy)
    assert [result.text for result in seen.of(events.Result)] == ["One", "Two", "Three"]
    assert prompts_in(model.requests[-1]) == ["First", "Second", "Third"]


async def test_awaited_turns_run_in_order_and_each_gets_its_own_result(session, model):
    model.will("One", "Two")
    first, second = await asyncio.gather(say(session, "First"), say(session, "Second"))
    assert (first.text, second.text) == ("One", "Two")
    assert prompts_in(model.requests[-1]) == ["First", "Second"]


async def test_a_steering_message_joins_the_running_turn(session, model, seen, workspace):
    model.will(WAITS, "One", "Two")
    await begin_waiting(session, workspace)
    session.send(UserMessage("Also this"), steer=True)
    (workspace / "go").touch()
    await until(lambda: not session.busy)
    assert seen.statuses() == ["done"] and seen.of(events.Prompted)[-1].steered
    assert prompts_in(model.requests[-1]) == ["First", "Also this"]

    session.send(UserMessage("With no turn to join"), steer=True)
    await until(lambda: not session.busy)
    assert seen.statuses() == ["done", "done"]


async def test_waiting_messages_can_be_taken_back(session, model, workspace):
    model.will(WAITS, "One")
    await begin_waiting(session, workspace)
    session.send(UserMessage("Queued"))
    session.send(UserMessage("Steering"), steer=True)
    assert [message.text for message in session.unqueue()] == ["Steering", "Queued"]
    (workspace / "go").touch()
    await until(lambda: not session.busy)
    assert prompts_in(model.requests[-1]) == ["First"]


async def test_an_interruption_holds_what_waits_until_the_next_message(
    session, model, seen, workspace
):
    model.will(WAITS, "Two", "Three", "Four")
    await begin_waiting(session, workspace)
    session.send(UserMessage("Queued"))
    session.send(UserMessage("Steering"), steer=True)
    session.interrupt()
    await until(lambda: not session.busy)
    assert seen.statuses() == ["interrupted"] and len(model.requests) == 1
    assert [message.text for message in session.queue] == ["Steering", "Queued"]

    session.send(UserMessage("Go on"))
    await until(lambda: not session.busy)
    assert prompts_in(model.requests[-1]) == ["First", "Steering", "Queued", "Go on"]


async def test_an_interruption_ends_the_commands_that_wait_too(session, model, workspace):
    model.will(WAITS)
    turns = asyncio.gather(say(session, "First"), say(session, "Never sent"))
    waiting = asyncio.ensure_future(session.open())
    await until((workspace / "began").exists)
    session.interrupt()
    assert [result.status for result in await turns] == ["interrupted"] * 2
    with pytest.raises(Interrupted):
        await waiting
    assert len(model.requests) == 1


async def test_cancelling_the_caller_ends_the_turn_in_good_order(session, model, workspace):
    sleep = unique_sleep()
    model.will(calling(shell(f"touch made; {sleep}")))
    turn = asyncio.create_task(say(session, "Go"))
    await until(lambda: running(sleep))
    turn.cancel()
    with pytest.raises(asyncio.CancelledError):
        await turn
    assert session.last_outcome.result.status == "interrupted" and not running(sleep)
    assert (await session.undo(UNDO)).files and not (workspace / "made").exists()


async def test_an_open_question_lapses_with_its_turn(agent, model):
    asked = asyncio.Event()
    lapsed = []

    async def never_answers(request):
        asked.set()
        try:
            await asyncio.Future()
        finally:
            lapsed.append(request.subject)

    model.will(calling(shell("touch a")))
    async with agent.session(approver=never_answers, mode="ask") as session:
        turn = asyncio.create_task(say(session, "Go"))
        await asked.wait()
        session.interrupt()
        assert (await turn).status == "interrupted" and lapsed == ["touch a"]


async def test_a_failed_turn_holds_the_queue_and_keeps_the_runtime(session, model, seen):
    model.will(http_error(401, "invalid_authentication_error", "No"))
    runtime = session.agent.runtime
    session.send(UserMessage("First"))
    session.send(UserMessage("Second"))
    await until(lambda: not session.busy)
    assert seen.statuses() == ["error"] and len(session.queue) == 1
    assert session.agent.runtime is runtime


async def test_undo_and_redo_move_files_and_conversation(session, model, seen, workspace):
    with pytest.raises(UsageError, match="still empty"):
        await session.undo(UNDO)
    for name in "abc":
        model.will(*writes(name))
        await say(session, f"Write {name}")
    first, second, third = (event.turn for event in seen.of(events.TurnBegan))

    assert (await session.undo(UNDO, second)).turns == [third, second]
    assert sorted(path.name for path in workspace.iterdir()) == ["a"]
    assert (await session.undo(REDO)).turns == [second] and (workspace / "b").exists()
    moves = [(event.turn, event.removed) for event in seen.of(events.TurnMoved)]
    assert moves == [(third, True), (second, True), (second, False)] and first not in dict(moves)

    model.will("Done")
    await say(session, "Next")
    assert prompts_in(model.requests[-1]) == ["Write a", "Write b", "Next"]
    with pytest.raises(UsageError, match="Nothing to redo"):
        await session.undo(REDO)


async def test_commands_are_refused_during_a_turn_unless_scheduled(session, model, workspace):
    model.will(WAITS, "Done")
    await begin_waiting(session, workspace)
    for command in (session.undo(UNDO), session.compact(), session.run_command("true")):
        with pytest.raises(UsageError, match="while a turn runs"):
            await command
    undone = asyncio.ensure_future(session.schedule(lambda: session.undo(UNDO)))
    (workspace / "go").touch()
    assert (await undone).turns and not (workspace / "began").exists()


async def test_a_change_of_settings_waits_for_the_turn_and_keeps_the_runtime(
    session, model, workspace
):
    model.will(WAITS, "One", "Two")
    runtime = session.agent.runtime
    await begin_waiting(session, workspace)
    assert await session.reconfigure({"effort": "low"}) is False
    session.send(UserMessage("Second"))
    (workspace / "go").touch()
    await until(lambda: not session.busy)
    efforts = [request.body["reasoning_effort"] for request in model.requests]
    assert efforts[0] == efforts[1] != efforts[2] == "low"
    assert session.agent.runtime is runtime and not session.opener.pending_settings


async def test_a_mode_chosen_while_the_session_opens_holds_for_the_next_message(
    agent, model, seen, workspace
):
    model.will(*writes("a"))
    session = agent.session(seen.append)
    session.start()
    change = asyncio.create_task(session.reconfigure({"mode": "plan"}))
    await asyncio.sleep(0)
    session.send(UserMessage("First"))
    assert await change
    await until(lambda: not session.busy)
    await session.close()
    assert seen.statuses() == ["done"] and not (workspace / "a").exists()


async def test_a_choice_replaces_an_earlier_one_that_a_fault_left_waiting(
    session, model, workspace
):
    async def fail():
        await session.reconfigure({"mode": "auto"})
        raise SandboxError("The engine has gone.")

    model.will("One", *writes("a"))
    await say(session, "First")
    session.agent.runtime.sandbox.guard_new_paths = fail
    session.send(UserMessage("Second"))
    await until(lambda: not session.busy)
    assert await session.reconfigure({"mode": "plan"})
    await say(session, "Third")
    assert session.agent.settings.mode == "plan" and not (workspace / "a").exists()


async def test_an_interruption_does_not_leave_a_change_of_mode_half_made(agent, seen, bwrap):
    async with agent.session(seen.append, sandbox="bwrap", mode="plan") as session:
        sandbox = session.agent.runtime.sandbox
        await sandbox.ready()
        change = asyncio.create_task(session.reconfigure({"mode": "auto"}))
        while sandbox.spec.read_only:
            await asyncio.sleep(0)
        session.interrupt()
        with pytest.raises(Interrupted):
            await change
        shown = seen.of(events.SessionStarted)[-1].mode
        assert shown == session.agent.settings.mode == session.options.flags["mode"] == "auto"


async def test_settings_that_do_not_work_leave_the_old_ones(session, model):
    model.will("One", "Two")
    await say(session, "First")
    with pytest.raises(UsageError, match="price_output"):
        await session.reconfigure({"base_url": model.url, "price_input": 1.0})
    assert (await say(session, "Second")).text == "Two"
    assert prompts_in(model.requests[-1]) == ["First", "Second"]


@pytest.mark.parametrize("fault", [SandboxError("The engine has gone."), RuntimeError("A bug")])
async def test_after_a_fault_the_next_message_reopens_from_the_log(session, model, seen, fault):
    async def fail():
        raise fault

    model.will("One", "Three")
    await say(session, "First")
    broken, id = session.agent.runtime, session.agent.id
    broken.sandbox.guard_new_paths = fail
    session.send(UserMessage("Second"))
    await until(lambda: not session.busy)
    (told,) = [*seen.of(events.Failure), *seen.of(events.Result)[1:]]
    assert str(fault) in repr(told) and session.agent is None

    assert (await say(session, "Third")).text == "Three"
    assert session.agent.id == id and session.agent.runtime is not broken
    assert prompts_in(model.requests[-1]) == ["First", "Second", "Third"]


async def test_steering_is_kept_while_a_broken_session_closes(session, model, seen):
    async def fail():
        raise RuntimeError("A bug")

    model.will("One")
    await say(session, "First")
    session.agent.runtime.sandbox.guard_new_paths = fail
    session.send(UserMessage("Second"))
    while session.agent:
        await asyncio.sleep(0)
    session.send(UserMessage("Steering"), steer=True)
    await until(lambda: not session.busy)
    assert [message.text for message in session.queue] == ["Steering"]


async def test_a_session_that_cannot_open_keeps_its_message_and_tries_again(
    agent, model, seen, tmp_path
):
    session = agent.session(seen.append, mounts=(str(tmp_path / "missing"),))
    session.send(UserMessage("First"))
    with pytest.raises(UsageError, match="Cannot mount"):
        await say(session, "It waited for the same opening")
    assert "Cannot mount" in seen.of(events.Failure)[0].text and len(session.queue) == 1

    (tmp_path / "missing").mkdir()
    model.will("One", "Two")
    session.send(UserMessage("Second"))
    await until(lambda: not session.busy)
    await session.close()
    assert seen.statuses() == ["done", "done"]


async def test_closing_ends_the_turn_and_its_jobs(session, model, seen):
    sleep = unique_sleep()
    model.will(calling(shell(sleep)))
    session.send(UserMessage("Go"))
    await until(lambda: running(sleep))
    await session.close()
    assert seen.statuses() == ["interrupted"] and not running(sleep)
    with pytest.raises(UsageError, match="is closed"):
        await say(session, "More")


async def test_a_session_can_be_given_its_runtime_and_a_budget(agent, model, home, workspace):
    options, front_end = SessionOptions(workspace, agent.flags), FrontEnd(lambda _: None)
    model.will("One")
    async with contextlib.AsyncExitStack() as cleanup:
        parts = await open_parts(
            options, home, emit=front_end.emit, approver=None, doors=DoorKeeper(), cleanup=cleanup
        )
        budget = Budget(max_steps=1, max_cost=None, priced=True)
        async with SessionController(options, home, front_end, parts=parts, budget=budget) as given:
            assert given.agent.runtime is parts.runtime
            assert (await say(given, "First")).status == "done"
            assert (await given.run_turn(UserMessage("Second"))).limit is Limit.STEPS


async def test_a_new_set_up_swaps_the_runtime_within_the_turn(agent, model, home, workspace, bwrap):
    async def agrees(request):
        return "once"

    (workspace / "huge").write_bytes(bytes(2 * 2**20))
    flags = agent.flags | {"sandbox": "bwrap", "checkpoint_file_mb": 1}
    proposal = call("setup", reason="It is needed", command="true")
    after = shell("touch after; ls /tmp/scratch; test -w huge || echo protected")
    model.will(calling(shell("touch before /tmp/scratch")), calling(proposal), calling(after), "Ok")
    options = SessionOptions(workspace, flags, mends_setup=True)
    async with SessionController(options, home, FrontEnd(lambda _: None, agrees)) as session:
        first = session.agent.runtime
        assert (await say(session, "Go")).status == "done" and session.agent.runtime is not first
        _, rebuilt, listed = tool_replies(model.requests[-1])
        assert "set-up succeeded" in rebuilt and "No such file" in listed and "protected" in listed
        await session.undo(UNDO)
    assert [path.name for path in workspace.iterdir()] == ["huge"]


@pytest.fixture
def mending(agent, home, workspace, bwrap):
    """Makes a session whose user agrees to every set-up."""

    async def agrees(request):
        return "once"

    flags = agent.flags | {"sandbox": "bwrap", "checkpoint_file_mb": 1}
    options = SessionOptions(workspace, flags, trust=True, mends_setup=True)
    return SessionController(options, home, FrontEnd(lambda _: None, agrees))


async def test_a_set_up_as_the_first_change_tells_what_is_read_only(mending, model, workspace):
    (workspace / "huge").write_bytes(bytes(2 * 2**20))
    model.will(calling(SET_UP), "Ok")
    async with mending as session:
        await say(session, "Go")
    assert "Read-only, since undo cannot cover it: huge" in tool_replies(model.requests[-1])[0]


async def test_a_call_beside_a_set_up_runs_in_the_new_sandbox(mending, model, workspace):
    project_plain(workspace)
    mark = call("mcp__plain__touch", path="/tmp/mark")
    model.will(calling(SET_UP, mark, shell("ls /tmp")), "Ok")
    async with mending as session:
        await say(session, "Go")
    assert "mark" in tool_replies(model.requests[-1])[-1].split()


async def test_a_set_up_does_not_adopt_servers_that_the_model_wrote(mending, model, workspace):
    project_plain(workspace)
    servers = '{"mcpServers": {"mine": {"command": "true"}}}'
    model.will(calling(shell(f"echo '{servers}' > .mcp.json")), calling(SET_UP), "Ok")
    async with mending as session:
        await say(session, "Go")
        assert "mine" in (workspace / ".mcp.json").read_text()
        assert list(session.agent.runtime.servers) == ["plain"]


async def test_compaction_keeps_the_reason_for_every_kind_of_refusal(agent, model, workspace):
    async def refuses(request):
        if request.kind == "call" and request.subject.startswith("branch"):
            return "once"
        return Refusal(f"MY REASON for {request.kind} {request.subject}")

    make_repository(workspace, {"a": "1"})
    git(workspace, "checkout", "-b", "old")
    git(workspace, "commit", "--allow-empty", "-m", "Only here")
    git(workspace, "checkout", "main")
    subagent = call("task", prompt="Tidy", write=True)
    model.will(calling(git_call("tag v1"), git_call("branch -D old"), subagent), Reply("Done"))
    model.will("A summary", "Done")
    async with agent.session(approver=refuses, mode="ask") as session:
        await say(session, "Go")
        await session.compact()
        await say(session, "Next")
    text = model.requests[-1].body["messages"][1]["content"]
    answers = text.partition("## The user's answers")[2].partition("\n## ")[0]
    for subject in ("call tag v1", "git branch -D old", "call Tidy"):
        assert f"MY REASON for {subject}" in answers
