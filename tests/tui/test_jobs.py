"""Making a job of a command, seeing it end, and leaving while it runs."""

import pytest

from rigs.daemon_client import until
from rigs.script import calling
from tests.harness import running, shell, unique_sleep
from tests.support.jobs import BUILD, in_background

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("way", ["ctrl+b", "/bg"])
async def test_one_key_makes_a_job_and_its_end_is_shown(ui, model, workspace, way):
    model.will(calling(shell(f"touch began; {BUILD}")), "I will wait", "It failed")
    async with ui() as user:
        await user.enter("Build")
        await until((workspace / "began").exists)
        await (user.enter(way) if way.startswith("/") else user.press(way))
        await user.sees("I will wait")
        await user.sees("● 1 job")
        (workspace / "go").touch()
        await user.sees("Job 1 ended with exit code 3")
        await user.sees("It failed")
        await user.sees("● 1 job", present=False)


async def test_leaving_says_that_a_job_goes_on_and_for_how_long(ui, model):
    sleep = unique_sleep()
    model.will(calling(in_background(sleep)), "It is up")
    async with ui() as user:
        await user.turn("Serve", "It is up")
        await user.app.action_quit()
    assert "1 job will run on for up to 8 h" in user.app.return_value
    assert sleep in user.app.return_value
    async with ui(resume=user.app.link.session) as user:
        await user.sees("● 1 job")
        assert running(sleep)
        await user.enter("/new")
        await user.sees("In the session that you left, 1 job will run on")
