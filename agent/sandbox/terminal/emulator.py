"""Adds to pyte what programs expect of an xterm, and keeps from it what it would misread."""

import codecs
import contextlib
import copy
import re
import unicodedata
from collections.abc import Callable
from typing import Any, NamedTuple

import pyte
from pyte.screens import Margins
from wcwidth import wcwidth

_LONGEST_SEQUENCE = 4096
_MOST_MARKS_ON_A_LETTER = 8
_ALTERNATE_SCREEN = {47, 1047, 1049}
_APPLICATION_KEYS = 1
# The private modes that move the cursor. Of the others, pyte would resize the screen for one.
_CURSOR_MODES = {6, 7}
_STRING = r"\x1b[]PX^_][^\x07\x1b]*"
_SEQUENCE = re.compile(rf"({_STRING}(?:\x07|\x1b\\)|\x1b\[[0-?]*[ -/]*[@-~]|\x1b[ -/]*[0-~])")
_UNFINISHED = re.compile(rf"(?:{_STRING}\x1b?|\x1b\[[0-?]*[ -/]*|\x1b[ -/]*)\Z")
# Colours are left out, since nobody is shown them.
_UNDERSTOOD = re.compile(r"\x1b(?:\[\??[0-9;]{0,40}[@-ln-~]|[78DEHMc]|\([B0])")
_IGNORED_CONTROLS = re.compile("[\x00-\x07\x0e-\x1f\x7f-\x9f]")


class Row(NamedTuple):
    text: str
    wraps: bool
    """The line goes on in the next row."""


class Emulator(pyte.Screen):
    """A screen that is fed with bytes. It hands each row that scrolls away to `on_scroll`."""

    def __init__(self, rows: int, columns: int, on_scroll: Callable[[Row], None]) -> None:
        super().__init__(columns, rows)
        self.replies = ""
        """The answers to what the program has asked its terminal."""
        self.has_application_keys = False
        self._on_scroll = on_scroll
        self._behind: tuple[dict[int, Any], pyte.screens.Cursor] | None = None
        self._is_drawing = False
        self._last_drawn = " "
        self._unfinished = ""
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._stream = _Parser(self)
        self._stream.use_utf8 = False  # It is given text, and would ignore the box-drawing set.

    @property
    def is_full_screen(self) -> bool:
        return self._behind is not None

    def feed(self, data: bytes) -> None:
        text, self._unfinished = self._unfinished + self._decoder.decode(data), ""
        if (rest := _UNFINISHED.search(text)) and len(rest[0]) <= _LONGEST_SEQUENCE:
            text, self._unfinished = text[: rest.start()], rest[0]
        for index, part in enumerate(_SEQUENCE.split(text)):
            if index % 2 == 0:
                self._stream.feed(_IGNORED_CONTROLS.sub("", part))
            elif _UNDERSTOOD.fullmatch(part):
                # pyte raises these for arguments that it does not expect, and then recovers.
                with contextlib.suppress(TypeError, UnboundLocalError, AssertionError):
                    self._stream.feed(part)

    def row(self, y: int) -> Row:
        cells = self.buffer[y]
        width = min(max(cells, default=-1) + 1, self.columns)
        text = "".join([cells[x].data for x in range(width)])
        wraps = getattr(cells, "wraps", False)
        return Row(text if wraps else text.rstrip(), wraps)

    def draw(self, data: str) -> None:
        self._is_drawing = True
        if data.isascii():
            super().draw(data)
        else:
            # pyte drops the rest of a text after a character that has no width.
            for character in filter(self._has_room_for, data):
                super().draw(character)
        self._is_drawing, self._last_drawn = False, data[-1:]

    def _has_room_for(self, character: str) -> bool:
        if wcwidth(character) > 0:
            return True
        letter = self.buffer[self.cursor.y][self.cursor.x - 1].data if self.cursor.x else ""
        return bool(unicodedata.combining(character)) and 0 < len(letter) < _MOST_MARKS_ON_A_LETTER

    def linefeed(self) -> None:
        if self._is_drawing:
            self._set_wrapping(True)
        super().linefeed()

    def _set_wrapping(self, wraps: bool) -> None:
        vars(self.buffer[self.cursor.y])["wraps"] = wraps  # On the row, so that it scrolls along.

    def index(self) -> None:
        top, bottom = self.margins or (0, self.lines - 1)
        if top == 0 and self.cursor.y == bottom and not self.is_full_screen:
            self._on_scroll(self.row(0))
        super().index()

    def erase_in_line(self, how: int = 0, private: bool = False) -> None:
        if how != 1:
            self._set_wrapping(False)
        super().erase_in_line(how)

    def erase_in_display(self, how: int = 0, *args: Any, **kwargs: Any) -> None:
        rows = {0: range(self.cursor.y + 1, self.lines), 1: range(self.cursor.y)}
        for y in range(self.lines) if how == 2 else rows.get(how, ()):
            self.buffer.pop(y, None)
        if how in rows:
            self.erase_in_line(how)

    def save_cursor(self) -> None:
        self.savepoints.clear()  # An xterm keeps one, and pyte would keep them all.
        super().save_cursor()

    def restore_cursor(self) -> None:
        super().restore_cursor()
        self.save_cursor()

    def set_mode(self, *modes: int, **kwargs: Any) -> None:
        super().set_mode(*self._switch(modes, True, **kwargs), **kwargs)

    def reset_mode(self, *modes: int, **kwargs: Any) -> None:
        super().reset_mode(*self._switch(modes, False, **kwargs), **kwargs)

    def _switch(self, modes: tuple[int, ...], on: bool, private: bool = False) -> set[int]:
        """Switches the modes that pyte lacks, and returns those that are left to it."""
        if not private:
            return {pyte.modes.IRM, pyte.modes.LNM}.intersection(modes)
        if _APPLICATION_KEYS in modes:
            self.has_application_keys = on
        if _ALTERNATE_SCREEN.intersection(modes):
            if on and not self._behind:
                self._behind = dict(self.buffer), copy.copy(self.cursor)
                self.buffer.clear()
            elif self._behind and not on:
                (rows, self.cursor), self._behind = self._behind, None
                self.buffer.clear()
                self.buffer.update(rows)
        return _CURSOR_MODES.intersection(modes)

    def delete_lines(self, count: int | None = None) -> None:
        for y in range(self.lines):  # pyte would leave a row in place if an empty one follows.
            self.buffer[y]
        super().delete_lines(count)

    def scroll_up(self, count: int = 0) -> None:
        self._at_the_top(self.delete_lines, count)

    def scroll_down(self, count: int = 0) -> None:
        self._at_the_top(self.insert_lines, count)

    def _at_the_top(self, change: Callable[[int], None], count: int) -> None:
        cursor = copy.copy(self.cursor)
        self.cursor.y = (self.margins or Margins(0, 0)).top
        change(count)
        self.cursor = cursor

    def repeat(self, count: int = 0) -> None:
        self.draw(self._last_drawn * min(count or 1, self.columns))

    def write_process_input(self, data: str) -> None:
        if len(self.replies) < 100:
            self.replies += data


class _Parser(pyte.Stream):
    csi = pyte.Stream.csi | {"S": "scroll_up", "T": "scroll_down", "b": "repeat"}
