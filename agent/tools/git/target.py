"""Describes the repository that a git command is for, and what the session lets happen to it."""

import os
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from agent.protocol.events import ApprovalRequest
from agent.sandbox.sandbox import Sandbox
from agent.tools.base import ToolContext
from agent.workspace.git.real import RealRepository
from agent.workspace.git.record import RecordFile
from agent.workspace.git.review import check_reach
from agent.workspace.git.state import Rejected


class Oversight(Protocol):
    """The session's part in a git command. The `refuse_` methods give the reason, or None."""

    async def refuse_git(self, request: ApprovalRequest) -> str | None: ...

    def refuse_edits(self, paths: list[str]) -> str | None: ...

    @property
    def git_record(self) -> RecordFile | None:
        """The running turn's record for undo, if there are checkpoints."""


@dataclass(frozen=True)
class GitCall:
    """A command, without its `-C`, and the folder that it runs in."""

    words: list[str]
    folder: Path
    context: ToolContext


@dataclass(frozen=True)
class GitScope:
    """What one session's git commands may reach, and whom they ask."""

    sandbox: Sandbox
    session: str
    oversight: Oversight

    @property
    def writable(self) -> list[Path]:
        """The host's folders in which a command could have planted something."""
        spec = self.sandbox.spec
        stored = [spec.storage.git.parent] if spec.storage else []
        return [*spec.folders, *stored]

    def folder_around(self, path: Path) -> Path | None:
        """Returns the workspace or the added folder that holds a path, unless that is secret."""
        if any(map(path.is_relative_to, self.sandbox.hidden)):
            return None
        return next(filter(path.is_relative_to, self.sandbox.spec.folders), None)

    def name_of(self, path: Path) -> str:
        """Returns a path as rules and the model name it."""
        return os.path.relpath(path, self.sandbox.spec.workspace)

    def check_files(self, root: Path, paths: Iterable[str], reach: Path) -> None:
        """Raises Rejected unless git may change these paths below `root`."""
        paths = list(paths)
        check_reach(root, paths, reach, self.sandbox.hidden)
        if refusal := self.oversight.refuse_edits([self.name_of(root / path) for path in paths]):
            raise Rejected(refusal)

    async def approve(self, words: list[str], reason: str) -> None:
        request = ApprovalRequest("git", shlex.join(words), "git", reason=reason)
        if refusal := await self.oversight.refuse_git(request):
            raise Rejected(f"{reason}. {refusal}")


@dataclass(frozen=True, kw_only=True)
class GitTarget:
    """One repository in a scope."""

    scope: GitScope
    real: RealRepository
    reach: Path
    """The workspace or the added folder through which the session reaches it."""
    is_main: bool
    """It is the workspace's own repository."""
    is_the_users: bool
    """It was that when the session began. The model may have made any other."""

    @property
    def root(self) -> Path:
        return self.real.paths.root

    @property
    def top(self) -> Path:
        """The highest folder of its working tree that the sandbox sees."""
        return self.root if self.root.is_relative_to(self.reach) else self.reach

    @property
    def record(self) -> RecordFile | None:
        record = self.scope.oversight.git_record
        if record and not self.is_main:
            return record.for_repository(self.scope.name_of(self.root))
        return record

    def check_files(self, paths: Iterable[str]) -> None:
        self.scope.check_files(self.root, paths, self.reach)

    async def approve(self, words: list[str], reason: str) -> None:
        """Asks the user. An answer or a rule about one repository does not hold for another."""
        where = [] if self.is_the_users else ["-C", self.scope.name_of(self.top)]
        await self.scope.approve([*where, *words], reason)
