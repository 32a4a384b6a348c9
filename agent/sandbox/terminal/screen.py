"""A terminal's screen as text, with the lines that have scrolled off it."""

import asyncio
import time
from collections import deque
from collections.abc import Iterable

from agent.sandbox.terminal.emulator import Emulator, Row

ROWS, COLUMNS = 40, 100
MOST_SCROLLED_ROWS = 200
_PIECE_BYTES = 512
_MOST_DRAWING_SECONDS = 1.0


class TerminalScreen:
    def __init__(self) -> None:
        self.emulator = Emulator(ROWS, COLUMNS, self._keep)
        self._scrolled: deque[Row] = deque(maxlen=MOST_SCROLLED_ROWS)
        self._reported: deque[Row] = deque()
        """The rows of the last report that are still on the screen. They are not told twice."""
        self._has_lost_some = False

    async def draw(self, data: bytes, after_a_gap: bool) -> None:
        """Draws in small pieces, so that other work goes on, and gives up on what is too slow."""
        earlier = data.rsplit(b"\n", 2 * (ROWS + MOST_SCROLLED_ROWS))[0]
        # Lines that would only scroll away are not worth drawing, unless they switch a mode.
        is_plain = not self.emulator.is_full_screen and b"\x1b[?" not in earlier
        if is_plain and b"\n" in earlier:
            data, after_a_gap = data[len(earlier) :], True
        if after_a_gap:
            self._lose_earlier_rows()
        spent = 0.0
        for start in range(0, len(data), _PIECE_BYTES):
            if spent > _MOST_DRAWING_SECONDS and start + _PIECE_BYTES < len(data):
                self._lose_earlier_rows()
                continue
            began = time.thread_time()
            self.emulator.feed(data[start : start + _PIECE_BYTES])
            spent += time.thread_time() - began
            await asyncio.sleep(0)

    def text(self) -> str:
        """Returns what a person would see now."""
        rows = self._rows()
        start = []  # A line is always whole, or a key that began above the screen would show.
        for row in reversed(self._scrolled):
            if not row.wraps or self.emulator.is_full_screen:
                break
            start.append(row)
        return _joined([*reversed(start), *rows])

    def report(self) -> tuple[str, bool]:
        """Returns the screen below what has left it since the last report, and if that is all."""
        if self.emulator.is_full_screen:
            return self.text(), True
        rows, is_whole = self._rows(), not self._has_lost_some
        text = _joined([*self._scrolled, *rows])
        unfinished: deque[Row] = deque(maxlen=MOST_SCROLLED_ROWS)
        while self._scrolled and self._scrolled[-1].wraps:
            unfinished.appendleft(self._scrolled.pop())
        self._scrolled, self._reported, self._has_lost_some = unfinished, deque(rows), False
        return text, is_whole

    def cursor(self) -> tuple[int, int]:
        """Returns the cursor's line and column in `text`, counted from 1."""
        cursor = self.emulator.cursor
        line, column = 1, cursor.x + 1
        above = self._rows()[: cursor.y]
        line += sum(not row.wraps for row in above)
        while above and above.pop().wraps:
            column += COLUMNS
        return line, column

    def _rows(self) -> list[Row]:
        return [self.emulator.row(y) for y in range(ROWS)]

    def _keep(self, row: Row) -> None:
        was_reported = self._reported and self._reported.popleft() == row
        if was_reported and not (row.wraps or self._scrolled):
            return
        self._has_lost_some |= len(self._scrolled) == MOST_SCROLLED_ROWS
        self._scrolled.append(row)

    def _lose_earlier_rows(self) -> None:
        self._has_lost_some = True
        self._scrolled.clear()
        self._reported.clear()


def _joined(rows: Iterable[Row]) -> str:
    return "".join(row.text if row.wraps else f"{row.text}\n" for row in rows).rstrip()
