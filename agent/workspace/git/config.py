"""Holds the settings that the user's own git would obey in a repository."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from agent.workspace.files import read_within, xdg_config_home
from agent.workspace.git.command import HostGit
from agent.workspace.git.formats import as_lfs_reads
from agent.workspace.git.state import Rejected

_REPOSITORY_SCOPES = ("local", "worktree")
_TIMEOUT_SECONDS = 10  # An included file may be a pipe.
_LARGEST_RULES_BYTES = 2**20


class _ConfigEntry(NamedTuple):
    scope: str
    key: str
    value: str


class GitConfig:
    """The system's, the user's and the repository's settings, as they are at one moment.

    Sections and names in keys are in lower case, as git prints them.
    """

    def __init__(self, git: HostGit) -> None:
        """Reads the settings, which blocks."""
        command = ("config", "--list", "-z", "--show-scope")
        listing = replace(git, as_owner=False).run(*command, timeout=_TIMEOUT_SECONDS)
        fields = os.fsdecode(listing).split("\0")
        self._entries = []
        for scope, entry in zip(fields[::2], fields[1::2], strict=False):
            key, has_value, value = entry.partition("\n")
            if scope != "command":  # Those are our own.
                self._entries.append(_ConfigEntry(scope, key, value if has_value else "true"))

    def get(self, key: str) -> str:
        return next(reversed(self.get_all(key)), "")

    def get_all(self, key: str) -> list[str]:
        return [entry.value for entry in self._entries if entry.key == key]

    def is_on(self, key: str) -> bool:
        return self.get(key).lower() not in ("", "false", "no", "off", "0")

    def matching(self, pattern: str) -> dict[str, str]:
        return {key: value for _, key, value in self._entries if re.fullmatch(pattern, key)}

    def set_by_repository(self, pattern: str) -> str | None:
        """Returns the first key of the repository's own settings that matches, for git or LFS."""
        own = [(key, value) for scope, key, value in self._entries if scope in _REPOSITORY_SCOPES]
        keys = (key for key, _ in (*own, *as_lfs_reads(own)))
        return next((key for key in keys if re.fullmatch(pattern, key, re.IGNORECASE)), None)

    def users_file(self, key: str, default: str) -> str:
        """Returns the text of the user's own ignore or attributes file.

        The repository's settings have no say in this, since they could name any file. Raises
        Rejected if it is too large, since a part of the rules would let other files through.
        """
        named = [
            os.path.expanduser(entry.value)
            for entry in self._entries
            if entry.key == key and entry.scope not in _REPOSITORY_SCOPES
        ]
        path = Path(named[-1]) if named else xdg_config_home() / "git" / default
        rules = read_within(path, Path("/"), _LARGEST_RULES_BYTES + 1) or b""
        if len(rules) > _LARGEST_RULES_BYTES:
            raise Rejected(
                f"{path} is larger than {_LARGEST_RULES_BYTES // 2**20} MiB. The user must name "
                "folders or patterns in it, in place of single files"
            )
        return os.fsdecode(rules.replace(b"\0", b""))
