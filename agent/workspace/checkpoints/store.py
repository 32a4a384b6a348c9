"""Keeps one workspace's checkpoints, and the journal of turns that refers to them."""

import contextlib
import fcntl
import logging
import os
import shutil
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from agent.errors import UsageError
from agent.storage.paths import Home, folder_key, unwritable, write_private
from agent.text.escaping import well_formed
from agent.workspace.checkpoints.coverage import MAX_ENTRIES, Coverage
from agent.workspace.checkpoints.entries import FORMAT_VERSION, TreeEntry
from agent.workspace.checkpoints.large import LARGE_BYTES
from agent.workspace.checkpoints.objects import Objects, Writer
from agent.workspace.checkpoints.scan import FolderMemo, Scan
from agent.workspace.git.command import GitFailed

logger = logging.getLogger(__name__)

MAX_TURNS = 200


class PutBackFile(msgspec.Struct):
    """One file that the user put back. A side on which it does not exist is None."""

    path: bytes
    was: TreeEntry | None
    to: TreeEntry | None


class SavedTurn(msgspec.Struct, omit_defaults=True):
    """One turn in the journal, with the checkpoints around it."""

    session: str
    id: str
    prompt: str
    before: str | None = None
    """The checkpoint before the turn, or None if it ran nothing that could change a file."""
    after: str | None = None
    """The checkpoint after the turn. It is None while the turn runs, and after a kill."""
    killed: bool = False
    head: str | None = None
    """The commit that git's HEAD named when the turn ended."""
    git_moved: bool = False
    """The turn moved git's refs. Only format 1 sets this, since it recorded no more than that."""
    undone: bool = False
    # Undo goes to `without`, and redo to `applied`. Each first saves the state that it leaves
    # under the other name, so that even a forced move can be taken back.
    applied: str | None = None
    without: str | None = None
    moving: bool = False
    """An undo or redo began and did not finish."""
    began: float = 0
    ended: float = 0
    between: list[str] = []
    """Checkpoints that were taken in mid-turn, and before each undo and redo."""
    tested: str | None = None
    """The checkpoint at the turn's last test run."""
    foreign: list[bytes] = []
    """Paths that changed in mid-turn, while no command of the turn ran."""
    spared: list[bytes] = []
    """Paths that the last undo or redo was told to leave, so that its reverse leaves them too."""
    unprotected: bool = False
    """The turn could change data that no checkpoint holds."""
    folders: list[bytes] = []
    """Other folders whose journals hold this turn too. An added folder names only the workspace."""
    put_back: list[PutBackFile] = []
    """Each is noted on the last turn that had changed its file, until it is reversed."""

    @property
    def is_open(self) -> bool:
        return self.before is not None and self.after is None

    def checkpoints(self) -> set[str]:
        named = (self.before, self.after, self.applied, self.without, self.tested, *self.between)
        return set(filter(None, named))


class Journal(msgspec.Struct):
    """The content of turns.json."""

    version: int
    workspace: str
    turns: list[SavedTurn]
    """They are in the order in which they last ran, or were undone or redone."""
    dropped: int = 0
    """How many older turns had to make room."""


class CheckpointLimits(msgspec.Struct, frozen=True):
    """The user's settings on what checkpoints hold."""

    file_mb: int = 1024
    total_mb: int = 16384
    exempt: tuple[str, ...] = ()


class _Memory(msgspec.Struct):
    """What the last walk learned.

    It is only a cache: without it, the next walk reads every file.
    """

    checkpoint: str | None
    limits: CheckpointLimits
    folders: dict[bytes, FolderMemo]


@dataclass(frozen=True)
class Taken:
    """A checkpoint that was just taken, and what it leaves out."""

    checkpoint: str
    skipped: dict[bytes, str]
    newly_skipped: dict[bytes, str]
    entries: int


