"""Reads one file's unified diff into numbered rows."""

import re
from typing import Literal, NamedTuple

from agent.text.escaping import printable

_HUNK = re.compile(r"@@ -(\d{1,12})(?:,\d+)? \+(\d{1,12})(?:,\d+)? @@ ?(.*)")
_HEADINGS = ("diff --git ", "index ", "--- ", "+++ ", "new file mode ", "deleted file mode ")


class DiffRow(NamedTuple):
    mark: Literal[" ", "+", "-", "gap", "note"]
    """A `gap` stands for the lines between two hunks. A `note` is no line of the file."""
    text: str
    number: int = 0
    """A removed line has its number in the old file, and any other that in the new."""


def path_in(diff: str) -> str:
    named = re.search(r"(?m)^\+\+\+ b/(.*)", diff[:10_000])
    return named[1].rstrip("\t") if named else ""


def rows_of(diff: str) -> list[DiffRow]:
    rows: list[DiffRow] = []
    old = new = 0
    in_hunk = False
    for line in printable(diff).removesuffix("\n").split("\n"):
        mark, text = line[:1], line[1:]
        if mark == "@" and (hunk := _HUNK.match(line)):
            if in_hunk:
                rows.append(DiffRow("gap", hunk[3]))
            old, new, in_hunk = int(hunk[1]), int(hunk[2]), True
        elif in_hunk and mark == "-":
            rows.append(DiffRow("-", text, old))
            old += 1
        elif in_hunk and mark == "+":
            rows.append(DiffRow("+", text, new))
            new += 1
        elif in_hunk and mark == " ":
            rows.append(DiffRow(" ", text, new))
            old, new = old + 1, new + 1
        elif line.startswith(_HEADINGS):
            in_hunk = False
        elif line:
            rows.append(DiffRow("note", line.removeprefix("\\ ")))
    return rows


def number_width(rows: list[DiffRow]) -> int:
    return len(str(max((row.number for row in rows), default=0)))
