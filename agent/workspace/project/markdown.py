"""Tells a Markdown file's prose from its code."""

import re

# The parser of markdown-it takes longer to import than all of these files take to load.
_FENCED = r"^[ \t>]*+(?P<fence>`{3,}+(?![^\n]*`)|~{3,}+).*?(?:^[ \t>]*+(?P=fence)[`~]*+ *$|\Z)"
_COMMENT = r"<!--.{0,4000}?-->"
_SPAN = r"(?<!`)(?P<ticks>`++)(?:(?!\n\n).){1,1000}?(?<!`)(?P=ticks)(?!`)"


def without_blocks(text: str) -> str:
    """Empties the fenced blocks of code. Lines keep their numbers."""
    return _emptied(_FENCED, text)


def prose_of(text: str) -> str:
    """Empties code spans and comments too."""
    return _emptied(f"{_COMMENT}|{_SPAN}", without_blocks(text))


def _emptied(pattern: str, text: str) -> str:
    return re.sub(f"(?ms){pattern}", lambda found: "`" + "\n" * found[0].count("\n"), text)
