"""The numbers of a Word document's lists and clauses, which the file does not store."""

import re
from typing import Any

_WORD = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_ROMAN_UNITS = ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")


def value_at(element: Any, path: str, attribute: str = "val") -> str | None:
    if element is not None and path != ".":
        element = element.find("/".join(_WORD + name for name in path.split("/")))
    return None if element is None else element.get(_WORD + attribute)


class Numbering:
    """Counts paragraphs as they come, so it must be asked about each in order."""

    def __init__(self, definitions: list[Any]) -> None:
        def by_id(name: str) -> dict[str | None, Any]:
            found = (element for root in definitions for element in root.iter(_WORD + name))
            return {value_at(element, ".", f"{name}Id"): element for element in found}

        self._lists, self._schemes = by_id("num"), by_id("abstractNum")
        self._counts: dict[str | None, dict[int, int]] = {}
        self._begun: set[tuple[str | None, int]] = set()

    def label(self, paragraph: Any, style: Any) -> str:
        def setting(name: str) -> str | None:
            return value_at(paragraph, f"pPr/numPr/{name}") or value_at(style, f"pPr/numPr/{name}")

        list_id, depth = setting("numId"), min(int(setting("ilvl") or 0), 8)
        scheme_id = value_at(self._lists.get(list_id), "abstractNumId")
        if scheme_id is None or scheme_id not in self._schemes:
            return ""
        levels = dict(enumerate(self._schemes[scheme_id].findall(f"{_WORD}lvl")))
        if value_at(levels.get(depth), "numFmt") in ("bullet", None):
            return "  " * depth + "- "
        # Lists of one scheme count on together, unless one says where it starts.
        counts = self._counts.setdefault(scheme_id, {})
        for deeper in range(depth + 1, 9):
            counts.pop(deeper, None)
        for upper in range(depth):
            counts.setdefault(upper, _start(levels.get(upper)))
        counts[depth] = counts.get(depth, _start(levels[depth]) - 1) + 1
        if (list_id, depth) not in self._begun:
            self._begun.add((list_id, depth))
            override = self._lists[list_id].find(f"{_WORD}lvlOverride[@{_WORD}ilvl='{depth}']")
            counts[depth] = int(value_at(override, "startOverride") or counts[depth])

        def number(place: re.Match[str]) -> str:
            level = int(place[1]) - 1
            return _spelled(counts.get(level, 1), value_at(levels.get(level), "numFmt") or "")

        label = re.sub(r"%(\d)", number, value_at(levels[depth], "lvlText") or "")
        return f"{'  ' * depth}{label} " if label else ""


def _start(level: Any) -> int:
    return int(value_at(level, "start") or 1)


def _spelled(number: int, style: str) -> str:
    if style.endswith("Letter") and 1 <= number <= 26:
        text = chr(ord("a") + number - 1)
    elif style.endswith("Roman") and 1 <= number < 40:
        text = "x" * (number // 10) + _ROMAN_UNITS[number % 10]
    else:
        text = str(number)
    return text.upper() if style.startswith("upper") else text
