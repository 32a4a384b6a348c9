"""A session whose user is away: questions, approvals, failed tasks and outages."""

import asyncio
import contextlib

import pytest
from msgspec.structs import replace

from agent.protocol import events
from agent.session.controller import FrontEnd, SessionController
from agent.session.options import SessionOptions
from agent.session.replay import replay
from agent.storage.log import read_log
from agent.storage.records import CallResult, Deferred, UserMessage
from rigs.daemon_client import until
from rigs.script import Reply, call, calling, http_error
from tests.harness import git, git_call, make_repository, say, shell, tool_replies, write_files
from tests.support.servers import serving
from tests.support.turns import UNTIL_GO, prompts

pytestmark = pytest.mark.anyio

ASK = call("ask", question="Which colour?", options=["red", "blue"])
REJECTED = http_error(400, "content_filter", "The request was considered high risk")


class Desk:
    """A front end. With no answers left, a question stays open."""

    def __init__(self):
        self.events, self.asked, self.answers = [], [], []

    async def ask(self, request):
        self.asked.append(request)
        return self.answers.pop(0) if self.answers else await asyncio.Future()

    def statuses(self):
        return [event.status for event in self.events if isinstance(event, events.Result)]


@pytest.fixture
def desk():
    return Desk()


@pytest.fixture
def opened(agent, desk):
    @contextlib.asynccontextmanager
    async def session(away=True, offers_setup=False, **flags):
        options = SessionOptions(agent.workspace, agent.flags | flags, offers_setup=offers_setup)
        front_end = FrontEnd(desk.events.append, desk.ask, asks_a_person=True)
        controller = SessionController(options, agent.home, front_end)
        controller.presence.set_away(away)
        async with controller:
            yield controller

    return session


def deferred(agent):
    records = read_log(agent.log_path).records
    return [(record.kind, record.subject) for record in records if isinstance(record, Deferred)]


async def work_through(session, *tasks):
    for task in tasks:
        session.send(UserMessage(task))
    await until(lambda: not session.busy)


async def test_a_question_is_left_to_the_model_and_is_not_stored_as_the_users_word(
    opened, agent, desk, model
):
    model.will(calling(ASK, call("ask", question="Delete it?")), "I assumed red.")
    async with opened() as session:
        await say(session, "Paint")
    told = "The user is away. Use your judgement, and say what you assumed."
    assert tool_replies(model.requests[-1]) == [told, told] and not desk.asked
    assert deferred(agent) == [("question", "Which colour?"), ("question", "Delete it?")]
    records = read_log(agent.log_path).records
    assert [r.answers for r in records if isinstance(r, CallResult)] == [(), ()]
    notices = [event.text for event in replay(records) if isinstance(event, events.Notice)]
    assert notices[0].endswith("since you were away: Which colour?")


async def test_an_approval_is_refused_only_for_now(opened, agent, desk, model, workspace):
    write_files(workspace, {"notes": "readable"})
    touch = shell("touch made")
    model.will(calling(touch, call("read", path="notes")), "Left", calling(touch), "Done")
    async with opened(mode="ask") as session:
        await say(session, "Make it")
        refused, read = tool_replies(model.requests[-1])
        assert refused.startswith("Refused for now") and "readable" in read
        assert not (workspace / "made").exists() and not desk.asked
        session.presence.set_away(False)
        desk.answers.append("once")
        await say(session, "Now")
    assert (workspace / "made").exists() and deferred(agent) == [("approval", "shell touch made")]


async def test_doors_pushes_and_a_subagents_calls_are_not_granted(
    opened, agent, desk, model, workspace, tmp_path, bwrap
):
    make_repository(workspace, {"a": "a"})
    git(tmp_path, "init", "--bare", "remote.git")
    git(workspace, "remote", "add", "origin", str(tmp_path / "remote.git"))
    outside = f"touch {tmp_path}/outside"
    model.will(
        calling(call("access", kind="command", target=outside, reason="Needed")),
        calling(call("access", kind="host", target="docs.invalid", reason="Too")),
        calling(git_call("push origin HEAD")),
        calling(call("task", prompt="Make b", write=True)),
        calling(shell("touch b")),
        "Could not",
        "Done",
    )
    async with opened(sandbox="bwrap", mode="ask", allow=["git", "task"]) as session:
        assert (await say(session, "Go")).text == "Done"
    command, door, push, subagents = (subject for _, subject in deferred(agent))
    assert command == f"run outside the sandbox: {outside}" and "docs.invalid" in door
    assert (push, subagents) == ("git push origin HEAD", "shell touch b")
    assert not (desk.asked or (tmp_path / "outside").exists() or (workspace / "b").exists())
    assert not git(tmp_path / "remote.git", "for-each-ref")


