"""What the user has decided about a folder. It is kept out of that folder's reach."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import msgspec

from agent.errors import UsageError
from agent.storage.paths import Home, folder_key, write_private
from agent.text.escaping import well_formed
from agent.workspace.worktrees.location import project_of

FORMAT_VERSION = 1


class SetupAnswer(msgspec.Struct):
    command: str | None
    """`auto`, a command, or None for no set-up and no further question."""
    instead_of: str | None = None
    """The `setup` setting at the time. If that changes, it wins over the answer."""


class Grant(msgspec.Struct, frozen=True, omit_defaults=True):
    """An approval that lasts. With no words and no line, it is for the whole tool."""

    tool: str
    words: tuple[str, ...] = ()
    """A command, or the start of one."""
    is_prefix: bool = False
    line: str = ""
    """A script that cannot be split into plain commands."""
    in_sandbox: bool = True
    """It was given in a sandbox, so it does not hold without one."""


class Decisions(msgspec.Struct):
    version: int
    workspace: str
    trusted: str | None = None
    """The digest of the files that were trusted."""
    hosts: list[str] = []
    setup: SetupAnswer | None = None
    packages: list[str] = []
    ports: list[str] = []
    services: list[str] = []
    folders: list[str] = []
    grants: list[Grant] = []

    def approved(self) -> dict[str, list[str]]:
        """Returns the lists that the user's answers have added to, by their settings' names."""
        return {
            "allow_hosts": self.hosts,
            "packages": self.packages,
            "publish": self.ports,
            "connect": self.services,
            "add_dir": self.folders,
        }


def load_decisions(home: Home, workspace: Path) -> Decisions:
    path = _path(home, workspace)
    try:
        decisions = msgspec.json.decode(path.read_bytes(), type=Decisions)
    except (FileNotFoundError, NotADirectoryError):
        return Decisions(FORMAT_VERSION, well_formed(str(project_of(workspace))))
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read {path}: {error}. Remove it, and trust again.") from None
    if decisions.version > FORMAT_VERSION:
        raise UsageError(f"{path} was written by a newer kimi-agent. Upgrade kimi-agent.")
    return decisions


def save_decisions(home: Home, workspace: Path, decisions: Decisions) -> None:
    write_private(_path(home, workspace), msgspec.json.format(msgspec.json.encode(decisions)))


def forget_approved(home: Home, workspace: Path, setting: str, item: str) -> None:
    """Takes an item out of the list that the user's answers have added to that setting."""
    decisions = load_decisions(home, workspace)
    approved = decisions.approved()[setting]
    if item in approved:
        approved[:] = [kept for kept in approved if kept != item]
        save_decisions(home, workspace, decisions)


def trust_digest(files: Iterable[tuple[str, bytes]]) -> str:
    return hashlib.sha256(repr(sorted(files)).encode()).hexdigest()


def _path(home: Home, workspace: Path) -> Path:
    return home.projects / f"{folder_key(project_of(workspace))}.json"
