"""What a session's sandbox is, and every way into it or out of it."""

from msgspec import Struct

from agent.context.masking import masked
from agent.core.agent import Agent
from agent.core.doors import Door, door_of
from agent.text.escaping import well_formed


class SandboxView(Struct, frozen=True, kw_only=True):
    name: str
    isolated: bool
    image: str | None
    """The one that the user or the project named."""
    read_only: bool
    full_network: bool
    asks_for_hosts: bool
    doors: list[Door]
    mounts: list[str]
    variables: list[str]
    """The names of those that are passed in."""
    hidden: list[str]
    servers: list[str]
    """MCP servers."""
    checkpoints: bool


def view_sandbox(agent: Agent) -> SandboxView:
    sandbox, settings = agent.runtime.sandbox, agent.settings
    spec = sandbox.spec
    hosts = dict.fromkeys([*settings.allow_hosts, *map(str, sandbox.policy.allowed)])
    doors = [Door("host", host, f"commands can reach {host}", is_open=True) for host in hosts]
    doors += [door_of(forward, forward in sandbox.ports.open) for forward in sandbox.ports.wanted]
    for folder in (well_formed(str(added.path)) for added in spec.added):
        doors.append(
            Door("folder", folder, f"all tools can read and change {folder}", is_open=True)
        )
    hidden = [path for path in sandbox.hidden if path.is_relative_to(spec.workspace)]
    view = SandboxView(
        name=sandbox.backend.name,
        isolated=sandbox.backend.isolated,
        image=spec.image if isinstance(spec.image, str) else None,
        read_only=spec.read_only,
        full_network=spec.full_network,
        asks_for_hosts=bool(sandbox.policy.ask),
        doors=doors,
        mounts=[well_formed(str(path)) for path in spec.extra_mounts],
        variables=[name.partition("=")[0] for name in settings.env],
        hidden=[well_formed(str(path.relative_to(spec.workspace))) for path in hidden],
        servers=list(agent.runtime.servers),
        checkpoints=settings.checkpoints,
    )
    return masked(view, agent.conversation.masker)
