"""Which servers there are, and whose they are."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agent.errors import UsageError
from agent.mcp.entry import ServerEntry, parse_entry
from agent.mcp.names import server_name
from agent.storage.paths import Home, folder_key
from agent.text.jsonc import JsonDocument
from agent.text.wording import shorten
from agent.workspace.project.mcp_files import MAX_BYTES
from agent.workspace.worktrees.location import project_of

TABLE_KEYS = ("mcpServers", "servers", "mcp_servers")  # The second is VS Code's word.
_MOST_SERVERS = 100
_SHAPE = '{"mcpServers": {"NAME": {"command": "PROGRAM", "args": []}}}'


@dataclass(frozen=True)
class ServerConfig:
    name: str
    entry: ServerEntry
    origin: str
    own: bool
    """Whether the server is the user's, and not the project's."""

    @property
    def confined(self) -> bool:
        """Whether it runs in the sandbox, or is reached under the sandbox's allow-list."""
        return self.entry.sandbox or not self.own

    @property
    def in_sandbox(self) -> bool:
        return self.confined and not self.entry.url

    @property
    def whereabouts(self) -> str:
        if self.entry.url:
            return "under the allow-list" if self.confined else "reached directly"
        return "in the sandbox" if self.confined else "on this machine"


@dataclass
class Found:
    """The servers that were found, and the problems to show.

    A broken file or entry keeps no other server from working.
    """

    servers: dict[str, ServerConfig] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    def lacks(self, name: str) -> str:
        known = ", ".join(self.servers) or "none"
        return f"There is no MCP server {shorten(name, 60)!r}. The servers are: {known}."

    def add_file(self, path: Path, data: bytes, own: bool) -> None:
        try:
            document = JsonDocument(str(path), data)
        except UsageError as error:
            self.problems.append(f"{error} Until then its MCP servers are left out.")
            return
        top = document.value
        table = table_of(top)[1]
        if isinstance(table, dict) and len(table) > _MOST_SERVERS:
            self.problems.append(f"{path} lists more than {_MOST_SERVERS} servers. Remove some.")
        elif isinstance(table, dict):
            self.add([(name, e, document.place_of(name)) for name, e in table.items()], own)
        elif top != {}:
            self.problems.append(f"{path} lists no MCP servers. Write it as {_SHAPE}.")

    def add(self, entries: Iterable[tuple[str, Any, str]], own: bool) -> None:
        """Adds entries.

        Each replaces an earlier source's server of that name, even if the entry is switched off.
        """
        seen = set()
        for given, fields, origin in entries:
            name = server_name(given)
            try:
                if name in seen:
                    raise ValueError(f"like another, it would be called {name}. Rename one.")
                seen.add(name)
                self.servers.pop(name, None)
                if entry := parse_entry(fields):
                    self.servers[name] = ServerConfig(name, entry, origin, own)
            except ValueError as error:
                self.problems.append(
                    f'{origin}: the MCP server "{shorten(given, 60)}" is left out: {error}'
                )


def table_of(top: Any) -> tuple[str | None, Any]:
    """Returns the key that holds a file's servers, and its value. A plugin's file has no key."""
    if not isinstance(top, dict):
        return None, None
    for key in TABLE_KEYS:
        if key in top:
            return key, top[key]
    entries = {name: value for name, value in top.items() if isinstance(value, dict)}
    is_bare = any("command" in entry or "url" in entry for entry in entries.values())
    return None, entries if is_bare else None


def local_file(home: Home, workspace: Path) -> Path:
    """Returns the file of the user's own servers for one project."""
    return home.local_mcp_files / f"{folder_key(project_of(workspace))}.json"


def project_servers(workspace: Path, files: Iterable[tuple[str, bytes]]) -> Found:
    found = Found()
    for name, data in files:
        found.add_file(workspace / name, data, own=False)
    return found


def all_servers(
    home: Home,
    workspace: Path,
    trusted_files: Iterable[tuple[str, bytes]],
    given: Mapping[str, Any],
) -> Found:
    """Collects the project's, the user's and the editor's servers.

    The user's replace the project's, so that a project cannot take a name that the user's rules
    allow.
    """
    found = project_servers(workspace, trusted_files)
    for path in (home.mcp_file, local_file(home, workspace)):
        try:
            with path.open("rb") as file:
                found.add_file(path, file.read(MAX_BYTES + 1), own=True)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            found.problems.append(f"Cannot read {path}: {error.strerror}. Correct or remove it.")
    found.add([(name, entry, "the editor's settings") for name, entry in given.items()], own=True)
    return found
