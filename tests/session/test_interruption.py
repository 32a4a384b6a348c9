"""Whatever an interrupted command changes belongs to its turn, in a sandbox that stays open."""

import asyncio
import os
import signal

import pytest

from agent import api
from agent.sandbox import sandbox
from agent.session.undo import UndoHistory, UndoRequest
from rigs.script import call, calling
from tests.harness import running, shell, tool_replies, unique_sleep, write_files

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def own_settings(home, model):
    write_files(home.config, {"config.toml": f'base_url = "{model.url}"\nmode = "auto"\n'})


async def turn_that_reaches(sleep, session):
    turn = asyncio.create_task(session.send("Go"))
    while not running(sleep):
        await asyncio.sleep(0.02)
    return turn


@pytest.mark.parametrize(
    "on_stopping",
    [
        pytest.param("touch late; sleep 0.3; touch later; exit", id="tidies up"),
        pytest.param("touch late; while :; do date +%N > later; done", id="refuses to stop"),
    ],
)
async def test_undo_covers_what_a_command_writes_as_it_stops(
    on_stopping, kind, model, workspace, home
):
    sleep = unique_sleep()
    model.will(calling(shell(f"trap '{on_stopping}' TERM; touch early; {sleep} & wait")))
    async with api.open_session(workspace, sandbox=kind) as session:
        turn = await turn_that_reaches(sleep, session)
        session.interrupt()
        assert (await turn).status == "interrupted"
        await asyncio.sleep(0.5)  # Time for a command that wrongly lives on to show it.
    assert "early" in os.listdir(workspace)
    UndoHistory(home, workspace).move(UndoRequest(undo=True))
    assert os.listdir(workspace) == []


async def test_background_jobs_outlive_an_interruption(model, workspace):
    server, sleep = unique_sleep(), unique_sleep()
    model.will(calling(call("shell", command=server, background=True), shell(sleep)))
    async with api.open_session(workspace, sandbox="none") as session:
        turn = await turn_that_reaches(sleep, session)
        session.interrupt()
        await turn
        assert running(server) and not running(sleep)


async def test_a_sandbox_that_cannot_stop_the_command_is_replaced(model, workspace, monkeypatch):
    sleep = unique_sleep()
    model.will(calling(shell(f"{sleep}; true")), calling(shell("echo again")), "Done")
    async with api.open_session(workspace, sandbox="none") as session:
        turn = await turn_that_reaches(sleep, session)
        running(sleep)[0].parent().parent().send_signal(signal.SIGSTOP)  # The guest.
        with monkeypatch.context() as impatient:
            impatient.setattr(sandbox, "PATIENCE_SECONDS", 0.5)
            session.interrupt()
            assert (await turn).status == "interrupted"
        assert not running(sleep)
        assert (await session.send("Go on")).status == "done"
    assert tool_replies(model.requests[-1])[-1] == "again"
