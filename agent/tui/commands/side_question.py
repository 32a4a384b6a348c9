"""The command that asks a side question."""

import asyncio

from agent.errors import UsageError
from agent.tui.commands.command import Command, Surface


async def _btw(ui: Surface, question: str) -> None:
    from agent.tui.widgets.side_answer import SideAnswer

    if not question:
        raise UsageError("Give a question, such as: /btw why did you choose a lock?")

    async def ask() -> str:
        return str((await ui.link.call("session.btw", question=question))["text"])

    answer = asyncio.create_task(ask())
    if not await ui.ask(SideAnswer(question, answer)):
        # The dialog was closed early, and the answer is paid for all the same.
        ui.say(f"btw: {question}\n{await answer}")


COMMANDS = (Command("btw", "ask a side question, also during a turn", _btw),)
