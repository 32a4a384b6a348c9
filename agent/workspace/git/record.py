"""Records what one turn did to the user's repository, for undo. All of it blocks."""

import contextlib
import logging
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from agent.errors import UsageError
from agent.storage.paths import write_private
from agent.workspace.git.command import GitFailed
from agent.workspace.git.operation import OperationFiles
from agent.workspace.git.real import RealRepository
from agent.workspace.git.state import SUBMODULE, Index, Rejected, Stash, State
from agent.workspace.git.update import Update

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1


class Staged(NamedTuple):
    """A content that was in the index and in no commit."""

    path: bytes
    blob: str
    time: float


class GitRecord(msgspec.Struct):
    """What one turn did to the repository.

    Each pair holds a value without the turn, and with it.
    """

    version: int = FORMAT_VERSION
    index: dict[bytes, tuple[list[bytes], list[bytes]]] = {}
    refs: dict[str, tuple[str | None, str | None]] = {}
    head: tuple[str, str] | None = None
    operation: tuple[OperationFiles, OperationFiles] | None = None
    within: OperationFiles = {}
    """The operation that was under way when the turn last changed the repository."""
    last_commit: str | None = None
    """Where the turn left HEAD."""
    stashes_taken: list[tuple[int, tuple[str, str]]] = []
    """The stash entries that the turn took, in order, each with the number that were older."""
    stashes_made: list[tuple[int, tuple[str, str]]] = []
    commits: list[str] = []
    """The commits that the turn made."""
    remotes: dict[str, str] = {}
    """The remote branches, as they were before the turn's first change."""
    pushed: list[str] = []
    refs_undone: bool = False
    staged: list[Staged] = []
    packs: list[bytes] = []
    """The objects that a change left unreachable, since `git gc` may remove them."""
    start: tuple[State, Index] | None = None
    """The repository before a turn that has not ended.

    It is kept only with no sandbox, where any command can write.
    """
    pointer: str = ""
    """The text of the `.git` file, if this is a submodule that the turn checked out."""
    others: dict[str, "GitRecord"] = {}
    """The records of other repositories than the workspace's own, by their paths from it."""

    @property
    def moved_refs(self) -> bool:
        return bool(self.refs or self.head)

    def add(self, real: RealRepository, update: Update) -> None:
        old, new = update.old, update.new
        if not self.moved_refs:
            self.remotes = {n: id for n, id in old.refs.items() if n.startswith("refs/remotes/")}
        for path, rows in update.index.items():
            self.index[path] = (self.index.get(path, (update.replaced[path],))[0], rows)
        for name in update.refs:
            self.refs[name] = (self.refs.get(name, (old.refs.get(name),))[0], new.refs.get(name))
        self.last_commit, self.within = new.commit, new.operation
        first_head = self.head[0] if self.head else old.head
        self.head = (first_head, new.head) if first_head != new.head else None
        first = self.operation[0] if self.operation else old.operation
        self.operation = (first, new.operation) if first != new.operation else None
        self.index = {path: pair for path, pair in self.index.items() if pair[0] != pair[1]}
        self.refs = {name: pair for name, pair in self.refs.items() if pair[0] != pair[1]}
        made = [entry for _, entry in self.stashes_made]
        taken = [row for row in _only_in(old.stash, new.stash) if row[1] not in made]
        self.stashes_taken += reversed(taken)
        self.stashes_made = [row for row in self.stashes_made if row[1] in new.stash]
        self.stashes_made += _only_in(new.stash, old.stash)
        if update.refs or old.commit != new.commit:
            tips = [new.commit, *map(new.refs.get, update.refs)]
            self.commits += real.commits_in(tips, but=[old.commit, *old.refs.values()])
        self.keep_what_is_lost(real, update)

    def keep_what_is_lost(self, real: RealRepository, update: Update) -> None:
        old, new = update.old, update.new
        lost = {commit for commit, _ in old.stash} - {commit for commit, _ in new.stash}
        lost |= {old.refs[name] for name in update.refs if name in old.refs}
        committed = real.blobs_in(old.commit) if old.commit and update.index else {}
        for path, rows in update.replaced.items():
            for mode, blob, _ in (row.split() for row in rows):
                if mode != SUBMODULE and committed.get(path) != blob:
                    self.staged.append(Staged(path, blob.decode(), time.time()))
                    lost.add(blob.decode())
        if pack := real.pack(lost, but=new.refs.values()):
            self.packs.append(pack)

    def bring_back_objects(self, real: RealRepository) -> None:
        for pack in self.packs:
            real.git.run("unpack-objects", "-q", stdin=pack)


class RecordFile:
    """The file that holds one turn's GitRecord, beside the checkpoints."""

    def __init__(self, path: Path, other: str | None = None) -> None:
        self._path = path
        self._other = other

    def for_repository(self, path: str) -> "RecordFile":
        """Returns the part of the file that is about another repository."""
        return RecordFile(self._path, path)

    def load(self) -> GitRecord:
        whole = self._load_whole()
        return whole.others.get(self._other, GitRecord()) if self._other else whole

    def _load_whole(self) -> GitRecord:
        try:
            record = msgspec.msgpack.decode(self._path.read_bytes(), type=GitRecord)
        except FileNotFoundError:
            return GitRecord()
        except ValueError:
            raise UsageError(f"{self._path} is damaged. Remove it to go on without it.") from None
        if record.version > FORMAT_VERSION:
            raise UsageError(f"{self._path} was written by a newer kimi-agent. Upgrade kimi-agent.")
        return record

    def save(self, record: GitRecord) -> None:
        whole = self._load_whole()
        if self._other:
            whole.others[self._other] = record
            record = whole
        record.others = {path: part for path, part in whole.others.items() if part != GitRecord()}
        if record == GitRecord():
            self._path.unlink(missing_ok=True)
        else:
            write_private(self._path, msgspec.msgpack.encode(record))

    @contextlib.contextmanager
    def adding(self, real: RealRepository, update: Update) -> Iterator[None]:
        """Records an update before the block makes it, so that a kill cannot lose it."""
        before, record = self.load(), self.load()
        if record.start is None:
            record.add(real, update)
            self.save(record)
        try:
            yield
        except Exception:
            self.save(before)
            raise

    def add_pushed(self, ids: list[str]) -> None:
        record = self.load()
        record.pushed += ids
        self.save(record)

    def add_pointer(self, text: str) -> None:
        record = self.load()
        record.pointer = text
        self.save(record)

    def watch(self, real: RealRepository) -> None:
        """Counts all that happens to the repository as the turn's, until `settle`."""
        try:
            record = self.load()
            record.start = (real.state(), real.index())
            write_private(self._path, msgspec.msgpack.encode(record), durable=False)
        except (GitFailed, Rejected) as error:  # Undo goes without a broken repository.
            logger.warning("Undo will not cover this turn's git work: %s", error)

    def settle(self, real: RealRepository) -> None:
        record = self.load()
        if record.start:
            (old, was), record.start = record.start, None
            try:
                now = real.index()
                paths = [path for path in was.keys() | now.keys() if was.get(path) != now.get(path)]
                update = Update(
                    old,
                    real.state(),
                    index={path: now.get(path, []) for path in paths},
                    replaced={path: was.get(path, []) for path in paths},
                )
                if not update.is_empty:
                    record.add(real, update)
            except (GitFailed, Rejected) as error:
                logger.warning("Cannot record this turn's git work for undo: %s", error)
            self.save(record)


def _only_in(stash: Stash, other: Stash) -> list[tuple[int, tuple[str, str]]]:
    return [(older, entry) for older, entry in enumerate(reversed(stash)) if entry not in other]
