"""Keeps a command's output in bounded memory, as a head and a tail, and spills it to a file."""

from __future__ import annotations

import contextlib
import os
from typing import Any, BinaryIO

from .redraws import LastFrames

SPILL_BYTES = 8 * 2**20
_SPILLS_KEPT = 20
_RECENT_BYTES = 16 * 2**10


class SpillFolder:
    """Makes numbered files for long outputs, and keeps only the latest."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._count = 0

    def create(self) -> BinaryIO:
        self._count += 1
        os.makedirs(self._path, exist_ok=True)
        with contextlib.suppress(OSError):
            os.unlink(self._name(self._count - _SPILLS_KEPT))
        return open(self._name(self._count), "wb", buffering=0)

    def _name(self, number: int) -> str:
        return os.path.join(self._path, f"{number}.log")


class OutputCapture:
    """Collects one command's output."""

    def __init__(self, limit: int, spills: SpillFolder | None, last_frames: bool = False) -> None:
        """Without `spills`, only the tail is kept. With `last_frames`, redrawn text is dropped."""
        self._head_size = limit // 3 if spills else 0
        self._drops_frames = last_frames
        self._limit = limit
        self._spills = spills
        self._recent = b""
        self._reset()

    def _reset(self) -> None:
        self._kept = bytearray()
        self._total = 0
        self._spill: BinaryIO | None = None
        self._spilled = 0
        self._frames = LastFrames(self._save_frames)
        self._frames_file: BinaryIO | None = None

    def _save_frames(self, frames: bytes) -> None:
        with contextlib.suppress(OSError):
            if self._spills and not self._frames_file:
                self._frames_file = self._spills.create()
            if self._frames_file and self._frames_file.tell() < SPILL_BYTES:
                self._frames_file.write(frames)

    def add(self, data: bytes) -> None:
        self._keep(self._frames.feed(data) if self._drops_frames else data)

    def _keep(self, data: bytes) -> None:
        overflowed_before = self._total > self._limit
        self._total += len(data)
        self._kept += data
        self._recent = (self._recent + data[-_RECENT_BYTES:])[-_RECENT_BYTES:]
        if self._total > self._limit:
            # A full disk costs the spill file, not the result.
            with contextlib.suppress(OSError):
                if self._spills and not overflowed_before:
                    self._spill = self._spills.create()
                    data = bytes(self._kept)
                if self._spill and self._spilled < SPILL_BYTES:
                    self._spilled += self._spill.write(data[: SPILL_BYTES - self._spilled])
            if len(self._kept) > 2 * self._limit:  # Not each time, since it moves all the rest.
                self._trim()

    @property
    def is_full(self) -> bool:
        return self._total > self._limit

    def _trim(self) -> None:
        del self._kept[self._head_size : self._head_size + max(0, len(self._kept) - self._limit)]

    def tail(self) -> bytes:
        return (bytes(self._kept[-1500:]) + self._frames.unfinished)[-1500:]

    def recent(self) -> bytes:
        """Returns the end of all the output, also of what was taken."""
        return (self._recent + self._frames.unfinished)[-_RECENT_BYTES:]

    def take(self) -> tuple[dict[str, Any], bytes]:
        """Hands over what has come since the last call."""
        self._keep(self._frames.unfinished)
        self._trim()
        kept = bytes(self._kept)
        facts = {
            "omitted": self._total - len(kept),
            "omitted_at": self._head_size,
            "spill": self._spill.name if self._spill else None,
            "spilled": self._spilled,
            "redrawn": self._frames.dropped,
            "frames": self._frames_file.name if self._frames_file else None,
        }
        for file in filter(None, (self._spill, self._frames_file)):
            file.close()
        self._reset()
        return facts, kept
