"""Text for the screen. None of it is ever parsed as markup, or sent raw to the terminal."""

from textual.content import Content

from agent.text.escaping import printable
from agent.text.wording import count, in_one_line, shorten
from agent.tui.widgets.diff.rows import path_in, rows_of

MUTED = "$foreground 65%"


def plain(text: str, style: str = "") -> Content:
    shown = printable(text)
    return Content.styled(shown, style) if style else Content(shown)


def one_line(text: str, limit: int = 500) -> str:
    return in_one_line(text[: limit * 4], limit)


def excerpt(text: str, most: int, width: int, from_end: bool = False) -> tuple[str, int]:
    """Returns at most `most` lines of that width, and the number of lines left out."""
    lines = text.rstrip().split("\n")
    if len(lines) == most + 1:  # A note about one more line would take that line's room.
        most += 1
    kept = lines[-most:] if from_end else lines[:most]
    return "\n".join(shorten(line, width) for line in kept), len(lines) - len(kept)


def more(lines: int, expanded: bool = False) -> Content:
    return plain(f"… {count(lines, 'more line')}{'' if expanded else ' (ctrl-o)'}", MUTED)


def coloured_diff(diff: str) -> Content:
    """Draws all of one file's diff. Its heading, if it has one, gives the language."""
    from agent.tui.widgets.diff.colours import drawn

    return drawn(rows_of(diff), path_in(diff))
