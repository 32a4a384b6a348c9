"""Walking the workspace, and saving what changed since the last walk.

Everything is opened relative to its folder's descriptor and without following links, since a
command in the sandbox may swap a file for a link while this runs.
"""

import os
import stat
import threading
import time
from operator import attrgetter

import msgspec

from agent.checkpoints.coverage import GIT_METADATA, Coverage
from agent.checkpoints.entries import Entry, Listing, is_folder
from agent.checkpoints.objects import Writer, blob_id

STAGING_NAME = ".kimi-agent-restore.tmp"
OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW

_stamp = attrgetter("st_ctime_ns", "st_mtime_ns", "st_size", "st_ino")
_UNSETTLED = 0
_UNREADABLE = "unreadable"

_Known = dict[bytes, tuple[int, Entry]]


class FolderMemo(msgspec.Struct, array_like=True):
    """What lets the next walk pass over an unchanged folder."""

    own_stamp: int
    names: bytes
    fingerprint: int
    subfolders: list[bytes]
    skipped: list[tuple[bytes, str]]
    known: msgspec.Raw
    """Each name's stamp and entry. Decoded only when the folder has changed."""


class Cancelled(Exception):
    pass


class Scan:
    def __init__(
        self,
        previous: dict[bytes, FolderMemo],
        coverage: Coverage,
        writer: Writer,
        cancel: threading.Event,
    ) -> None:
        self.memos: dict[bytes, FolderMemo] = {}
        self.learned = False
        self._previous = previous
        self._coverage = coverage
        self._writer = writer
        self._cancel = cancel
        self._began = time.time_ns()

    def run(self) -> None:
        self._visit(os.open(self._coverage.workspace, OPEN_FOLDER), b"")
        for folder in self._previous.keys() - self.memos.keys():
            self._writer.remove_folder(folder)

    def _visit(self, descriptor: int, folder: bytes) -> None:
        try:
            if self._cancel.is_set():
                raise Cancelled
            memo = self.memos[folder] = self._look(descriptor, folder)
            for name in memo.subfolders:
                try:
                    child = os.open(name, OPEN_FOLDER, dir_fd=descriptor)
                except OSError:  # Gone since we looked, which the next walk will see.
                    self._keep_previous(folder + name + b"/")
                else:
                    self._visit(child, folder + name + b"/")
        finally:
            os.close(descriptor)

    def _keep_previous(self, folder: bytes) -> None:
        self.memos |= {key: memo for key, memo in self._previous.items() if key.startswith(folder)}

    def _look(self, descriptor: int, folder: bytes) -> FolderMemo:
        memo, own = self._previous.get(folder), os.fstat(descriptor)
        if memo and memo.own_stamp == hash(_stamp(own)):
            names = memo.names.split(b"/") if memo.names else []
            try:
                stamps = [_stamp(os.lstat(name, dir_fd=descriptor)) for name in names]
                unchanged = hash(tuple(stamps)) == memo.fingerprint
            except OSError:
                unchanged = False
            if unchanged:
                self._coverage.entries_seen += len(names)
                return memo
        known = msgspec.msgpack.decode(memo.known, type=_Known) if memo else None
        return self._examine(descriptor, folder, own, known)

    def _examine(
        self, descriptor: int, folder: bytes, own: os.stat_result, before: _Known | None
    ) -> FolderMemo:
        self.learned = True
        known: _Known = {}
        stamps = []
        for name in sorted(map(os.fsencode, os.listdir(descriptor))):
            if name == STAGING_NAME.encode():
                continue
            old_stamp, old = (before or {}).get(name, (_UNSETTLED, None))
            try:
                status = os.lstat(name, dir_fd=descriptor)
                unchanged = old and old_stamp == hash(_stamp(status))
                entry = (
                    old if old and unchanged else self._save(descriptor, folder, name, status, old)
                )
            except FileNotFoundError:
                continue
            known[name] = (self._settled_stamp(status), entry)
            stamps.append(_stamp(status))
        self._coverage.entries_seen += len(known)
        entries = {name: entry for name, (_, entry) in known.items()}
        if before is None or entries != {name: entry for name, (_, entry) in before.items()}:
            self._writer.set_folder(Listing(folder, entries))
        settled = all(stamp != _UNSETTLED for stamp, _ in known.values())
        return FolderMemo(
            self._settled_stamp(own) if settled else _UNSETTLED,
            b"/".join(known),
            hash(tuple(stamps)),
            [name for name, entry in entries.items() if entry.kind == "folder"],
            [(name, entry.reason) for name, entry in entries.items() if entry.reason],
            msgspec.Raw(msgspec.msgpack.encode(known)),
        )

    def _settled_stamp(self, status: os.stat_result) -> int:
        """Something changed within the clock's last tick can change again under the same stamp."""
        tick = 50_000_000 if status.st_ctime_ns % 10**9 else 2 * 10**9
        return hash(_stamp(status)) if status.st_ctime_ns < self._began - tick else _UNSETTLED

    def _save(
        self, descriptor: int, folder: bytes, name: bytes, status: os.stat_result, old: Entry | None
    ) -> Entry:
        if name == b".git":
            return Entry("skipped", reason=GIT_METADATA)
        mode = stat.S_IMODE(status.st_mode)
        try:
            if stat.S_ISDIR(status.st_mode):
                reason = self._judge_folder(descriptor, folder, name, old)
                return Entry("skipped", reason=reason) if reason else Entry("folder", mode)
            if stat.S_ISLNK(status.st_mode):
                return Entry("link", 0, self._store(os.readlink(name, dir_fd=descriptor), old))
            if not stat.S_ISREG(status.st_mode):
                return Entry("skipped", reason="not a regular file")
            if reason := self._coverage.skip_file(status.st_size, bool(old and old.kind == "file")):
                return Entry("skipped", 0, f"{status.st_size}:{status.st_mtime_ns}", reason)
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            with open(os.open(name, flags, dir_fd=descriptor), "rb") as file:
                data = file.read(status.st_size + 2**20)
        except FileNotFoundError:
            raise
        except OSError:
            return Entry("skipped", reason=_UNREADABLE)
        return Entry("file", mode, self._store(data or b"", old))

    def _judge_folder(
        self, descriptor: int, folder: bytes, name: bytes, old: Entry | None
    ) -> str | None:
        if old and old.kind == "skipped" and not old.blob and old.reason != _UNREADABLE:
            return old.reason
        if not os.access(name, os.R_OK | os.X_OK, dir_fd=descriptor):
            return _UNREADABLE
        if is_folder(old):
            return None
        child = os.open(name, OPEN_FOLDER, dir_fd=descriptor)
        try:
            return self._coverage.skip_folder(os.fsdecode(folder + name), os.listdir(child))
        finally:
            os.close(child)

    def _store(self, data: bytes, old: Entry | None) -> str:
        blob = blob_id(data)
        if not old or old.blob != blob:
            self._writer.add_blob(data)
        return blob
