"""One workspace's checkpoints, and the journal of turns that refers to them."""

import contextlib
import fcntl
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from agent.checkpoints.coverage import Coverage
from agent.checkpoints.entries import FORMAT_VERSION
from agent.checkpoints.objects import Objects, Writer
from agent.checkpoints.scan import FolderMemo, Scan
from agent.errors import UsageError
from agent.hostgit import GitFailed
from agent.paths import Home, folder_key, write_private
from agent.text import well_formed

_MAX_TURNS = 200


class Turn(msgspec.Struct, omit_defaults=True):
    session: str
    id: str
    prompt: str
    before: str | None = None
    """None for a turn that ran nothing that could change a file."""
    after: str | None = None
    """None while the turn runs, and after a kill."""
    killed: bool = False
    git_moved: bool = False
    undone: bool = False
    # Undo goes to `without`, and redo to `applied`. Each first saves the state that it leaves
    # under the other name, so that even a forced move can be taken back.
    applied: str | None = None
    without: str | None = None
    moving: bool = False
    """An undo or redo began and did not finish."""

    def checkpoints(self) -> set[str]:
        return set(filter(None, (self.before, self.after, self.applied, self.without)))


class Journal(msgspec.Struct):
    version: int
    workspace: str
    turns: list[Turn]
    """In the order in which they last ran, or were undone or redone."""


class _Memory(msgspec.Struct):
    """Only a cache: without it, the next checkpoint reads every file."""

    checkpoint: str | None
    max_file_bytes: int
    folders: dict[bytes, FolderMemo]


@dataclass(frozen=True)
class Limits:
    file_mb: int = 10
    total_mb: int = 2048


@dataclass(frozen=True)
class Taken:
    checkpoint: str
    skipped: dict[bytes, str]
    newly_skipped: dict[bytes, str]


class Store:
    """Everything but the constructor needs `locked`."""

    def __init__(self, home: Home, workspace: Path, limits: Limits) -> None:
        self.workspace = workspace
        self.folder = home.checkpoints / folder_key(workspace)
        self.objects = Objects(self.folder / "git")
        self.turns: list[Turn] = []
        self._private_folders = home.private_folders
        self._limits = limits

    @contextlib.contextmanager
    def locked(self, action: str) -> Iterator[None]:
        try:
            self.folder.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            self.folder.mkdir(exist_ok=True, mode=0o700)
            with open(self.folder / "lock", "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                journal = read_journal(self.folder)
                self.turns = journal.turns if journal else []
                yield
        except (GitFailed, OSError) as error:
            raise UsageError(
                f"Cannot {action}: {str(error).splitlines()[0]}\nIf the disk is full, free some "
                f"space. If {self.folder} is damaged, remove it to start afresh."
            ) from None

    def save(self) -> None:
        journal = Journal(FORMAT_VERSION, well_formed(str(self.workspace)), self.turns)
        write_private(self.folder / "turns.json", msgspec.json.encode(journal))

    def take(self, cancel: threading.Event | None = None) -> Taken:
        if not self.objects.exists():
            self.objects.create()
        memory = self._recall()
        coverage = Coverage(
            self.workspace,
            self._private_folders,
            memory.max_file_bytes,
            bytes_left=self._limits.total_mb * 2**20 // 2,
        )
        with contextlib.closing(Writer(self.objects)) as writer:
            scan = Scan(memory.folders, coverage, writer, cancel or threading.Event())
            scan.run()
            checkpoint = (
                writer.commit(memory.checkpoint) if writer.has_changes else memory.checkpoint
            )
        assert checkpoint
        if scan.learned or writer.has_changes:
            learned = _Memory(checkpoint, memory.max_file_bytes, scan.memos)
            write_private(self.folder / "memory", msgspec.msgpack.encode(learned), durable=False)
        skipped, known = _skipped(scan.memos), _skipped(memory.folders)
        return Taken(checkpoint, skipped, {p: why for p, why in skipped.items() if p not in known})

    def collect(self, latest: str) -> None:
        """Drop the oldest turns until the store fits its cap. The last one always stays."""
        cap = self._limits.total_mb * 2**20
        if len(self.turns) > _MAX_TURNS:
            self.keep_last(_MAX_TURNS * 3 // 4, latest)
        elif self.objects.is_fragmented():
            self.keep_last(len(self.turns), latest)
        while self.objects.size() > cap and len(self.turns) > 1:
            self.keep_last(len(self.turns) // 2, latest)

    def keep_last(self, count: int, latest: str) -> None:
        self.turns = self.turns[-count:]
        self.save()
        self.objects.forget_all_but({latest}.union(*(turn.checkpoints() for turn in self.turns)))
        self.objects.reclaim()

    def _recall(self) -> _Memory:
        max_file_bytes = self._limits.file_mb * 2**20
        with contextlib.suppress(OSError, ValueError):
            memory = msgspec.msgpack.decode((self.folder / "memory").read_bytes(), type=_Memory)
            usable = memory.checkpoint and self.objects.has(memory.checkpoint)
            if usable and memory.max_file_bytes == max_file_bytes:
                return memory
        return _Memory(None, max_file_bytes, {})


class _Versioned(msgspec.Struct):
    version: int


def read_journal(folder: Path) -> Journal | None:
    path = folder / "turns.json"
    if not os.path.exists(path):
        return None
    data = path.read_bytes()
    try:
        if msgspec.json.decode(data, type=_Versioned).version > FORMAT_VERSION:
            raise UsageError(f"{path} was written by a newer kimi-agent. Upgrade kimi-agent.")
        return msgspec.json.decode(data, type=Journal)
    except ValueError:
        raise UsageError(f"{path} is damaged. Remove {folder} to start afresh.") from None


def _skipped(memos: dict[bytes, FolderMemo]) -> dict[bytes, str]:
    return {folder + name: why for folder, memo in memos.items() for name, why in memo.skipped}
