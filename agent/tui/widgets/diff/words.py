"""Finds the words that differ between a removed line and the line that took its place."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import accumulate, groupby

from agent.tui.widgets.diff.rows import DiffRow

Ranges = list[tuple[int, int]]

_WORD = re.compile(r"[^\W\u2e80-\U0003ffff]+|\s+|.")  # Chinese has no spaces between its words.
_MOST_WORDS = 200  # Comparing takes the square of this.
_LOOK_AHEAD = 4
_LEAST_ALIKE = 0.5


def changed_words(rows: Sequence[DiffRow]) -> dict[int, Ranges]:
    """Returns the changed parts of each row, by its index. A line that is all new has none."""
    found: dict[int, Ranges] = {}
    for removed, added in _replacements(rows):
        words = {index: _WORD.findall(rows[index].text) for index in (*removed, *added)}
        for old in removed:
            alike = {new: _likeness(words[old], words[new]) for new in added[:_LOOK_AHEAD]}
            best = max(alike, key=alike.__getitem__, default=None)
            if best is not None and alike[best] >= _LEAST_ALIKE:
                found[old], found[best] = _differences(words[old], words[best])
                added = added[added.index(best) + 1 :]
    return found


def _replacements(rows: Sequence[DiffRow]) -> Iterator[tuple[list[int], list[int]]]:
    removed: list[int] = []
    for mark, run in groupby(range(len(rows)), lambda index: rows[index].mark):
        indexes = list(run)
        if mark == "+" and removed:
            yield removed, indexes
        if mark != "note":
            removed = indexes if mark == "-" else []


def _likeness(old: list[str], new: list[str]) -> float:
    if max(len(old), len(new)) > _MOST_WORDS:
        return 0
    ours, theirs = ({word for word in words if not word.isspace()} for words in (old, new))
    return 2 * len(ours & theirs) / (len(ours) + len(theirs) or 1)


def _differences(old: list[str], new: list[str]) -> tuple[Ranges, Ranges]:
    old_at, new_at = ([0, *accumulate(map(len, words))] for words in (old, new))
    gone: Ranges = []
    come: Ranges = []
    steps = SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    for step, (tag, a, a_end, b, b_end) in enumerate(steps):
        is_a_gap = 0 < step < len(steps) - 1 and "".join(old[a:a_end]).isspace()
        if tag != "equal" or is_a_gap:
            gone.append((old_at[a], old_at[a_end]))
            come.append((new_at[b], new_at[b_end]))
    return gone, come
