"""The commands that start, switch, copy and save sessions."""

from collections.abc import Sequence

from agent.errors import UsageError
from agent.protocol.wire import Json
from agent.text.wording import age
from agent.tui.commands.command import Command, Surface
from agent.tui.commands.jobs import jobs_on_leaving
from agent.tui.commands.report import report_on_return
from agent.tui.widgets.choices import Choice
from agent.tui.widgets.dialogs import Picker


async def _new(ui: Surface, _: str) -> None:
    await _switch(ui, None, same_settings=True)


async def _sessions(ui: Surface, _: str) -> None:
    stored = (await ui.link.call("sessions.list", workspace=ui.workspace))["sessions"]
    if not stored:
        raise UsageError("This folder has no sessions yet.")
    if chosen := await ui.ask(session_list(stored, ui.link.session)):
        await _switch(ui, chosen, same_settings=False)
        await report_on_return(ui)


def session_list(stored: Sequence[Json], current: str | None) -> Picker:
    choices = []
    for entry in stored:
        state = "this one" if entry["session"] == current else entry["state"]
        label = age(entry["updated"])
        if state != "stored":
            label += f", {state}"
        choices.append(Choice(entry["session"], label, entry["title"]))
    return Picker("Sessions", choices, searchable=True)


async def _fork(ui: Surface, _: str) -> None:
    origin = ui.link.session
    await _switch(ui, (await ui.link.call("session.fork"))["session"], same_settings=True)
    ui.say(f"This is a copy of {origin}. Both work on the same files.")


async def _export(ui: Surface, argument: str) -> None:
    saved = await ui.link.call("session.export", path=argument or None)
    ui.say(f"Wrote {saved['path']}.")


async def _switch(ui: Surface, session: str | None, same_settings: bool) -> None:
    left, busy = ui.link.session, ui.state.activity.busy
    jobs = jobs_on_leaving(ui.state.status)
    ui.link.mark_seen()
    await ui.link.switch(session, same_settings)
    if jobs and left != session:
        ui.say(f"In the session that you left, {jobs}")
    if busy and left != session:
        ui.say("The session that you left is still working. /sessions returns to it.")


COMMANDS = (
    Command("new", "start a new session; this one goes on if it has work", _new, alias="clear"),
    Command("sessions", "switch to another session of this folder", _sessions, alias="resume"),
    Command("fork", "go on in a copy of this conversation", _fork),
    Command("export", "save as FILE.md or FILE.html", _export),
)
