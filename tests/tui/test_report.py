"""The report in the UI: on coming back, and as /report."""

import asyncio

import pytest

from agent.storage.log import SessionLog
from agent.storage.paths import is_locked
from agent.storage.records import AssistantMessage, TurnStarted, UserMessage
from rigs.daemon_client import until
from rigs.script import calling
from tests.harness import shell

pytestmark = pytest.mark.anyio


def reports(user):
    return [block.text for block in user.app.state.transcript.blocks if block.kind == "report"]


async def test_work_that_the_user_has_not_seen_is_reported_once(ui, model, workspace, agent):
    waiting = "until test -e ../go; do sleep 0.05; done; echo > made.txt"
    model.will(calling(shell(waiting)), "Made it", "Hello")
    async with ui() as user:
        await user.enter("Make [bold]it")
        await user.sees("until test")
        await user.enter("/report")
        await user.sees("○ 1 Make [bold]it")
        session = user.app.link.session
    (workspace / "../go").touch()
    await until(lambda: not is_locked(agent.log_path))
    async with ui(resume=session) as user:
        await user.sees("1 added: made.txt")
        assert len(reports(user)) == 1 and "✓ 1 Make" in user.screen
        await user.turn("Hi", "Hello")
        await user.app.action_quit()
    async with ui(resume=session) as user:
        await user.sees("Hello")
        await user.enter("/report full")
        await user.sees("✓ 2 Hi")
        assert len(reports(user)) == 1


async def test_a_turn_that_was_cut_short_is_not_shown_as_running(ui, model, agent):
    model.will("Done")
    session = (await asyncio.to_thread(agent.run)).result.session
    log = SessionLog.open(agent.log_path)
    for record in (TurnStarted("cut", "", {}), UserMessage("Second"), AssistantMessage(2, "So")):
        log.append(record)
    log.close()
    async with ui(resume=session) as user:
        await user.sees("✗ 2 Second")
        assert "crashed" in reports(user)[0]
