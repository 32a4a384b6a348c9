"""The slash commands for the sandbox's doors: /ports, /publish, /connect and /add-dir."""

from typing import TYPE_CHECKING

from agent.errors import UsageError
from agent.tui.widgets.choices import Choice
from agent.tui.widgets.dialogs import Picker

if TYPE_CHECKING:
    from agent.tui.commands import Surface

_VERBS = {"port": "Publish", "service": "Connect"}
_USAGE = {
    "port": "/publish PORT[:HOST_PORT] puts a port of the sandbox on your machine.",
    "service": "/connect [HOST:]PORT lets the sandbox reach a TCP service.",
}


async def open_door(ui: "Surface", kind: str, target: str) -> None:
    door = await ui.link.call("session.open_door", kind=kind, target=target)
    ui.say(f"Open: {door['description']}")


async def choose_port(ui: "Surface", *kinds: str) -> None:
    """Lists ports and services. Choosing one that is open closes it, and any other is opened."""
    listed = (await ui.link.call("session.ports"))["doors"]
    doors = [door for door in listed if door["kind"] in kinds]
    usage = "\n".join(_USAGE[kind] for kind in kinds)
    if not doors:
        raise UsageError(f"Nothing is open, and there is nothing to offer.\n{usage}")
    choices = []
    for number, door in enumerate(doors):
        verb = "Close" if door["is_open"] else _VERBS[door["kind"]]
        choices.append(Choice(str(number), f"{verb} {door['target']}", door["description"]))
    if not (chosen := await ui.ask(Picker("Ports and services", choices, usage))):
        return
    door = doors[int(chosen)]
    if door["is_open"]:
        await ui.link.call("session.close_door", kind=door["kind"], target=door["target"])
        ui.say(f"Closed {door['kind']} {door['target']}.")
    else:
        await open_door(ui, door["kind"], door["target"])
