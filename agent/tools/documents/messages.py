"""What a parser is asked, and what it answers."""

from typing import Annotated

from msgspec import Meta, Struct

MOST_PICTURES = 10


class Wanted(Struct, frozen=True, kw_only=True):
    """The part of a document to show."""

    characters: int
    pages: str = ""
    """Pages, slides or sheets, as in `2,5-7`. For a video, they are seconds."""
    find: str = ""
    """Only the lines that hold this text, in any case."""
    offset: int = 1
    lines: int = 2**31
    pictures: bool = True
    is_attached: bool = False
    """The model may be unable to ask for more, so a short PDF comes with its pictures."""


class ParserJob(Struct, frozen=True, kw_only=True):
    parser: str
    container: str
    size: int
    wanted: Wanted
    seconds: int
    memory_bytes: int


class PagePicture(Struct, frozen=True):
    label: str
    data: bytes
    text: str
    """The words on it, so that one which shows a key can be withheld."""


class Excerpt(Struct, frozen=True):
    summary: str = ""
    text: str = ""
    pictures: Annotated[list[PagePicture], Meta(max_length=MOST_PICTURES)] = []
    next_offset: int | None = None
    seconds: float = 0
    """A video's length."""
    problem: str = ""
    """Why there is nothing to show, as the rest of a sentence that begins with the file's name."""
