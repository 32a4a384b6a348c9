"""Reads and writes the user's repository, through plumbing that runs no hook, filter or monitor."""

import contextlib
import copy
import logging
import os
import re
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from agent.storage.paths import make_folder_for
from agent.workspace.files import read_within
from agent.workspace.git.command import GitFailed, HostGit
from agent.workspace.git.config import GitConfig
from agent.workspace.git.formats import parse_tree
from agent.workspace.git.operation import OperationFiles, read_operation, write_operation
from agent.workspace.git.repository import Repository
from agent.workspace.git.state import (
    REF_FORMAT,
    STASH_LISTING,
    Index,
    Rejected,
    Stash,
    State,
    parse_index,
)

logger = logging.getLogger(__name__)

_PATIENT = ("-c", "core.filesRefLockTimeout=2000")


class RealRepository:
    """The user's own repository. All its methods block."""

    def __init__(self, repository: Repository) -> None:
        self.paths = repository
        self.git = HostGit(repository.git_folder, as_owner=True)

    def state(self) -> State:
        status, head, _ = self.git.attempt("symbolic-ref", "--quiet", "HEAD")
        if status:  # It is detached.
            head = self.git.run("rev-parse", "HEAD")
        refs = self.git.run("for-each-ref", REF_FORMAT)
        stash = self.git.run(*STASH_LISTING) if b" refs/stash\n" in refs else b""
        state = State.parse(head, refs, stash)
        state.operation = read_operation(self.paths.git_folder)
        return state

    def index(self) -> Index:
        return parse_index(self.git.run("ls-files", "--stage", "-z", "--full-name", "--", ":/"))

    def object_format(self) -> str:
        return self.git.text("rev-parse", "--show-object-format")

    def config(self) -> GitConfig:
        return GitConfig(self.git)

    def identity(self) -> str:
        """Returns the name and address that the user's git gives a committer."""
        line = replace(self.git, as_owner=False).attempt("var", "GIT_COMMITTER_IDENT")[1]
        return os.fsdecode(line).rsplit(" ", 2)[0]

    def resolve(self, name: str) -> str:
        """Returns the id of an object, or nothing if the repository lacks it."""
        return self.git.attempt("rev-parse", "-q", "--verify", name)[1].decode().strip()

    def has_fetched_for_merge(self) -> bool:
        """Whether FETCH_HEAD begins with the branch that was asked for, and not just with any."""
        folder = self.paths.git_folder
        return bool(re.match(rb"\w+\t\t", read_within(folder / "FETCH_HEAD", folder, 100) or b""))

    def branches_in_other_worktrees(self) -> set[str]:
        common = self.paths.common_folder
        heads = {common / "HEAD", *common.glob("worktrees/*/HEAD")}
        heads.discard(self.paths.git_folder / "HEAD")
        if self.git.attempt("config", "--bool", "core.bare")[1].strip() == b"true":
            heads.discard(common / "HEAD")
        texts = [os.fsdecode(read_within(head, common, 4096) or b"") for head in heads]
        return {found[1] for text in texts if (found := re.match(r"ref: (\S+)", text))}

    def contains(self, commit: str, ancestor: str) -> bool:
        return self.git.attempt("merge-base", "--is-ancestor", ancestor, commit)[0] == 0

    def commits_in(self, tips: Iterable[str | None], but: Iterable[str | None]) -> list[str]:
        listing = self.git.text("rev-list", "--ignore-missing", "--stdin", stdin=_range(tips, but))
        return listing.split()

    def blobs_in(self, commit: str) -> dict[bytes, bytes]:
        tree = parse_tree(self.git.run("ls-tree", "-r", "-z", "--full-tree", commit))
        return {path: row.blob.encode() for path, row in tree.items()}

    def pack(self, wanted: set[str], but: Iterable[str]) -> bytes:
        """Returns a pack of the wanted objects.

        It is empty if there is nothing to pack, or if the repository lacks a part of it.
        """
        if not wanted:
            return b""
        command = ("pack-objects", "--quiet", "--revs", "--stdout", "--window=0")
        status, pack, _ = self.git.attempt(*command, stdin=_range(wanted, but))
        if status:
            logger.warning("Cannot keep unreachable git objects for undo: exit code %d", status)
        objects_in_pack = int.from_bytes(pack[8:12])
        return pack if objects_in_pack and not status else b""

    @contextlib.contextmanager
    def with_scratch_objects(self) -> Iterator["RealRepository"]:
        """Provides a view of the repository in which added objects are thrown away."""
        with tempfile.TemporaryDirectory() as folder:
            make_folder_for(self.paths.git_folder, Path(folder))
            Path(folder, "info").mkdir()
            alternates = os.fsencode(self.paths.common_folder / "objects")
            Path(folder, "info/alternates").write_bytes(alternates)
            view = copy.copy(self)
            view.git = replace(self.git, env={"GIT_OBJECT_DIRECTORY": folder})
            yield view

    def add_objects(self, pack: bytes, needed: set[str]) -> None:
        self.git.run("unpack-objects", "-q", "--strict", stdin=pack)
        names = "".join(f"{id}\n" for id in needed).encode()
        if b" missing" in self.git.run("cat-file", "--batch-check", stdin=names):
            raise Rejected("an object that it refers to is missing")

    def update_index(self, changed: Index) -> None:
        """Writes rows to the index. A path with no rows is removed."""
        removal = b"0 " + b"0" * (64 if self.object_format() == "sha256" else 40)
        rows = [b"%s\t%s\0" % (removal, path) for path in changed]
        rows += [b"%s\t%s\0" % (row, path) for path in changed for row in changed[path]]
        index = self.paths.git_folder / "index"
        self._wait_for(index.with_name("index.lock"))
        before = index.stat() if index.exists() else None
        # With an empty working tree, git has no file to put through a filter.
        with tempfile.TemporaryDirectory() as empty:
            os.chmod(empty, 0o755)
            git = replace(self.git, env={"GIT_WORK_TREE": empty})
            git.run("update-index", "-z", "--add", "--index-info", stdin=b"".join(rows))
        # Git rereads files that are as new as the index. It could not just now, so it must later.
        try:
            if before:
                os.utime(index, ns=(before.st_atime_ns, before.st_mtime_ns))
        except OSError as error:
            logger.info("Cannot keep the time of git's index: %s", error)

    def update_refs(self, old: State, new: State, names: list[str], message: str) -> None:
        """Moves all of the refs or none, and only from the values in `old`."""
        commands = []
        for name in names:
            was, now = old.refs.get(name), new.refs.get(name)
            verb = "update"
            if was is None:
                verb = "create"
            elif now is None:
                verb = "delete"
            commands.append("\0".join([f"{verb} {name}", *filter(None, (now, was)), ""]))
        if commands:
            stdin = os.fsencode("".join(commands))
            self._update_ref("-m", message, "--no-deref", "-z", "--stdin", stdin=stdin)

    def move_head(self, old: str, new: str, command: str) -> None:
        # With `checkout` as the command, `git checkout -` goes by these very words.
        message = f"{command}: moving from {old} to {new}".replace("refs/heads/", "")
        if new.startswith("refs/"):
            self.git.run(*_PATIENT, "symbolic-ref", "-m", message, "HEAD", new)
        else:
            self._update_ref("-m", message, "--no-deref", "HEAD", new)

    def update_operation(self, old: OperationFiles, new: OperationFiles) -> None:
        try:
            write_operation(self.paths.git_folder, old, new)
        except OSError as error:
            raise GitFailed(f"cannot write {error.filename}: {error.strerror}") from None

    def note_previous_head(self, commit: str) -> None:
        self.git.attempt("update-ref", "--no-deref", "ORIG_HEAD", commit)

    def update_stash(self, old: Stash, new: Stash) -> None:
        """Makes the stash match `new`.

        Entries can only be added on top, so those above a returning one are added again.
        """
        staying: list[int] = []
        for position in reversed(range(len(old))):
            if len(staying) < len(new) and old[position] == new[-1 - len(staying)]:
                staying.append(position)
        added = new[: len(new) - len(staying)]
        for commit, message in reversed(added):
            self._update_ref("--create-reflog", "-m", message or "stash", "refs/stash", commit)
        if old and not new:
            self._update_ref("-d", "refs/stash")
            return
        for position in reversed(range(len(old))):
            if position not in staying:
                entry = f"stash@{{{position + len(added)}}}"
                self.git.run("reflog", "delete", "--updateref", "--rewrite", entry)

    def _update_ref(self, *arguments: str, stdin: bytes = b"") -> None:
        self.git.run(*_PATIENT, "update-ref", *arguments, stdin=stdin)

    def _wait_for(self, lock: Path) -> None:
        """Waits a moment for a lock to go, since editors refresh the index all the time."""
        deadline = time.monotonic() + 2
        while lock.exists() and time.monotonic() < deadline:
            time.sleep(0.05)


def _range(tips: Iterable[str | None], but: Iterable[str | None]) -> bytes:
    lines = [*filter(None, tips), *(f"^{id}" for id in but if id)]
    return "".join(f"{line}\n" for line in lines).encode()
