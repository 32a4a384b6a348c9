"""The UI offers to build a profile when a tool first needs it."""

import pytest

from rigs.daemon_client import until
from rigs.script import call, calling
from tests.harness import tool_replies, write_files

pytestmark = pytest.mark.anyio

OPENING = calling(call("browser", action="open", url="page.html"))


@pytest.mark.extended
async def test_a_refusal_builds_nothing(ui, model, workspace, bare_image):
    write_files(workspace, {"page.html": "<h1>Nuts</h1>"})
    model.will(OPENING, "Left.")
    async with ui(sandbox="docker", image=bare_image) as user:
        await user.enter("Go")
        await user.sees("Build the browser profile: Chromium and Playwright")
        assert "always" not in user.screen
        await until(lambda: user.app.questions.current.is_choosing)
        await user.press("2")
        await user.press(*"later", "enter")
        await user.sees("Left.")
    assert tool_replies(model.requests[1]) == ["Denied by the user, who says: later"]


@pytest.mark.slow
async def test_the_call_goes_on_once_it_is_built(ui, model, workspace, image_to_rebuild):
    write_files(workspace, {"page.html": "<h1>Nuts</h1>"})
    model.will(OPENING, "Seen.")
    async with ui(sandbox="docker", image=image_to_rebuild) as user:
        await user.enter("Go")
        await user.sees("Yes, build it")
        await until(lambda: user.app.questions.current.is_choosing)
        await user.press("1")
        await until(lambda: len(model.requests) == 2, 100)
    assert 'heading "Nuts"' in tool_replies(model.requests[1])[0]
