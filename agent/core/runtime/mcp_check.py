"""Starting MCP servers as a session would, only to see whether they work."""

import asyncio
import contextlib
import dataclasses
from pathlib import Path

from msgspec.structs import replace

from agent.config.layers import LoadedSettings
from agent.core.runtime.preparation import prepare_factory
from agent.errors import UsageError
from agent.mcp.config import all_servers
from agent.mcp.link import ServerUnavailable
from agent.mcp.names import server_name
from agent.mcp.server import McpServer
from agent.mcp.status import ServerStatus, try_server
from agent.protocol.events import Emit
from agent.storage.paths import Home


async def check_servers(
    loaded: LoadedSettings, home: Home, workspace: Path, only: str | None, emit: Emit
) -> tuple[list[ServerStatus], list[str]]:
    """Starts each server. Returns what each offers, and the problems of the settings' files."""
    found = all_servers(home, workspace, loaded.mcp_files, {})
    configs = [c for name, c in found.servers.items() if not only or name == server_name(only)]
    if only and not (configs or found.problems):
        raise UsageError(found.lacks(only))
    if not configs:
        return [], found.problems
    settings = replace(loaded.settings, mode=loaded.settings.mode or "auto")
    needs_sandbox = any(config.in_sandbox for config in configs)
    if not needs_sandbox:
        settings = replace(settings, sandbox="none", setup=None, packages=())
    async with contextlib.AsyncExitStack() as cleanup:
        loaded = dataclasses.replace(loaded, settings=settings)
        factory = await prepare_factory(
            loaded, workspace, home, emit if needs_sandbox else lambda _: None, cleanup
        )
        await factory.set_up(factory.spec, emit)
        sandbox = factory.start_sandbox(factory.spec, emit)
        cleanup.push_async_callback(sandbox.close)
        await sandbox.ready()
        servers = []
        for config in configs:
            try:
                servers.append(McpServer(config, sandbox, home, lambda _: None))
            except ServerUnavailable as error:
                found.problems.append(str(error))
        return await asyncio.gather(*map(_check, servers)), found.problems


async def _check(server: McpServer) -> ServerStatus:
    try:
        return await try_server(server)
    finally:
        await server.close()