async def test_a_host_can_be_allowed_in_the_very_turn_that_it_was_refused(
    opened, agent, desk, model, workspace, tmp_path, bwrap
):
    with serving(tmp_path) as server:
        get = shell(f"curl -s --noproxy '' -o /dev/null -w %{{http_code}} {server.url}")
        model.will(calling(get), calling(UNTIL_GO), calling(get), "Done")
        async with opened(sandbox="bwrap") as session:
            session.send(UserMessage("Fetch"))
            await until(lambda: len(model.requests) == 2)
            assert not server.seen and deferred(agent) == [("approval", f"reach {server.host}")]
            desk.answers.append("once")
            session.presence.set_away(False)
            (workspace / "go").touch()
            await until(lambda: not session.busy)
        assert len(server.seen) == 1 and [request.kind for request in desk.asked] == ["host"]


async def test_a_set_up_is_not_run_and_is_offered_again(opened, agent, desk, model, bwrap):
    write_files(agent.workspace, {".devcontainer.json": '{"postCreateCommand": "touch ran"}'})
    model.will("Done")
    async with opened(sandbox="bwrap", offers_setup=True) as session:
        await say(session, "Go")
    ((kind, subject),) = deferred(agent)
    assert kind == "approval" and "touch ran" in subject and not desk.asked
    desk.answers.append("no")
    async with opened(away=False, sandbox="bwrap", offers_setup=True):
        assert [request.kind for request in desk.asked] == ["setup"]
    assert not (agent.workspace / "ran").exists()


async def test_a_plan_and_a_password_wait_for_the_user(opened, agent, model):
    login = "python3 -c 'import getpass; getpass.getpass()'"
    start = call("shell", command=login, terminal=True)
    model.will(calling(start), calling(call("job", id=1, wait=60)), "Stuck", "The plan")
    async with opened() as session:
        await say(session, "Log in")
        await session.reconfigure({"mode": "plan"})
        await say(session, "Plan")
        assert session.agent.settings.mode == "plan"
    subjects = [subject for _, subject in deferred(agent)]
    assert subjects == [f"a password for {login}", "carrying out the plan"]


async def test_leaving_settles_what_is_open_but_an_interruption_defers_nothing(
    opened, agent, desk, model
):
    model.will(calling(ASK), calling(ASK), "Assumed")
    async with opened(away=False) as session:
        session.send(UserMessage("First"))
        await until(lambda: desk.asked)
        session.interrupt()
        session.presence.set_away(True)
        await until(lambda: not session.busy)
        assert deferred(agent) == []
        session.presence.set_away(False)
        session.send(UserMessage("Second"))
        await until(lambda: len(desk.asked) == 2)
        session.presence.set_away(True)
        await until(lambda: not session.busy)
    assert desk.statuses() == ["interrupted", "done"]
    assert deferred(agent) == [("question", "Which colour?")]


async def test_the_queue_goes_on_after_a_limit_and_an_error(opened, desk, model):
    model.will(calling(shell("true")), REJECTED, "Third done")
    async with opened(max_steps=1) as session:
        await work_through(session, "First", "Second", "Third")
    assert desk.statuses() == ["limit", "error", "done"]
    assert b"stopped before its end: Reached the limit of 1 steps" in model.requests[1].raw


@pytest.mark.parametrize(
    "replies", [[http_error(401, "authentication_error", "Bad key")], [REJECTED, REJECTED]]
)
async def test_a_lasting_fault_does_not_use_up_the_queue(opened, desk, model, replies):
    model.will(*replies)
    async with opened() as session:
        await work_through(session, "First", "Second", "Third")
        assert desk.statuses() == ["error"] * len(replies)
        assert len(session.queue) == 3 - len(replies)


async def test_a_queue_held_before_a_forgotten_client_goes_on_after_the_wait(opened, desk, model):
    model.will(REJECTED, "Second done")
    async with opened(away=False) as session:
        session.presence.note_clients(True)
        await work_through(session, "First", "Second")
        assert desk.statuses() == ["error"] and len(session.queue) == 1
        session.agent.settings = replace(session.agent.settings, away_after=0.01)
        session.presence.note_key()
        await until(lambda: desk.statuses() == ["error", "done"])
        assert session.presence.is_away and prompts(model.requests[-1])[-1] == "Second"


@pytest.mark.parametrize("status", [429, 500, 503])
@pytest.mark.parametrize("away", [True, False])
async def test_an_outage_is_waited_out_only_for_an_absent_user(opened, model, status, away):
    model.will(*[http_error(status, "error", "Not now")] * 8, "Back again")
    async with opened(away, retry_delay=0.0001, retry_timeout=0.00001) as session:
        assert (await say(session, "Go")).status == ("done" if away else "error")


async def test_attempts_that_are_billed_are_not_repeated_all_night(opened, model):
    model.improvise = lambda _: Reply("", reasoning="")
    async with opened(retry_delay=0.0001) as session:
        assert (await say(session, "Go")).status == "error"
    assert len(model.requests) == 6


async def test_tasks_can_be_queued_after_leaving_and_a_later_key_ends_it(opened):
    async with opened() as session:
        presence = session.presence
        presence.note_clients(True)
        presence.note_key()
        presence.note_request()
        assert presence.is_away
        presence.note_clients(False)
        presence.note_clients(True)
        presence.note_request()
        assert presence.is_away
        presence.note_key()
        assert not (presence.is_away or presence.is_unattended)
