"""Adds or removes a member of a valid JSON text, and keeps its comments and its layout."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from agent.text.jsonc import without_comments, without_trailing_commas

_BETWEEN = re.compile(r"[\s,:]*")


class _Member(NamedTuple):
    start: int
    value_start: int
    end: int


class _Object:
    """Where an object and its members lie in a text. `path` holds the keys that lead to it."""

    def __init__(self, text: str, path: Sequence[str]) -> None:
        # Both keep each character's position.
        self.code = without_comments(re.sub(r"\r(?!\n)", "\n", text))
        self._strict = without_trailing_commas(self.code)
        self._read(self.code.index("{"))
        for key in path:
            self._read(self.members[key].value_start)

    def comma_after(self, member: _Member) -> int | None:
        found = re.compile(r"\s*,").match(self.code, member.end)
        return found.end() - 1 if found else None

    def indent_at(self, position: int) -> str:
        line = self.code[self.code.rfind("\n", 0, position) + 1 : position + 1]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def _read(self, start: int) -> None:
        read = json.JSONDecoder().raw_decode
        self.start, self.members = start, dict[str, _Member]()
        at = self._skip(start + 1)
        while self._strict[at] != "}":
            key, after = read(self._strict, at)
            value_start = self._skip(after)
            self.members[key] = _Member(at, value_start, read(self._strict, value_start)[1])
            at = self._skip(self.members[key].end)
        self.closing = at

    def _skip(self, position: int) -> int:
        found = _BETWEEN.match(self._strict, position)
        assert found
        return found.end()


def with_member(text: str, path: Sequence[str], key: str, value: Any) -> str:
    newline = next(iter(re.findall(r"\r\n?|\n", text)), "\n")
    if not without_comments(text.replace("\r", "\n")).strip():
        text = f"{text.rstrip()}{newline}{{}}{newline}".lstrip()
    holder = _Object(text, path)
    outer = holder.indent_at(holder.start)
    step = next(iter(re.findall(r'(?m)^([ \t]+)"', holder.code)), "  ")
    written = f"{json.dumps(key, ensure_ascii=False)}: "
    written += json.dumps(value, ensure_ascii=False, indent=step)
    added = "".join(f"{newline}{outer}{step}{line}" for line in written.split("\n"))
    before = text[: holder.closing].rstrip()
    if last := next(reversed(holder.members.values()), None):
        if holder.comma_after(last) is None:
            before = f"{before[: last.end]},{before[last.end :]}"
        else:
            added += ","
    return f"{before}{added}{newline}{outer}{text[holder.closing :]}"


def without_member(text: str, path: Sequence[str], key: str) -> str:
    holder = _Object(text, path)
    members = list(holder.members.values())
    start, _, end = member = holder.members[key]
    comma = holder.comma_after(member)
    if comma is not None:
        text = text[:comma] + text[comma + 1 :]
    before, after = text[:start], text[end:]
    if comma is None and len(members) > 1:
        comma = holder.comma_after(members[-2])
        assert comma is not None
        before = before[:comma] + before[comma + 1 :]
    line_end = re.match(r"[ \t]*(\r\n?|\n)", after)
    if line_end and before.rstrip(" \t").endswith(("\n", "\r")):
        return before.rstrip(" \t") + after[line_end.end() :]
    return before + after