class CheckpointStore:
    """One workspace's checkpoints and turns. Every method must be called within `locked`."""

    def __init__(self, home: Home, workspace: Path, limits: CheckpointLimits) -> None:
        self.workspace = workspace
        self.folder = home.checkpoints / folder_key(workspace)
        self.objects = Objects(self.folder / "git")
        self.turns: list[SavedTurn] = []
        self.dropped = 0
        self._private_folders = home.private_folders
        self._limits = limits

    @contextlib.contextmanager
    def locked(self, action: str) -> Iterator[None]:
        try:
            self.folder.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            self.folder.mkdir(exist_ok=True, mode=0o700)
            with _lock(self.folder):
                journal = read_journal(self.folder)
                self.turns, self.dropped = (journal.turns, journal.dropped) if journal else ([], 0)
                yield
        except (GitFailed, OSError) as error:
            raise UsageError(
                f"Cannot {action}: {str(error).splitlines()[0]}\nIf the disk is full, free some "
                f"space. If {self.folder} is damaged, remove it to start afresh."
            ) from None

    def save(self) -> None:
        place = well_formed(str(self.workspace))
        journal = Journal(FORMAT_VERSION, place, self.turns, self.dropped)
        write_private(self.folder / "turns.json", msgspec.json.encode(journal))

    def take(self, cancel: threading.Event | None = None) -> Taken:
        if not self.objects.exists():
            self.objects.create()
        memory = self._recall()
        half_the_cap = self._limits.total_mb * 2**20 // 2
        size, entries = _totals(memory.folders)
        coverage = Coverage(
            workspace=self.workspace,
            private_folders=self._private_folders,
            exempt=self._limits.exempt,
            max_file_bytes=self._limits.file_mb * 2**20,
            bytes_left=min(half_the_cap - size, shutil.disk_usage(self.folder).free // 2),
            entries_left=MAX_ENTRIES - entries,
            overdraft_bytes=half_the_cap,
        )
        checkpoint = memory.checkpoint
        with contextlib.closing(Writer(self.objects)) as writer:
            scan = Scan(memory.folders, coverage, writer, cancel or threading.Event())
            scan.run()
            if writer.has_changes:
                checkpoint = writer.commit(checkpoint, _large(scan.memos))
        assert checkpoint
        new_size, new_entries = _totals(scan.memos)
        if scan.learned or writer.has_changes:
            if new_size < size - LARGE_BYTES or new_entries < entries - 1000:
                for memo in scan.memos.values():
                    memo.forget_lack_of_room()
            learned = _Memory(checkpoint, self._limits, scan.memos)
            write_private(self.folder / "memory", msgspec.msgpack.encode(learned), durable=False)
        skipped, known = _skipped(scan.memos), _skipped(memory.folders)
        newly_skipped = {path: why for path, why in skipped.items() if path not in known}
        return Taken(checkpoint, skipped, newly_skipped, new_entries)

    def put(self, turn: SavedTurn) -> None:
        """Saves a turn as the latest."""
        self.turns = [*(other for other in self.turns if other.id != turn.id), turn]
        self.save()

    def remove(self, turn: SavedTurn) -> None:
        self.turns = [other for other in self.turns if other.id != turn.id]
        self.save()

    def git_record(self, turn: SavedTurn) -> Path:
        """Returns the file that holds what the turn did to the user's repository."""
        return self.folder / "repository" / turn.id

    def collect(self, latest: str) -> int:
        """Drops the oldest turns until the store fits its cap, and returns how many went."""
        cap, dropped = self._limits.total_mb * 2**20, self.dropped
        if len(self.turns) > MAX_TURNS:
            self.keep_last(MAX_TURNS * 3 // 4, latest)
        elif self.objects.is_fragmented():
            self.keep_last(len(self.turns), latest)
        count = len(self.turns)
        while self.objects.size() > cap and count > 1:
            count = count * 3 // 4
            self._forget_older(count, latest)
            # Reclaiming copies all that stays, so it waits until that can fit.
            if count == 1 or self.objects.size_in_use() <= cap:
                self.objects.reclaim()
        return self.dropped - dropped

    def keep_last(self, count: int, latest: str) -> None:
        """Drops all but the last `count` turns, and those that are running or half undone."""
        self._forget_older(count, latest)
        self.objects.reclaim()

    def _forget_older(self, count: int, latest: str) -> None:
        gone = {turn.id for turn in self.turns[:-count] if not (turn.is_open or turn.moving)}
        records = [self.git_record(turn) for turn in self.turns if turn.id in gone]
        self.turns = [turn for turn in self.turns if turn.id not in gone]
        self.dropped += len(gone)
        self.save()
        for record in records:
            record.unlink(missing_ok=True)
        self.objects.forget_all_but({latest}.union(*(turn.checkpoints() for turn in self.turns)))

    def _recall(self) -> _Memory:
        try:
            memory = msgspec.msgpack.decode((self.folder / "memory").read_bytes(), type=_Memory)
            usable = memory.checkpoint and self.objects.has(memory.checkpoint)
            whole = _large(memory.folders) <= self.objects.large.sizes().keys()
            if usable and whole and memory.limits == self._limits:
                return memory
            logger.info("The cache of the last checkpoint is out of date, so every file is read")
        except FileNotFoundError:
            pass
        except (OSError, ValueError) as error:
            logger.warning("Cannot read the cache of the last checkpoint: %s", error)
        return _Memory(None, self._limits, {})


def forget_prompts(home: Home, session: str) -> None:
    """Removes a session's prompts from every journal. Its turns can still be undone."""
    for folder in home.checkpoints.glob("*/"):
        with _lock(folder):
            try:
                journal = read_journal(folder)
                if journal and (own := [turn for turn in journal.turns if turn.session == session]):
                    for turn in own:
                        turn.prompt = "(a deleted session)"
                    write_private(folder / "turns.json", msgspec.json.encode(journal))
            except UsageError as error:
                logger.warning("A deleted session's prompts may stay in %s: %s", folder, error)


@contextlib.contextmanager
def one_at_a_time(home: Home) -> Iterator[None]:
    """Comes before locking several stores, so that two such callers never wait for each other."""
    with contextlib.ExitStack() as held:
        try:
            home.state.mkdir(parents=True, exist_ok=True, mode=0o700)
            held.enter_context(_lock(home.state, "undo.lock"))
        except OSError as error:
            raise unwritable(home.state, error) from None
        yield


@contextlib.contextmanager
def _lock(folder: Path, name: str = "lock") -> Iterator[None]:
    with open(folder / name, "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


class _StoreVersion(msgspec.Struct):
    version: int


def read_journal(folder: Path) -> Journal | None:
    path = folder / "turns.json"
    if not os.path.exists(path):
        return None
    data = path.read_bytes()
    try:
        if msgspec.json.decode(data, type=_StoreVersion).version > FORMAT_VERSION:
            raise UsageError(f"{path} was written by a newer kimi-agent. Upgrade kimi-agent.")
        return msgspec.json.decode(data, type=Journal)
    except ValueError:
        raise UsageError(f"{path} is damaged. Remove {folder} to start afresh.") from None


def _skipped(memos: dict[bytes, FolderMemo]) -> dict[bytes, str]:
    return {folder + name: why for folder, memo in memos.items() for name, why in memo.skipped}


def _totals(memos: dict[bytes, FolderMemo]) -> tuple[int, int]:
    return sum(memo.size for memo in memos.values()), sum(memo.entries for memo in memos.values())


def _large(memos: dict[bytes, FolderMemo]) -> set[str]:
    return {blob for memo in memos.values() for blob in memo.large}
