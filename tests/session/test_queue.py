"""Where the queue meets budgets: no task is lost, and none begins by surprise."""

import pytest

from agent.storage.records import UserMessage
from rigs.daemon_client import until
from rigs.script import Reply, calling
from tests.harness import say, write_files
from tests.support.turns import UNTIL_GO

pytestmark = pytest.mark.anyio

COSTLY = Reply("Done", usage=(1000, 1000, 99_980))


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
