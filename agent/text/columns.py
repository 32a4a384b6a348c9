"""Fits a line of text to a terminal's columns, of which some letters take two."""

import unicodedata

from agent.text.escaping import printable


def width_of(text: str) -> int:
    return len(text) if text.isascii() else sum(map(_columns, text))


def fitted(text: str, width: int) -> str:
    """Escapes control characters, and cuts what is too wide."""
    text = printable(text)
    if width_of(text) <= width:
        return text
    text = text[: width - 1]
    while text and width_of(text) >= width:
        text = text[:-1]
    return f"{text}…"


def padded(text: str, width: int) -> str:
    text = fitted(text, width)
    return text + " " * (width - width_of(text))


def _columns(letter: str) -> int:
    return 2 if unicodedata.east_asian_width(letter) in "WF" else 1
