"""The budget on the screen, and /budget."""

import pytest

from agent.protocol.client import stop_daemon
from rigs.script import Reply, calling
from tests.support.turns import UNTIL_GO

pytestmark = pytest.mark.anyio

A_DOLLAR = (1000, 1000, 99_980)


async def test_raising_it_lets_the_held_queue_go_on(ui, model, workspace):
    model.will(calling(UNTIL_GO, usage=A_DOLLAR), "Second is done")
    async with ui(budget=1) as user:
        await user.sees("$0.00/$1")
        await user.enter("First")
        await user.sees("$1.00/$1")
        await user.enter("Second")
        await user.sees("queued: Second")
        (workspace / "go").touch()
        await user.sees("Not started, and still queued: 1 task.")
        await user.enter("/budget lots")
        await user.sees("takes a number of dollars")
        await user.enter("/budget $9")
        await user.sees("Second is done")
        await user.sees("$1.00/$9")
        await user.enter("/budget 200000 tokens")
        await user.sees("102k/200k tokens")


@pytest.mark.extended
async def test_a_changed_budget_and_the_spending_outlast_the_daemon(ui, model, home):
    model.will(Reply("Costly", usage=A_DOLLAR))
    async with ui(budget=9) as user:
        await user.turn("First", "Costly")
        await user.enter("/budget 1")
        await user.sees("$1.00/$1")
        await stop_daemon(home)
        await user.sees("The daemon was stopped")
        await user.enter("Second")
        await user.sees("Not started, and still queued: 1 task.")
    assert len(model.requests) == 1


@pytest.mark.extended
async def test_a_window_that_joins_a_running_session_can_change_its_budget(ui, model):
    model.will(calling(UNTIL_GO, usage=A_DOLLAR))
    async with ui(budget=9) as first:
        await first.enter("First")
        await first.sees("$1.00/$9")
        session = first.app.link.session
    async with ui(resume=session, budget=5) as second:
        await second.sees("$1.00/$5")
