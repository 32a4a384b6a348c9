"""Where the queue meets budgets and jobs: no task is lost, and none begins by surprise."""

import pytest

from agent.protocol.events import Failure
from agent.storage.records import UserMessage
from rigs.daemon_client import until
from rigs.script import Reply, calling
from tests.harness import say, write_files
from tests.support.jobs import WAITS_FOR_BUILD
from tests.support.turns import UNTIL_GO

pytestmark = pytest.mark.anyio

COSTLY = Reply("Done", usage=(1000, 1000, 99_980))


async def test_a_wake_that_the_budget_refuses_is_told_once_and_kept(agent, model, workspace):
    model.will(WAITS_FOR_BUILD[0], COSTLY, "Built")
    failures = []

    def emit(event):
        if isinstance(event, Failure):
            failures.append(event)

    async with agent.session(emit, budget=1) as session:
        session.send(UserMessage("Build it"))
        await until(lambda: not session.busy)
        (workspace / "go").touch()
        await until(lambda: len(failures) > 1 or (failures and not session.busy))
        assert [failure.kind for failure in failures] == ["budget"]
        await session.set_budgets({"budget": 20})
        await until(lambda: not session.busy)
        assert session.last_outcome.result.text == "Built"


async def test_a_new_budget_does_not_start_a_queue_that_the_user_interrupted(agent, model):
    model.will(calling(UNTIL_GO))
    async with agent.session(budget=5) as session:
        session.send(UserMessage("One"))
        session.send(UserMessage("Two"))
        await until(lambda: model.requests)
        session.interrupt()
        await until(lambda: not session.busy)
        await session.set_budgets({"budget": 6})
        await until(lambda: not session.busy)
        assert [message.text for message in session.queue] == ["Two"]


async def test_a_task_stays_queued_if_the_day_is_spent_as_it_begins(agent, model, home):
    write_files(home.config, {"config.toml": "daily_budget = 1"})
    model.will(COSTLY)
    async with agent.session() as session, agent.session() as other:

        async def spend_the_day(*_):
            await say(other, "Spend")

        session.news.before_turn = spend_the_day
        session.send(UserMessage("One"))
        await until(lambda: not session.busy)
        assert [message.text for message in session.queue] == ["One"]
