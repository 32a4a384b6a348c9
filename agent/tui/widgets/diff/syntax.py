"""Syntax colours for the lines of a hunk. They are the theme's, so they suit light and dark."""

import functools
import re
from fnmatch import fnmatchcase

from pygments.lexer import Lexer
from pygments.lexers import get_all_lexers, get_lexer_by_name
from pygments.token import Token
from textual.content import Span

_LONGEST_LINE = 500  # Some lexers take far more than linear time.
# Red and green are left to the changes.
_STYLES = {
    Token.Comment: "italic $foreground 65%",
    Token.Comment.Preproc: "$text-accent",
    Token.Keyword: "$text-accent",
    Token.Operator.Word: "$text-accent",
    Token.Literal.String: "$text-warning",
    Token.Literal.Number: "$text-primary",
    Token.Name.Attribute: "$text-primary",
    Token.Name.Builtin: "$text-primary",
    Token.Name.Class: "$text-primary",
    Token.Name.Decorator: "$text-primary",
    Token.Name.Function: "$text-primary",
    Token.Name.Tag: "$text-primary",
    Token.Generic.Heading: "$text-primary",
    Token.Generic.Subheading: "$text-primary",
}
# A hunk may begin inside a docstring. Then its first three quotes end a line, and open nothing.
_OPENS_A_STRING = re.compile(r"(?:[:=(,]\s*|\A\s*)[a-zA-Z]{0,2}\Z")


def syntax_spans(lines: list[str], path: str) -> list[list[Span]]:
    """Returns the spans of each line. The lines follow one another in the file."""
    spans: list[list[Span]] = [[] for _ in lines]
    lexer = _lexer_for(path.rpartition("/")[2])
    if lexer is None:
        return spans
    code = "".join(f"{line if len(line) <= _LONGEST_LINE else ''}\n" for line in lines)
    row = column = 0
    if "python" in lexer.aliases and _begins_in_a_docstring(code):
        code, row = f'"""\n{code}', -1
    for _, kind, text in lexer.get_tokens_unprocessed(code):
        style = _style_of(kind)
        for number, part in enumerate(text.split("\n")):
            if number:
                row, column = row + 1, 0
            if style and part and 0 <= row < len(spans):
                spans[row].append(Span(column, column + len(part), style))
            column += len(part)
    return spans


def _begins_in_a_docstring(code: str) -> bool:
    before, quotes, after = code.partition('"""')
    return bool(quotes) and after.startswith("\n") and not _OPENS_A_STRING.search(before[-200:])


@functools.cache
def _style_of(kind: tuple[str, ...]) -> str:
    return (_STYLES.get(kind) or _style_of(kind[:-1])) if kind else ""


@functools.lru_cache(256)
def _lexer_for(name: str) -> Lexer | None:
    """Pygments' own search by file name would first import the plug-ins of every package."""
    ending = name.rpartition(".")[2].lower()
    fitting = [
        aliases
        for _, aliases, patterns, _ in get_all_lexers(plugins=False)
        if aliases and any(_fits(name, pattern) for pattern in patterns)
    ]
    best = min(fitting, key=lambda aliases: ending not in aliases, default=None)
    return get_lexer_by_name(best[0]) if best else None


def _fits(name: str, pattern: str) -> bool:
    """Most patterns are plain, and compiling them all would take longer than the colouring."""
    if "[" in pattern or "*" in pattern[1:]:
        return fnmatchcase(name, pattern)
    return name.endswith(pattern[1:]) if pattern.startswith("*") else name == pattern
