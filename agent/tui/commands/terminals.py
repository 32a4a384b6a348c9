"""The /terminal command."""

from agent.errors import UsageError
from agent.tui.commands.command import Command, Surface
from agent.tui.commands.jobs import is_job_number
from agent.tui.widgets.choices import Choice
from agent.tui.widgets.content import one_line
from agent.tui.widgets.dialogs import Picker


async def _terminal(ui: Surface, job: str) -> None:
    """Opens that job's terminal, or the only one that runs, or the one that the user picks."""
    from agent.tui.widgets.terminal import TerminalDialog

    if job and not is_job_number(job):
        # It is not repeated, since it may be a password that was typed in the wrong place.
        raise UsageError("/terminal takes only a job's number. Type a password once it is open.")
    views = (await ui.link.call("session.terminals", job=int(job) if job else None))["terminals"]
    if not views:
        raise UsageError("That job has no terminal." if job else "Nothing runs on a terminal.")
    choices = [
        Choice(str(index), f"Job {view['job']}", one_line(view["command"]))
        for index, view in enumerate(views)
    ]
    if chosen := await ui.ask(Picker("Terminals", choices)) if views[1:] else "0":
        await ui.ask(TerminalDialog(ui.link, views[int(chosen)]))


COMMANDS = (
    Command(
        "terminal",
        "watch a program that the agent runs on a terminal, or type a password",
        _terminal,
    ),
)
