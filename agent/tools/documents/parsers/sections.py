"""A document as sections of lines, which are parsed only as far as they are shown."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from agent.text.escaping import well_formed
from agent.text.wording import count, shorten
from agent.tools.documents.messages import MOST_PICTURES, Excerpt, PagePicture, Wanted

_WIDTH = 2000
_LINE_END = re.compile("\r\n|[\r\n\v\f]")
_RANGE = re.compile(r"\s*(\d{1,9})\s*(-\s*(\d{1,9})?)?\s*")


class Unreadable(Exception):
    """Its message is the rest of a sentence that begins with the file's name."""


class Section(NamedTuple):
    heading: str
    lines: Iterable[str]
    picture: Callable[[], bytes] | None = None
    words: str = ""
    """The text that the picture shows."""


class Parsed(NamedTuple):
    summary: str
    sections: Iterable[Section]
    seconds: float = 0


def chosen(pages: str, total: int, noun: str) -> list[int]:
    """Returns the numbers, from 1, that `pages` names. If it is empty, that is all of them."""
    if not pages:
        return list(range(1, total + 1))
    numbers: dict[int, None] = {}
    for part in pages.split(","):
        found = _RANGE.fullmatch(part)
        first = int(found[1]) if found else 0
        last = int(found[3] or total) if found and found[2] else first
        if not 1 <= first <= min(last, total):
            raise Unreadable(
                f"has {count(total, noun)}, so `pages` cannot be {shorten(pages, 40)!r}. "
                "Give numbers from 1, such as 2 or 1,4-6"
            )
        numbers |= dict.fromkeys(range(first, min(last, total) + 1))
    return list(numbers)


def table_row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"


def excerpt(parsed: Parsed, wanted: Wanted) -> Excerpt:
    shown: list[str] = []
    pictures: list[PagePicture] = []
    number, room, first = 0, wanted.characters, max(wanted.offset, 1)

    def done(next_offset: int | None) -> Excerpt:
        summary, text = well_formed(parsed.summary), well_formed("\n".join(shown))
        return Excerpt(summary, text, pictures, next_offset, parsed.seconds)

    for section in _matches(parsed.sections, wanted.find) if wanted.find else parsed.sections:
        for index, line in enumerate(_lines(section)):
            number += 1
            if number < first:
                continue
            room -= len(line) + 1
            has_picture = index == 0 and section.picture and wanted.pictures
            is_full = room < 0 or number - first >= wanted.lines
            if shown and (is_full or (has_picture and len(pictures) == MOST_PICTURES)):
                return done(number)
            if index and not shown and section.heading:
                shown.append(f"[{section.heading}, continued]")
            shown.append(line)
            if has_picture and section.picture:
                words = well_formed(section.words)
                pictures.append(PagePicture(section.heading, section.picture(), words))
    if first > max(number, 1):
        raise Unreadable(f"has {count(number, 'line')}. Lower the offset")
    return done(None)


def _matches(sections: Iterable[Section], words: str) -> Iterator[Section]:
    """Keeps the lines that hold the words, each after the offset at which it can be read."""
    numbers, sought = itertools.count(1), " ".join(words.casefold().split())
    for section in sections:
        hits = (
            f"{number}\t{line}"
            for line, number in zip(_lines(section), numbers, strict=False)
            if sought in " ".join(line.casefold().split())
        )
        if first := next(hits, None):
            yield Section(section.heading, itertools.chain([first], hits))


def _lines(section: Section) -> Iterator[str]:
    if section.heading:
        yield f"[{section.heading}]"
    for text in section.lines:
        for line in _LINE_END.split(text):
            yield from _wrapped(line.rstrip())


def _wrapped(line: str) -> Iterator[str]:
    """Splits at a space. A cut within a word is marked, so that both halves of a key are masked."""
    start, mark = 0, ""
    while len(line) - start > _WIDTH:
        space = line.rfind(" ", start + _WIDTH // 2, start + _WIDTH)
        end, next_mark = (space + 1, "") if space >= 0 else (start + _WIDTH, "…")
        yield mark + line[start:end].rstrip() + next_mark
        start, mark = end, next_mark
    yield mark + line[start:]
