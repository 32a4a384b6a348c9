"""Opens and closes the sandbox's doors in a running session: hosts, ports, services, folders."""

import asyncio
import contextlib
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from agent.config.hosts import PACKAGES, Host
from agent.config.ports import Forward, PublishedPort, TcpService
from agent.config.settings import check_value
from agent.config.trust import forget_approved
from agent.core.runtime.added_folders import check_added_folder, refuse_stricter_mode
from agent.errors import UsageError
from agent.text.escaping import well_formed
from agent.workspace.detection.compose import compose_ports

if TYPE_CHECKING:
    from agent.core.agent import Agent

DoorKind = Literal["host", "port", "service", "folder"]
SETTINGS = {"host": "allow_hosts", "port": "publish", "service": "connect", "folder": "add_dir"}
OPTIONS = {
    "host": "--allow-host",
    "port": "--publish",
    "service": "--connect",
    "folder": "--add-dir",
}


class Door(Struct, frozen=True):
    kind: DoorKind
    target: str
    """It is spelled as in the door's setting."""
    description: str
    is_open: bool = False


def checked_door(agent: "Agent", kind: DoorKind, target: str) -> Door:
    """Says exactly what a door would open, or raises UsageError."""
    items = check_value(SETTINGS[kind], [target.strip()], kind)
    if kind == "folder":
        runtime = agent.runtime
        added = [folder.path for folder in runtime.sandbox.spec.added]
        path = check_added_folder(items[0], runtime.project, runtime.home, added)
        refuse_stricter_mode(path, runtime.gate.mode)
        return Door(kind, str(path), f"all tools can read and change {well_formed(str(path))}")
    if kind != "host":
        return door_of(_forward(kind, items[0]))
    if items[0] == PACKAGES:
        return Door(kind, PACKAGES, "commands can reach the hosts that packages come from")
    host = Host.parse(items[0])
    if host.is_this_machine:
        raise UsageError("That name means this machine itself. Ask for its port as a service.")
    return Door(kind, str(host), f"commands can reach {host}{'' if host.port else ', on any port'}")


async def open_door(agent: "Agent", door: Door) -> None:
    """Opens a door for the rest of the session. Only a folder restarts the sandbox."""
    provisioner, sandbox, setting = agent.provisioner, agent.runtime.sandbox, SETTINGS[door.kind]
    assert provisioner
    items = tuple(dict.fromkeys([*getattr(agent.settings, setting), door.target]))
    if door.kind == "folder":
        await agent.swap_runtime(await provisioner.runtime_with_folders(agent.runtime, items))
    elif door.kind == "host":
        sandbox.policy.allow(door.target)
    else:
        await sandbox.ready()
        opened = _forward(door.kind, door.target)
        await sandbox.ports.add(opened)
        # It replaces an entry for the same port that could not open, which a restart would retry.
        forwards = [_forward(door.kind, item) for item in items]
        items = tuple(str(f) for f in forwards if f.port != opened.port or f in sandbox.ports.open)
    agent.keep_doors(setting, items)


def close_door(agent: "Agent", kind: DoorKind, target: str) -> Door:
    """Closes a port or a service, with its connections, and forgets an "always" for it."""
    runtime, setting = agent.runtime, SETTINGS[kind]
    door, ports = checked_door(agent, kind, target), runtime.sandbox.ports
    if kind not in ("port", "service") or _forward(kind, door.target) not in ports.wanted:
        raise UsageError("Only a port or a service that is open can be closed. /ports lists them.")
    for sandbox in (runtime.sandbox, *runtime.subagent_sandboxes):
        sandbox.ports.remove(_forward(kind, door.target))
    items = getattr(agent.settings, setting)
    agent.keep_doors(setting, tuple(item for item in items if item != door.target))
    forget_approved(runtime.home, runtime.project, setting, door.target)
    return door


def close_host(agent: "Agent", entry: str) -> None:
    runtime = agent.runtime
    runtime.gate.always.discard(("host", "", entry))
    for sandbox in (runtime.sandbox, *runtime.subagent_sandboxes):
        sandbox.policy.revoke(entry)
    agent.keep_doors("allow_hosts", tuple(e for e in agent.settings.allow_hosts if e != entry))


async def list_ports(agent: "Agent") -> list[Door]:
    """Lists the open ports and services, and then those that the user may want."""
    sandbox = agent.runtime.sandbox
    await sandbox.ready()
    doors = [door_of(forward, is_open=True) for forward in sandbox.ports.open]
    taken = {forward.port for forward in sandbox.ports.open}
    for port, command in sandbox.ports.servers.items():
        if port not in taken:
            doors.append(Door("port", str(port), f"`{command}` has listened on it"))
    services = {}
    with contextlib.suppress(UsageError):  # The session named the cause when it opened.
        services = await asyncio.to_thread(compose_ports, agent.runtime.project)
    for port, name in services.items():
        if port not in taken:
            doors.append(Door("service", str(port), well_formed(f"{name}, in the Compose file")))
    return doors


def _forward(kind: DoorKind, target: str) -> Forward:
    return PublishedPort.parse(target) if kind == "port" else TcpService.parse(target)


def door_of(forward: Forward, is_open: bool = False) -> Door:
    kind: DoorKind = "port" if isinstance(forward, PublishedPort) else "service"
    return Door(kind, str(forward), forward.describe(), is_open)
