"""Tracks the files that changed while an agent was at work, until the user agrees to them.

Set-up has the network and the user's credentials, so it must not run what a model wrote. Files
are told by their ctime, which no program in the sandbox can set. So the user's own edits during
a session count too, and nothing depends on checkpoints or on how the session ended.
"""

import contextlib
import fcntl
import logging
import os
from collections.abc import Iterator
from pathlib import Path

import msgspec

from agent.errors import UsageError
from agent.storage.paths import (
    Home,
    folder_key,
    is_locked,
    make_private_folder,
    remove_tree,
    write_private,
)
from agent.workspace import copies
from agent.workspace.git.command import GitFailed, HostGit
from agent.workspace.git.formats import parse_tree
from agent.workspace.git.repository import find_repository
from agent.workspace.owner import give_to_owner_of

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1


class _Record(msgspec.Struct):
    version: int
    paths: list[bytes]
    commit: str | None = None


class UnreviewedChanges:
    """One workspace's record of those files. All its methods block."""

    def __init__(self, home: Home, workspace: Path) -> None:
        self._folder = home.projects / f"{folder_key(workspace)}-unreviewed"
        self._home, self._workspace = home, workspace

    def of(self, folder: Path) -> "UnreviewedChanges":
        """Returns the record of another folder."""
        return UnreviewedChanges(self._home, folder)

    @property
    def is_kept(self) -> bool:
        return self._folder.exists()

    @property
    def agent_has_worked(self) -> bool:
        return any(self._folder.glob("*.json")) or any(self._folder.glob("*.working"))

    @property
    def agent_is_working(self) -> bool:
        return any(map(is_locked, self._folder.glob("*.working")))

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Counts what changes during the block as unreviewed.

        A marker's time says when the work began, and a killed session leaves the marker behind.
        """
        make_private_folder(self._folder)
        self._note_commit()
        marker = self._folder / f"{os.urandom(8).hex()}.working"
        with open(marker.with_suffix(".new"), "w") as held:
            fcntl.flock(held, fcntl.LOCK_EX)
            marker.with_suffix(".new").rename(marker)
            try:
                yield
            finally:
                self._settle(marker)

    def paths(self) -> set[str]:
        found: set[str] = set()
        for marker in self._folder.glob("*.working"):
            if is_locked(marker):
                found |= self._changed_since(marker)
            else:
                self._settle(marker)
        return found | self._recorded()

    def add(self, paths: set[str]) -> None:
        self._note_commit()
        if new := paths - self._recorded():
            self._write(os.urandom(8).hex(), _Record(FORMAT_VERSION, [*map(os.fsencode, new)]))

    def inherit(self, other: "UnreviewedChanges") -> None:
        """Starts a new worktree's record from that of its checkout."""
        make_private_folder(self._folder)
        self.agree()
        if other.agent_has_worked:
            paths = [*map(os.fsencode, other.paths())]
            self._write("start", _Record(FORMAT_VERSION, paths, other._commit_before()))

    def agree(self) -> None:
        """Forgets all changes so far. Sessions that are still at work are watched from now on."""
        for path in self._folder.glob("*"):
            if is_locked(path):
                os.utime(path)
            else:
                path.unlink(missing_ok=True)
        if self.agent_is_working:
            self._note_commit()

    def revert_in(self, copy: Path, paths: set[str]) -> None:
        """Reverts paths to the commit before the agent's work, and removes those that it lacks."""
        for path in paths:
            if (copy / path).is_symlink() or (copy / path).is_file():
                (copy / path).unlink()
        commit, repository = self._commit_before(), find_repository(self._workspace)
        if not (commit and repository):
            return
        git, below = HostGit(repository.git_folder), self._workspace.relative_to(repository.root)
        try:
            listing = git.run("ls-tree", "-r", "-z", f"{commit}:{below if below.parts else ''}")
            for name, (mode, blob) in parse_tree(listing).items():
                path = os.fsdecode(name)
                target = copy / path
                if path in paths and mode.startswith("100") and target.resolve() == target:
                    remove_tree(target)
                    target.parent.mkdir(parents=True, exist_ok=True)
                    target.write_bytes(git.run("cat-file", "blob", blob))
                    target.chmod(int(mode[3:], 8))
        except GitFailed as error:  # Then set-up fails for lack of a file, and says so.
            logger.warning("Cannot restore the committed files for set-up: %s", error)
        give_to_owner_of(self._workspace, copy)

    def _commit_before(self) -> str | None:
        return next(filter(None, (record.commit for record in self._records())), None)

    def _note_commit(self) -> None:
        if not (self._folder / "start.json").exists():
            commit, repository = None, find_repository(self._workspace)
            with contextlib.suppress(GitFailed, UsageError):  # No commit yet, or no git.
                if repository:
                    commit = HostGit(repository.git_folder).text("rev-parse", "HEAD")
            self._write("start", _Record(FORMAT_VERSION, [], commit or None))

    def _settle(self, marker: Path) -> None:
        self.add(self._changed_since(marker))
        marker.unlink(missing_ok=True)

    def _changed_since(self, marker: Path) -> set[str]:
        with contextlib.suppress(FileNotFoundError):  # Another session has settled it.
            return copies.changed_since(self._workspace, marker.stat().st_mtime_ns)
        return set()

    def _recorded(self) -> set[str]:
        return {os.fsdecode(path) for record in self._records() for path in record.paths}

    def _records(self) -> Iterator[_Record]:
        for path in self._folder.glob("*.json"):
            try:
                yield msgspec.json.decode(path.read_bytes(), type=_Record)
            except (OSError, ValueError) as error:
                raise UsageError(f"Cannot read {path}: {error}. Remove it.") from None

    def _write(self, name: str, record: _Record) -> None:
        write_private(self._folder / f"{name}.json", msgspec.json.encode(record), durable=False)
