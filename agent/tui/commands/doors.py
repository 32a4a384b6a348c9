"""The slash commands for the sandbox's doors: /ports, /publish, /connect and /add-dir."""

from agent.errors import UsageError
from agent.tui.commands.command import Command, Surface
from agent.tui.commands.settings import describe_loss
from agent.tui.widgets.choices import Choice
from agent.tui.widgets.dialogs import Picker

_VERBS = {"port": "Publish", "service": "Connect"}
_USAGE = {
    "port": "/publish PORT[:HOST_PORT] puts a port of the sandbox on your machine.",
    "service": "/connect [HOST:]PORT lets the sandbox reach a TCP service.",
}


async def open_door(ui: Surface, kind: str, target: str) -> None:
    door = await ui.link.call("session.open_door", kind=kind, target=target)
    ui.say(f"Open: {door['description']}")


async def choose_port(ui: Surface, *kinds: str) -> None:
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


async def _ports(ui: Surface, _: str) -> None:
    await choose_port(ui, "port", "service")


async def _publish(ui: Surface, argument: str) -> None:
    await _open_port(ui, "port", argument)


async def _connect(ui: Surface, argument: str) -> None:
    await _open_port(ui, "service", argument)


async def _add_dir(ui: Surface, argument: str) -> None:
    if not argument:
        raise UsageError("Name the folder, as in /add-dir ../library.")
    quote = await ui.link.call("session.jobs")
    choices = [Choice("yes", "Add it"), Choice("", "Leave it out")]
    if not quote["jobs"] or await ui.ask(Picker("Add the folder?", choices, describe_loss(quote))):
        await open_door(ui, "folder", argument)


async def _open_port(ui: Surface, kind: str, target: str) -> None:
    if target:
        await open_door(ui, kind, target)
    else:
        await choose_port(ui, kind)


COMMANDS = (
    Command("ports", "the open ports and services, and those that you may want", _ports),
    Command("publish", "put a port of the sandbox on your machine: PORT[:HOST_PORT]", _publish),
    Command("connect", "let the sandbox reach a TCP service: [HOST:]PORT", _connect),
    Command("add-dir", "let the agent work in another folder too", _add_dir),
)
