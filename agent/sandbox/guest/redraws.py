"""Keeps only the last frame of each line that a program redraws, as a progress bar does."""

from __future__ import annotations

import re

_EARLIER_FRAMES = re.compile(rb"(?m)^[^\n]*\r(?=[^\r\n])")
_LONGEST_FRAME = 4096


class LastFrames:
    """Filters a stream before it is cut, so that frames cannot crowd out the lines between them."""

    def __init__(self) -> None:
        self.unfinished = b""
        """The last line, which is held back since it may yet be redrawn."""
        self.dropped = 0
        self._is_binary = False

    def feed(self, data: bytes) -> bytes:
        data, self.unfinished = self.unfinished + data, b""
        self._is_binary = self._is_binary or b"\0" in data
        if self._is_binary:
            return data
        if b"\r" in data:
            data = _EARLIER_FRAMES.sub(self._drop, data)
        start = data.rfind(b"\n") + 1
        if len(data) - start > _LONGEST_FRAME:
            return data
        self.unfinished = data[start:]
        return data[:start]

    def _drop(self, frames: re.Match[bytes]) -> bytes:
        self.dropped += sum(map(bool, frames[0].split(b"\r")))
        return b""
