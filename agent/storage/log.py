"""The session log: append-only, owner-only, with one writer."""

import contextlib
import fcntl
import logging
import os
import time
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

import msgspec

from agent.errors import UsageError
from agent.storage.migrations import add_user_answers
from agent.storage.paths import unwritable
from agent.storage.records import (
    FORMAT_VERSION,
    AnyRecord,
    AssistantMessage,
    CallResult,
    CallStarted,
    Charge,
    CompactionSummary,
    Header,
    ImagesDropped,
    Note,
    Record,
    RequestsUnderWay,
    TurnUndone,
    UserCommand,
)

logger = logging.getLogger(__name__)


_ENCODER = msgspec.json.Encoder()
_DECODER: msgspec.json.Decoder[Record] = msgspec.json.Decoder(AnyRecord)
_SUMMARISED = (
    *(AssistantMessage, CallResult, CallStarted, CompactionSummary, UserCommand),
    *(Charge, RequestsUnderWay),
)
_SHED = Note("")


class _LogVersion(msgspec.Struct):
    version: int


class Contents(NamedTuple):
    header: Header
    records: list[Record]
    unreadable_lines: list[int]
    ends_mid_line: bool


class SessionLog:
    def __init__(self, path: Path, descriptor: int, header: Header) -> None:
        self.path = path
        self.header = header
        self.records: list[Record] = []
        """The records that follow the header."""
        self.unreadable_lines: list[int] = []
        self._descriptor = descriptor
        self._line_open = False
        self._staged: Path | None = None
        self._has_shed = False

    @classmethod
    def create(cls, path: Path, header: Header) -> Self:
        """Creates a log. It gets its name only with its first record, so no stored log is empty."""
        staged = path.with_suffix(".new")
        try:
            path.parent.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            path.parent.mkdir(exist_ok=True, mode=0o700)
            descriptor = os.open(staged, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_TRUNC, 0o600)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            _write_all(descriptor, _ENCODER.encode(header) + b"\n")
        except OSError as error:
            with contextlib.suppress(OSError):
                staged.unlink()
            raise unwritable(path, error) from None
        log = cls(path, descriptor, header)
        log._staged = staged
        return log

    @classmethod
    def open(cls, path: Path) -> Self:
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_APPEND)
        except OSError as error:
            raise unwritable(path, error) from None
        try:
            _lock(descriptor)
            return cls._load(path, descriptor)
        except BlockingIOError:
            os.close(descriptor)
            raise UsageError(
                f"Session {path.stem} is in use by another kimi-agent. "
                "Use it there, close that, or start a new session. "
                "After the UI has closed, a job may keep it open: resume it there, and see /jobs."
            ) from None
        except BaseException:
            os.close(descriptor)
            raise

    @classmethod
    def _load(cls, path: Path, descriptor: int) -> Self:
        with open(descriptor, "rb", closefd=False) as file:
            contents = _parse(path, file)
        if unreadable := contents.unreadable_lines:
            logger.warning("%s has unreadable lines, from line %d", path, unreadable[0])
        log = cls(path, descriptor, contents.header)
        log.records = contents.records
        log.unreadable_lines = contents.unreadable_lines
        log._line_open = contents.ends_mid_line
        return log

    def append(self, record: Record) -> None:
        # A cut record is closed off, not removed: no byte of a log is ever rewritten.
        data = _ENCODER.encode(record) + b"\n"
        if self._line_open:
            data = b"\n" + data
        self._line_open = True
        try:
            _write_all(self._descriptor, data)
            if self._staged:
                self._staged.rename(self.path)
                self._staged = None
        except OSError as error:
            raise unwritable(self.path, error) from None
        self._line_open = False
        if isinstance(record, CompactionSummary):
            self._shed()
        elif isinstance(record, ImagesDropped):
            self._shed_images(record.keep)
        self.records.append(record)
        if isinstance(record, TurnUndone):
            self.recall()

    def recall(self) -> list[Record]:
        """Returns all the records, and reads again what was dropped from memory."""
        if self._has_shed:
            self.records[:], self._has_shed = read_log(self.path).records, False
        return self.records

    def _shed(self) -> None:
        """Drops summarised records from memory, so that it stays bounded. The file keeps them."""
        self.records[:] = [_SHED if isinstance(r, _SUMMARISED) else r for r in self.records]
        self._has_shed = True

    def _shed_images(self, keep: int) -> None:
        """Drops from memory the images of results that no request shows any more."""
        for index, record in reversed(list(enumerate(self.records))):
            if keep and isinstance(record, TurnUndone):
                return  # Before it, an undone turn's images could be counted among those kept.
            if not (isinstance(record, CallResult) and record.images):
                continue
            if keep:
                keep -= 1
            else:
                self.records[index] = msgspec.structs.replace(record, images=("",), clips=())
                self._has_shed = True

    def sync(self) -> None:
        """Flushes the log to disk, so that it survives a power cut as well as a kill."""
        try:
            os.fsync(self._descriptor)
        except OSError as error:
            logger.warning("Cannot flush %s to disk: %s", self.path, error)

    def close(self) -> None:
        if self._staged:
            self._staged.unlink(missing_ok=True)
        os.close(self._descriptor)


def read_log(path: Path) -> Contents:
    """Reads a log. This takes no lock, so the session may be running."""
    try:
        with open(path, "rb") as file:
            return _parse(path, file)
    except OSError as error:
        raise _unreadable(path, error) from None


def read_header(path: Path) -> Header:
    try:
        with open(path, "rb") as file:
            return parse_header(path, file.readline())
    except OSError as error:
        raise _unreadable(path, error) from None


def _unreadable(path: Path, error: OSError) -> UsageError:
    return UsageError(f"Cannot read {path}: {error.strerror}. Correct the permissions.")


def parse_record(line: bytes) -> Record | None:
    try:
        return _DECODER.decode(line)
    except (ValueError, RecursionError):
        return None


def _parse(path: Path, file: BinaryIO) -> Contents:
    line = file.readline()
    header, records, unreadable = parse_header(path, line), [], []
    for number, line in enumerate(file, start=2):
        if record := parse_record(line):
            records.append(record)
        else:
            unreadable.append(number)
    add_user_answers(records)
    return Contents(header, records, unreadable, not line.endswith(b"\n"))


def parse_header(path: Path, line: bytes) -> Header:
    try:
        version = msgspec.json.decode(line, type=_LogVersion).version
        if version > FORMAT_VERSION:
            raise UsageError(
                f"{path} has format {version}, and this kimi-agent reads up to {FORMAT_VERSION}. "
                "Upgrade kimi-agent."
            )
        return msgspec.json.decode(line, type=Header)
    except (ValueError, RecursionError):
        raise UsageError(
            f"The first line of {path} is damaged. Restore the file, or start a new session."
        ) from None


def _lock(descriptor: int) -> None:
    """Takes the lock, and retries for a second: its holder may be leaving, or only testing it."""
    for _ in range(20):
        with contextlib.suppress(BlockingIOError):
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.05)
    raise BlockingIOError


def _write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]
