"""The /diff command."""

from agent.tui.commands.command import Command, Surface
from agent.tui.widgets.content import coloured_diff, plain
from agent.tui.widgets.dialogs import Page

_MAX_DIFF_LINES = 3000


async def _diff(ui: Surface, _: str) -> None:
    diff = await ui.link.call("session.diff")
    lines = diff["patch"].rstrip("\n").split("\n")
    body = coloured_diff("\n".join(line[:2000] for line in lines[:_MAX_DIFF_LINES]))
    if len(lines) > _MAX_DIFF_LINES or diff["cut"]:
        body += plain("\n… `kimi-agent diff` shows the rest.")
    if diff["patch"]:
        await ui.ask(Page(f"Changes for: {diff['prompt']}", body))
    else:
        ui.say("The last turn changed no file that undo covers.")


COMMANDS = (Command("diff", "what the last turn changed", _diff),)
