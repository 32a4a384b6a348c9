"""How a server stands, for `kimi-agent mcp` and /mcp."""

import contextlib

from msgspec import Struct

from agent.mcp.link import ServerUnavailable
from agent.mcp.prompts import usage_of
from agent.mcp.server import McpServer, ServerState
from agent.mcp.tools import first_line


class ServerStatus(Struct, kw_only=True):
    name: str
    state: ServerState
    target: str
    where: str
    origin: str
    problem: str
    tools: dict[str, str]
    """What each does, in a line. So it is with the next two."""
    prompts: dict[str, str]
    resources: dict[str, str]
    left_out: list[str]


def status_of(server: McpServer) -> ServerStatus:
    config, offer, mask = server.config, server.offered, server.access.masker
    resources = {}
    if offer.resources:
        from agent.mcp.resources import address_of, purpose_of

        resources = {mask(address_of(each)): mask(purpose_of(each)) for each in offer.resources}
    return ServerStatus(
        name=config.name,
        state=server.state,
        target=mask(config.entry.target),
        where=config.whereabouts,
        origin=config.origin,
        problem=server.problem,
        tools={n: mask(first_line(tool)) for n, tool in offer.tools.items() if n != offer.reader},
        prompts={f"/{name}": mask(usage_of(prompt)) for name, prompt in offer.prompts.items()},
        resources=resources,
        left_out=offer.left_out,
    )


async def try_server(server: McpServer) -> ServerStatus:
    """Starts the server unless it runs, and asks what it offers."""
    with contextlib.suppress(ServerUnavailable):  # The status says why.
        await server.offer(quietly=True)
    return status_of(server)
