"""A job's pseudo-terminal. The host draws its screen; the guest only carries the bytes."""

from __future__ import annotations

import fcntl
import os
import selectors
import struct
import termios
import time
from typing import Any

from . import descendants, waiting
from .frames import Refused

BYTES_PER_SECOND = 2 * 2**20
_SLICE_SECONDS = 0.1
# A read costs about as much as this many bytes, so a flood of tiny writes is slowed as well.
_COST_OF_A_READ = 256
_LOCAL_MODES = 3


class PseudoTerminal:
    """Holds both ends. The program's end stays open here, to see what is left unread in it."""

    def __init__(self, rows: int, columns: int) -> None:
        self.ours, self.theirs = os.openpty()
        fcntl.ioctl(self.ours, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
        self._slice_end = 0.0
        self._spent = 0

    def note_read(self, size: int) -> None:
        now = time.monotonic()
        if now >= self._slice_end:
            self._slice_end, self._spent = now + _SLICE_SECONDS, 0
        self._spent += max(size, _COST_OF_A_READ)

    @property
    def rests_until(self) -> float | None:
        """Says when reading may go on, if it is too fast. Until then the program's writes wait."""
        is_spent = self._spent > BYTES_PER_SECOND * _SLICE_SECONDS
        return self._slice_end if is_spent and time.monotonic() < self._slice_end else None

    def type(self, keys: bytes) -> None:
        try:
            typed = os.write(self.ours, keys)
        except BlockingIOError:
            typed = 0
        if typed < len(keys):
            raise Refused(
                "failed",
                f"The program is not reading, so its terminal took only {typed} of {len(keys)} "
                "bytes. Wait for it, or stop it.",
            )

    def state(self, leader: int, number: int) -> dict[str, Any]:
        """Says how the terminal stands, for the job with that first process and number."""
        # Polling also makes the kernel deliver what was just typed, and wake whoever reads it.
        with selectors.DefaultSelector() as selector:
            selector.register(self.theirs, selectors.EVENT_READ)
            has_unread = bool(selector.select(0))
        pids = descendants.in_foreground(leader, number, os.tcgetpgrp(self.ours))
        busy, reads = waiting.look(pids, os.fstat(self.theirs).st_rdev)
        try:
            modes = termios.tcgetattr(self.ours)[_LOCAL_MODES]
        except termios.error as error:
            raise OSError(*error.args) from None
        return {
            "busy": busy or bool(self.rests_until) or (has_unread and reads in waiting.READING),
            "reads": reads,
            "by_line": bool(modes & termios.ICANON),
            "echoes": bool(modes & termios.ECHO),
        }
