"""Reads a log of any size as the lines that a CI system's page would show."""

import io
import re
from collections.abc import Iterator
from typing import BinaryIO

from agent.errors import UsageError
from agent.text.decoding import decode
from agent.text.escaping import without_escapes

LONGEST_LINE = 2000
_SAMPLE_BYTES = 2**16
_ARCHIVES = (b"PK\x03\x04", b"\x1f\x8b")
_STAMP = re.compile(
    r"\ufeff?(?:[^\t]{1,200}\t[^\t]{1,200}\t\ufeff?)?"  # `gh run view --log` names job and step.
    r"\[?\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?Z\]?(?: \d\d[OE][ +]| |$)"
    r"|\[\d\d:\d\d:\d\d\] |\d\d:\d\d:\d\d  ?"
)
# Buildkite's time stamps, Jenkins's hidden notes, and colours that were saved as text.
_HIDDEN = re.compile(r"\x1b_bk;t=\d+\x07|\x1b\[8mha:[^\x1b]*|(?:\^\[|\u241b)\[[\d;]*[mK]|\x00")
_SECTION = re.compile(r"section_(?:start|end):\d+:[\w.-]+(?:\[[^]]*\])?")


def raw_lines(name: str, file: BinaryIO) -> Iterator[str]:
    """Yields each line, cut to the limit. A progress bar's carriage return ends one too."""
    sample = file.read(_SAMPLE_BYTES)
    if sample.startswith(_ARCHIVES):
        raise UsageError(f"{name} is an archive. Unpack it, and give the log of the failed job.")
    # A job may print any bytes, so a few NULs do not make its log binary.
    decoded = decode(sample) or decode(sample[:-2])
    if not decoded and sample.count(0) > len(sample) / 300:
        raise UsageError(f"{name} is not text. Give the job's raw log.")
    whole = io.BufferedReader(_Rejoined(sample[len(decoded.mark) :] if decoded else sample, file))
    text = io.TextIOWrapper(whole, decoded.encoding if decoded else "utf-8", errors="replace")
    while line := text.readline(LONGEST_LINE):
        rest = line
        while rest and not rest.endswith("\n"):
            rest = text.readline(_SAMPLE_BYTES)
        yield line.rstrip("\n")


def shown(raw: str) -> list[str]:
    """Returns a line without colours and time stamp. GitLab's section marks come apart from it."""
    line = without_escapes(_HIDDEN.sub("", raw)).replace("\xa0", " ")  # Web pages give those.
    if stamp := _STAMP.match(line):
        line = line[stamp.end() :]
    marks = _SECTION.findall(line) if "section_" in line else []
    if not marks:
        return [line.rstrip()]
    rest = _SECTION.sub("", line).rstrip()
    return [*marks, rest] if rest else marks


class _Rejoined(io.RawIOBase):
    """A stream with its start put back, since a pipe cannot be read twice."""

    def __init__(self, start: bytes, rest: BinaryIO) -> None:
        self._start, self._rest = io.BytesIO(start), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "memoryview") -> int:  # type: ignore[override]
        data = self._start.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)
