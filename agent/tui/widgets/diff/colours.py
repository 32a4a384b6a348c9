"""Draws a diff's rows: a number and a mark, and then the code with its changed words marked."""

import os
from collections.abc import Sequence
from itertools import groupby

from textual.content import Content, Span

from agent.tui.widgets.diff.rows import DiffRow, number_width
from agent.tui.widgets.diff.syntax import syntax_spans
from agent.tui.widgets.diff.words import changed_words

TINTS = {"+": "on $success 14%", "-": "on $error 14%"}
_MARKS = {"+": "$text-success", "-": "$text-error"}
_WORDS = {"+": "bold on $success 26%", "-": "bold on $error 26%"}
_QUIET = "$foreground 60%"
_MOST_COLOURED = 400


def drawn(rows: list[DiffRow], path: str) -> Content:
    """Joins the rows. Those far down have their number, mark and tint, but no other colour."""
    width, code = number_width(rows), code_of(rows[:_MOST_COLOURED], path)
    lines = [
        (gutter(row, width) + text).stylize_before(TINTS.get(row.mark, ""))
        for row, text in zip(rows, code, strict=False)
    ]
    for mark, run in groupby(rows[_MOST_COLOURED:], lambda row: row.mark):
        text = "\n".join(_lead(row, width) + row.text for row in run)
        lines.append(Content.styled(text, TINTS.get(mark, _QUIET)))
    return Content("\n").join(lines)


def gutter(row: DiffRow, width: int) -> Content:
    return Content.styled(_lead(row, width), _MARKS.get(row.mark, _QUIET))


def _lead(row: DiffRow, width: int) -> str:
    if row.mark in ("gap", "note"):
        return f"{'⋮' if row.mark == 'gap' else '':>{width}}  "
    return f"{row.number:>{width}} {row.mark}"


def code_of(rows: Sequence[DiffRow], path: str) -> list[Content]:
    """Colours the text of each row. It takes time, so give it only the rows that are shown."""
    spans: dict[int, list[Span]] = {}
    for _, indexes in groupby(range(len(rows)), lambda index: rows[index].mark == "gap"):
        hunk = list(indexes)
        for side in "-+":
            own = [index for index in hunk if rows[index].mark in (side, " ")]
            if side == "+" or any(rows[index].mark == side for index in own):
                spans |= zip(own, syntax_spans([rows[i].text for i in own], path), strict=True)
    # In shades of grey, a background alone is too faint.
    emphasis = "underline " if "NO_COLOR" in os.environ else ""
    for index, ranges in changed_words(rows).items():
        style = emphasis + _WORDS[rows[index].mark]
        spans[index] += [Span(start, end, style) for start, end in ranges if start < end]
    return [
        Content(row.text, spans[index]) if index in spans else Content.styled(row.text, _QUIET)
        for index, row in enumerate(rows)
    ]
