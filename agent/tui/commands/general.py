"""The commands that belong with no others."""

from agent.errors import UsageError
from agent.tui.commands.command import Command, Surface

_INIT = (
    "Study this project, then write AGENTS.md at its root, or improve the one that is there. It is "
    "for coding agents that are new here: the commands that build, test and lint it (try them), "
    "how it is laid out, and conventions that the code does not make obvious. Say only what you "
    "have checked, in under 60 lines."
)


async def _init(ui: Surface, argument: str) -> None:
    await ui.link.call("session.send", text=f"{_INIT} {argument}".strip())


async def _copy(ui: Surface, _: str) -> None:
    replies = [block for block in ui.state.transcript.blocks if block.kind == "text"]
    if not replies:
        raise UsageError("There is no reply to copy yet.")
    ui.copy_to_clipboard(replies[-1].text)
    ui.say("Copied the last reply.")


async def _quit(ui: Surface, _: str) -> None:
    await ui.action_quit()


COMMANDS = (
    Command("init", "have the agent write an AGENTS.md for this project", _init),
    Command("copy", "copy the last reply", _copy),
    Command("quit", "leave; a running turn and jobs go on", _quit, alias="exit"),
)
