"""All the commands and keys: running a command by its name, completion's list, and /help."""

from collections.abc import Mapping, Sequence

from textual.content import Content

from agent.errors import UsageError
from agent.text.command_names import full_command_name
from agent.tui.commands import (
    away,
    budget,
    diff,
    doors,
    general,
    goal,
    jobs,
    mcp,
    permissions,
    report,
    review,
    sessions,
    settings,
    side_question,
    status,
    terminals,
    undo,
    usage,
)
from agent.tui.commands.command import Command, Surface, choices_from
from agent.tui.widgets.choices import Choice
from agent.tui.widgets.content import MUTED, plain
from agent.tui.widgets.dialogs import Page

_GIVE_WAY = {
    *("goal", "review", "report", "btw", "status", "context", "mcp"),
    *("jobs", "tasks", "background", "bg", "title", "rename", "usage", "away", "back"),
    "budget",
}
"""A custom command of the same name takes their place. Many projects have their own /review.

/plan stays ours, or a project could make it run with the workspace open to changes.
"""
_KEYS = {
    "enter": "send; during a turn, queue",
    "ctrl-s": "steer: join the running turn at its next step",
    "ctrl-j": "break the line",
    "up, down": "take queued messages back; earlier messages",
    "esc": "interrupt; twice, rewind",
    "shift-tab": "plan mode on and off",
    "ctrl-o": "expand reasoning and output; or click one",
    "ctrl-b": "let the running command go on as a job; in tmux, twice or /bg",
    "ctrl-t": "watch the agent's terminal, or type a password there",
    "ctrl-g": "write in your editor",
    "ctrl-v": "paste an image; pasting its path works too",
    "page up, down": "scroll; drag to copy",
    "ctrl-c": "clear the draft, or interrupt; twice, leave",
    "@name": "pick a file",
    "!command": "run it in the sandbox; the model sees the output",
}


async def run_command(
    ui: Surface, name: str, argument: str = "", images: Sequence[bytes] = ()
) -> None:
    if name in BUILT_IN and not (name in ui.state.commands and name in _GIVE_WAY):
        await BUILT_IN[name].run(ui, argument)
    elif full_command_name(name, ui.state.commands):
        await ui.link.call("session.send", text=f"/{name} {argument}".strip(), images=images)
    else:
        raise UsageError(f"There is no /{name}. See /help, or begin with a space to send it.")


def with_custom(custom: Mapping[str, str]) -> list[Choice]:
    """Lists the built-in commands and the custom ones, which can take the names of only a few."""
    own = {f"/{command.name}": command.description for command in _COMMANDS}
    free = (name for name in custom if name not in BUILT_IN or name in _GIVE_WAY)
    return choices_from(own | {f"/{name}": custom[name] for name in free})


async def _help(ui: Surface, _: str) -> None:
    def table(rows: dict[str, str]) -> list[Content]:
        return [plain(f"{name:<14} ", "bold") + plain(text, MUTED) for name, text in rows.items()]

    commands = {choice.value: choice.detail for choice in with_custom(ui.state.commands)}
    body = Content("\n").join([*table(_KEYS), Content(), *table(commands)])
    await ui.ask(Page("Keys and commands", body))


_COMMANDS = (
    Command("help", "commands and keys", _help),
    *sessions.COMMANDS,
    *undo.COMMANDS,
    *diff.COMMANDS,
    *report.COMMANDS,
    *goal.COMMANDS,
    *away.COMMANDS,
    *review.COMMANDS,
    *side_question.COMMANDS,
    *settings.COMMANDS,
    *permissions.COMMANDS,
    *doors.COMMANDS,
    *mcp.COMMANDS,
    *terminals.COMMANDS,
    *jobs.COMMANDS,
    *status.COMMANDS,
    *usage.COMMANDS,
    *budget.COMMANDS,
    *general.COMMANDS,
)
BUILT_IN = {name: each for each in _COMMANDS for name in (each.name, each.alias) if name}
ARGUMENTS = {f"/{command.name}": command.arguments for command in _COMMANDS}
