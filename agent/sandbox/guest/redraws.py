"""Keeps only the last frame of each line that a program redraws, as a progress bar does."""

from __future__ import annotations

import re
from typing import Callable

_REDRAWN_LINE = re.compile(rb"(?m)^[^\n]*\r[^\r\n]+")
# Latin letters, or those of most other scripts in UTF-8. Bars and spinners begin with E2.
_WORD = re.compile(rb"[A-Za-z]{2,}|[\xc3-\xe1\xe3-\xed][\x80-\xbf]+")
_ESCAPE = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]")
_MOST_SPARED = 20
_LONGEST_FRAME = 4096


class LastFrames:
    """Filters a stream before it is cut, so that frames cannot crowd out the lines between them."""

    def __init__(self, save: Callable[[bytes], None]) -> None:
        """`save` gets the frames that are dropped, a line each."""
        self._save = save
        self.unfinished = b""
        """The last line, which is held back since it may yet be redrawn."""
        self.dropped = 0
        self._is_binary = False
        self._spared = 0

    def feed(self, data: bytes) -> bytes:
        data, self.unfinished = self.unfinished + data, b""
        self._is_binary = self._is_binary or b"\0" in data
        if self._is_binary:
            return data
        if b"\r" in data:
            data = _REDRAWN_LINE.sub(self._drop, data)
        start = data.rfind(b"\n") + 1
        if len(data) - start > _LONGEST_FRAME:
            return data
        self.unfinished = data[start:]
        return data[:start]

    def _drop(self, line: re.Match[bytes]) -> bytes:
        """Spares a frame with words that the next lacks, as when curl's meter meets its output."""
        frames = [frame for frame in line[0].split(b"\r") if frame]
        kept, dropped = [], []
        for frame, following in zip(frames, frames[1:]):
            own, later = _words(frame), _words(following)
            is_other_text = bool(own) and own.isdisjoint(later)
            if is_other_text or (own - later and self._spared < _MOST_SPARED):
                self._spared += 1
                kept.append(frame)
            else:
                dropped.append(frame + b"\n")
        if dropped:
            self.dropped += len(dropped)
            self._save(b"".join(dropped))
        return b"\n".join([*kept, frames[-1]])


def _words(frame: bytes) -> set[bytes]:
    return set(_WORD.findall(_ESCAPE.sub(b"", frame)))
