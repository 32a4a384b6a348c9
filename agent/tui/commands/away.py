"""The commands for leaving a session to itself, and for coming back."""

from agent.errors import UsageError
from agent.tui.commands.command import Command, Surface


async def _away(ui: Surface, argument: str) -> None:
    if argument:
        raise UsageError("/away takes nothing. Send tasks as messages, and end it with /back.")
    await ui.link.call("session.away")


async def _back(ui: Surface, _: str) -> None:
    await ui.link.call("session.away", away=False)


COMMANDS = (
    Command("away", "go on without me: guess at questions, refuse approvals for now", _away),
    Command("back", "ask me again", _back),
)
