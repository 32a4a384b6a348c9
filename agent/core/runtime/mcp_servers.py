"""Gives a runtime its MCP servers. A runtime that has none loads none of their code."""

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from agent.config.layers import LoadedSettings
from agent.protocol.events import Emit, Notice
from agent.sandbox.sandbox import Sandbox
from agent.storage.paths import Home
from agent.text.escaping import well_formed

if TYPE_CHECKING:
    from agent.mcp.config import Found, ServerConfig
    from agent.mcp.server import McpServer


class McpServers(dict[str, "McpServer"]):
    """A runtime's servers, by name. None starts until it is needed."""

    def __init__(self, sandbox: Sandbox, home: Home, emit: Emit) -> None:
        self.problems: list[str] = []
        """The files and entries that cannot be used."""
        self.on_new_prompts: Callable[[], None] = lambda: None
        self._sandbox = sandbox
        self._home = home
        self._emit = emit
        self._project_files: tuple[tuple[str, bytes], ...] = ()
        self._given: Mapping[str, Any] = {}

    def prepare(self, loaded: LoadedSettings, given: Mapping[str, Any]) -> None:
        """Reads the servers' settings, and adds those `given`."""
        self._project_files, self._given = loaded.mcp_files, given
        own = (self._home.mcp_file, self._home.local_mcp_files)
        if given or loaded.mcp_files or any(map(os.path.lexists, own)):
            self._add(self._find())
            for problem in self.problems:
                self._tell(problem)

    async def reload(self) -> None:
        """Takes up changes to the user's own files. The project's stay as they were trusted."""
        found = self._find()
        gone = [name for name, s in self.items() if not _is_same(s.config, found.servers.get(name))]
        closing = [self.pop(name) for name in gone]
        self._add(found)
        for server in closing:
            await server.close()
        if closing:
            self.on_new_prompts()

    def commands(self) -> dict[str, str]:
        """Returns the prompts of the servers that have started, as slash commands."""
        prompts = {name: p for s in self.values() for name, p in s.offered.prompts.items()}
        if not prompts:
            return {}
        from agent.mcp.prompts import usage_of

        return {name: well_formed(usage_of(prompt)) for name, prompt in prompts.items()}

    def _find(self) -> "Found":
        from agent.mcp.config import all_servers

        workspace = self._sandbox.spec.workspace
        return all_servers(self._home, workspace, self._project_files, self._given)

    def _add(self, found: "Found") -> None:
        from agent.mcp.link import ServerUnavailable
        from agent.mcp.server import McpServer

        self.problems = found.problems
        for name, config in found.servers.items():
            if name in self:
                continue
            try:
                self[name] = McpServer(config, self._sandbox, self._home, self._tell)
                self[name].on_new_prompts = lambda: self.on_new_prompts()
            except ServerUnavailable as error:
                self.problems.append(str(error))

    def _tell(self, text: str) -> None:
        self._emit(Notice(well_formed(text)))


def _is_same(config: "ServerConfig", other: "ServerConfig | None") -> bool:
    return other is not None and (config.entry, config.own) == (other.entry, other.own)
