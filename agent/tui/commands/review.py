"""The command that has the changes reviewed."""

import re

from agent.errors import UsageError
from agent.tui.commands.command import Command, Surface

_BASE = re.compile(r"--base(?:=|\s+)(\S+)\s*(.*)", re.DOTALL)


async def _review(ui: Surface, argument: str) -> None:
    base, focus = found.groups() if (found := _BASE.fullmatch(argument)) else (None, argument)
    if focus.startswith("--"):
        raise UsageError("Give a branch, what to look for, or both: /review --base main locking")
    await ui.link.call("session.review", base=base, focus=focus)


COMMANDS = (Command("review", "find faults in what is uncommitted, or since a branch", _review),)
