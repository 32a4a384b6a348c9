"""Puts what was typed after a custom command into its text."""

import re
import shlex
from collections.abc import Sequence

from agent.workspace.project.markdown import prose_of, without_blocks

_NUMBERED = (
    r"\$(?P<bare>[0-9@])(?![0-9A-Za-z_]|[.,][0-9])"  # Not a price, such as $5M, $150 or $1.50.
    r"|\$\{(?P<braced>[0-9@])(?::-(?P<default>[^}\n]{0,200}))?\}"
)
_WHOLE = r"\$ARGUMENTS(?:\[(?P<index>[0-9]{1,3})\])?|\$\{ARGUMENTS\}"


def with_arguments(body: str, typed: str, names: Sequence[str], is_hinted: bool) -> str:
    """Fills in the placeholders. If that leaves a word out, all that was typed follows the text.

    `is_hinted` says that the file has an `argument-hint`.
    """
    words, used = _split(typed), set[int]()
    # A $1 that stands only in code usually belongs to awk, SQL or a script.
    takes_whole = re.search(_WHOLE, body)
    outside_code = prose_of(body) if takes_whole else without_blocks(body)
    numbers = [bare or braced for bare, braced, _ in re.findall(_NUMBERED, outside_code)]
    forms = [_WHOLE, *(rf"\${re.escape(name)}(?![0-9A-Za-z_])" for name in names)]
    if numbers or (is_hinted and not names and not takes_whole):
        forms.append(_NUMBERED)
    first_number = 0 if "0" in numbers else 1  # Agents differ in where they start to count.

    def value(found: re.Match[str]) -> str:
        parts = found.groupdict()
        if (number := parts.get("bare") or parts.get("braced")) and number != "@":
            index = int(number) - first_number
            if not 0 <= index < len(words):
                return found[0] if parts["default"] is None else parts["default"]
        elif found["index"]:
            index = int(found["index"])
        elif found[0][1:] in names:
            index = names.index(found[0][1:])
        else:
            used.update(range(len(words)))
            return typed or parts.get("default") or ""
        used.add(index)
        return words[index] if index < len(words) else ""

    text = re.sub("|".join(forms), value, body)
    return text if used.issuperset(range(len(words))) else f"{text}\n\n{typed}"


def _split(typed: str) -> list[str]:
    """Splits at spaces outside quotes. A backslash is kept, since it may be part of a path."""
    lexer = shlex.shlex(typed, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
    try:
        return list(lexer)
    except ValueError:  # An apostrophe.
        return typed.split()
