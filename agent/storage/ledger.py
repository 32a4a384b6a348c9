"""What all sessions have spent in a day: spending/DATE.jsonl, to which every process appends.

A request adds its likely cost before it goes out, and the difference from its real cost afterwards.
So the sum holds the requests that are under way, and those whose process was killed.
"""

import contextlib
import fcntl
import logging
import os
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path
from typing import BinaryIO

import msgspec

from agent.errors import UsageError
from agent.storage.paths import make_private_folder, unwritable

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_KEPT = timedelta(days=31)


class _Entry(msgspec.Struct):
    version: int
    usd: float = 0.0


class DayLedger:
    def __init__(self, folder: Path, day: date) -> None:
        self.day = day
        self._path = folder / f"{day}.jsonl"
        self._total = 0.0
        self._bytes_read = 0

    def total(self) -> float:
        with self._locked() as file:
            return self._read_on(file)

    def add(self, usd: float, if_below: float | None = None) -> bool:
        """Adds an amount, unless the total has reached `if_below`. No process can come between."""
        with self._locked() as file:
            if if_below is not None and self._read_on(file) >= if_below:
                return False
            if not (size := file.seek(0, os.SEEK_END)):
                self._forget_old_days()
            is_cut = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
            line = msgspec.json.encode(_Entry(FORMAT_VERSION, round(usd, 12))) + b"\n"
            file.write(b"\n" + line if is_cut else line)
        return True

    @contextlib.contextmanager
    def _locked(self) -> Iterator[BinaryIO]:
        make_private_folder(self._path.parent)
        try:
            with open(self._path, "a+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                yield file
        except OSError as error:
            raise unwritable(self._path, error) from None

    def _read_on(self, file: BinaryIO) -> float:
        """Reads only what is new since the last time."""
        if file.seek(0, os.SEEK_END) < self._bytes_read:  # The user has removed it.
            self._total, self._bytes_read = 0.0, 0
        file.seek(self._bytes_read)
        added = sum(self._amount(line) for line in file if line.strip())
        self._total, self._bytes_read = round(self._total + added, 12), file.tell()
        return self._total

    def _amount(self, line: bytes) -> float:
        try:
            entry = msgspec.json.decode(line, type=_Entry)
        except (ValueError, RecursionError):
            logger.warning("Passed over a damaged line in %s", self._path)
            return 0.0
        if entry.version > FORMAT_VERSION:
            raise UsageError(
                f"{self._path} has format {entry.version}, so `daily_budget` cannot be kept. "
                "Upgrade kimi-agent."
            )
        return entry.usd

    def _forget_old_days(self) -> None:
        for path in self._path.parent.glob("????-??-??.jsonl"):
            if path.stem < str(self.day - _KEPT):
                path.unlink(missing_ok=True)
