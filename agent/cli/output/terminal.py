"""Printing. All text is escaped first, since much of it comes from models and files."""

import logging
import os
import sys
from typing import Literal, TextIO

from agent.cli.output.ci_logs import break_commands, holds_command, is_log
from agent.text.escaping import printable

logger = logging.getLogger(__name__)


Style = Literal["plain", "bold", "dim", "red", "green", "yellow", "cyan"]
_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}
_LONGEST_COMMAND = 100

lost_output: list[str] = []
"""The reasons why stdout could not be written. They are reported when the command ends."""


class Terminal:
    def __init__(self, stream: TextIO, in_ci: bool = False, label: str = "") -> None:
        """A `label` goes before each line, so that several terminals can share a stream."""
        terminal = stream.isatty() and os.environ.get("TERM") != "dumb"
        self.live = terminal and not label
        self._label = label
        self._in_ci = in_ci or is_log(stream)
        self._recent = ""  # A reply comes in pieces, and a command can lie across them.
        self._stream = stream
        self._colour = terminal and not os.environ.get("NO_COLOR")
        self._line_open = False
        self._status_shown = False

    def write(self, text: str, style: Style = "plain") -> None:
        shown = printable(text)
        if self._in_ci:
            before = "" if self._status_shown else self._recent
            shown = break_commands(shown, before)
            self._recent = (before + shown)[-_LONGEST_COMMAND:]
        if self._colour and style != "plain":
            shown = f"\x1b[{_CODES[style]}m{shown}\x1b[0m"
        self._send(shown)
        if text:
            self._line_open = not text.endswith("\n")

    def line(self, text: str = "", style: Style = "plain") -> None:
        self.end_line()
        self.write(self._label + text, style)
        self.write("\n")

    def end_line(self) -> None:
        self.write("\n" if self._line_open else "")

    def status(self, text: str) -> None:
        """Shows a line that the next output replaces, on a live terminal only."""
        if self.live:
            self.end_line()
            width = os.get_terminal_size(self._stream.fileno()).columns or 80
            self.write(printable(" ".join(text.split()))[: width - 1], "dim")
            self._line_open, self._status_shown = False, True

    def progress(self, text: str, transient: bool = False) -> None:
        """Shows progress. On a live terminal, steps stay and their details pass by on one line."""
        if self.live and transient:
            self.status(text)
        else:
            self.line(text, "dim")

    def diff(self, diff: str, margin: str = "") -> None:
        styles: dict[str, Style] = {"+": "green", "-": "red", "@": "cyan"}
        for line in diff.split("\n"):
            self.line(margin + line, styles.get(line[:1], "dim"))

    def _send(self, text: str) -> None:
        if self._status_shown:
            text, self._status_shown = "\r\x1b[K" + text, False
        _write(self._stream, text.encode(self._stream.encoding, "replace"))


def send(stream: TextIO, data: bytes) -> None:
    """Writes the data byte for byte, unless a CI runner would obey it.

    Such data is quoted, so that no program takes an altered patch or page for the real one.
    """
    if not (holds_command(data) and is_log(stream)):
        _write(stream, data)
        return
    quoted = Terminal(stream, label="| ")
    for line in data.decode(errors="replace").removesuffix("\n").split("\n"):
        quoted.line(line)
    print_note("This holds a command for CI, so it is quoted. For the exact bytes, add `> FILE`.")


def _write(stream: TextIO, data: bytes) -> None:
    """Writes the data, or drops it if the stream is broken.

    A reader that has gone away must not break off work in the middle of an edit.
    """
    try:
        stream.buffer.write(data)
        stream.buffer.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        logger.info("Dropping the output to descriptor %d: %s", stream.fileno(), error)
        if stream is sys.stdout and not isinstance(error, BrokenPipeError):
            lost_output.append(f"Cannot write to stdout: {error.strerror}. Output was lost.")


def print_note(note: str | None) -> None:
    if note:
        Terminal(sys.stderr).line(f"note: {note}", "yellow")


def print_error(message: str) -> None:
    Terminal(sys.stderr).line(f"error: {message}", "red")
