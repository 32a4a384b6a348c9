"""Adds a server to a file, or removes one. All else in the file stays as it is."""

import contextlib
import os
from pathlib import Path
from typing import Any

from agent.errors import UsageError
from agent.mcp.config import TABLE_KEYS, table_of
from agent.mcp.names import server_name
from agent.storage.paths import unwritable, write_private
from agent.text.decoding import Decoded, decode
from agent.text.json_edit import with_member, without_member
from agent.text.jsonc import JsonDocument
from agent.workspace.files import read_regular
from agent.workspace.project.mcp_files import MAX_BYTES


class ServerFile:
    def __init__(self, path: Path, workspace: Path | None = None) -> None:
        """A project's file is given with its `workspace`, out of which no link may lead."""
        self.path = path
        self.is_projects = workspace is not None
        real = Path(os.path.realpath(path))
        if workspace and not real.is_relative_to(workspace):
            raise UsageError(f"{path} links out of the workspace. Make it a regular file.")
        data = read_regular(real, MAX_BYTES + 1) if os.path.lexists(real) else b""
        if data is None:
            raise UsageError(f"Cannot read {path}. Make it a regular file that you may read.")
        top = JsonDocument(str(path), data).value
        self._decoded = decode(data) or Decoded("")
        self._key, table = table_of(top)
        if not isinstance(top, dict) or (self._key and not isinstance(table, dict)):
            raise UsageError(f'{path} must be of the form {{"mcpServers": {{…}}}}. Correct it.')
        self._table: dict[str, Any] | None = table

    def entry(self, name: str) -> Any:
        """Returns what the file gives for a server, or None."""
        key = self._spelling(name)
        return (self._table or {})[key] or {} if key is not None else None

    def add(self, name: str, entry: dict[str, Any]) -> None:
        if self._spelling(name) is not None:
            raise UsageError(
                f"{self.path} already has {name}. Choose another name, or first run "
                f"`kimi-agent mcp remove {server_name(name)}`."
            )
        if self._table is None:
            self._write(with_member(self._decoded.text, [], "mcpServers", {name: entry}))
        elif name in TABLE_KEYS and not self._key:
            raise UsageError(f"That would hide the others in {self.path}. Choose another name.")
        else:
            self._write(with_member(self._decoded.text, self._place, name, entry))

    def remove(self, name: str) -> None:
        key = self._spelling(name)
        assert key is not None
        self._write(without_member(self._decoded.text, self._place, key))

    @property
    def _place(self) -> list[str]:
        return [self._key] if self._key else []

    def _spelling(self, name: str) -> str | None:
        return next((k for k in self._table or () if server_name(k) == server_name(name)), None)

    def _write(self, text: str) -> None:
        try:
            data = self._decoded.encode(text)
        except UnicodeError:
            raise UsageError(
                f"{self.path} is in {self._decoded.encoding}, which cannot hold this entry. "
                "Save it as UTF-8."
            ) from None
        JsonDocument(str(self.path), data)  # Nothing is written that would not load.
        try:
            before = self.path.stat() if self.path.exists() else None
            write_private(self.path, data)
            if self.is_projects:  # The user's own stays private, since it may hold keys.
                self.path.chmod(before.st_mode if before else 0o644)
            if before:
                with contextlib.suppress(PermissionError):
                    os.chown(self.path, before.st_uid, before.st_gid)
        except OSError as error:
            raise unwritable(self.path, error) from None
