"""The /permissions command."""

from agent.tui.commands.command import Command, Surface
from agent.tui.widgets.choices import Choice
from agent.tui.widgets.dialogs import Picker

_SCOPES = {"session": "this session", "project": "this project", "settings": "your settings"}


async def _permissions(ui: Surface, _: str) -> None:
    listed = (await ui.link.call("session.permissions"))["permissions"]
    if not listed:
        ui.say("You have allowed nothing beyond the mode. An approval offers to make it last.")
        return
    choices = [
        Choice(str(number), _SCOPES[entry["scope"]], entry["description"])
        for number, entry in enumerate(listed)
    ]
    picker = Picker("Permissions", choices, "Choose one to revoke it.", searchable=True)
    if chosen := await ui.ask(picker):
        entry = listed[int(chosen)]
        note = (await ui.link.call("session.revoke", **entry))["note"]
        ui.say(f"Revoked for {_SCOPES[entry['scope']]}: {entry['description']}. {note or ''}")


COMMANDS = (Command("permissions", "what you have allowed; choose one to revoke it", _permissions),)
