"""/away and /back in an editor."""

import asyncio

import pytest

from rigs.daemon_client import until
from rigs.script import calling
from tests.harness import shell, tool_replies

pytestmark = pytest.mark.anyio


async def test_away_settles_an_open_request_and_back_asks_again(start, model, workspace):
    model.will(calling(shell("touch made")), "Left", calling(shell("touch made")), "Done")
    editor = await start("--mode", "ask")
    session = await editor.new()
    turn = asyncio.create_task(editor.say(session, "Make it"))
    await until(lambda: editor.asked)
    await editor.say(session, "/away")
    assert (await turn).stop_reason == "end_turn" and not (workspace / "made").exists()
    assert tool_replies(model.requests[-1])[0].startswith("Refused for now")
    await editor.say(session, "/back")
    assert "You are back" in editor.said()
    editor.answers.append("once")
    await editor.say(session, "Now")
    assert (workspace / "made").exists()
