"""A file's bytes as the model is shown them, for `read` and for `--attach`."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import replace

from agent.text import notebook
from agent.text.decoding import decode
from agent.text.wording import count
from agent.tools.base import ToolContext, ToolError, ToolOutput
from agent.tools.documents.formats import document_format
from agent.tools.documents.messages import MOST_PICTURES, Wanted
from agent.tools.documents.reading import show_document
from agent.tools.files.lines import window
from agent.tools.images import UnusableImage, image_format, prepare_image

_LINE_WIDTH = 2000
_LEAD = 200
_PICTURE = re.compile(r"^(?:\d+\t)?\[picture (\d{1,9})\]$", re.MULTILINE)


class BinaryFile(ToolError):
    def __init__(self, name: str, size: int) -> None:
        super().__init__(f"{name} is binary ({size:,} bytes). Inspect it with shell.")


async def show_contents(
    name: str, data: bytes, wanted: Wanted, context: ToolContext, column: int = 1
) -> ToolOutput:
    if encoding := image_format(data):
        if not context.sees_images:
            raise ToolError(f"{name} is an image, and this model cannot see images.")
        return await asyncio.to_thread(prepare_image, name, data, encoding)
    if kind := document_format(name, data):
        return await show_document(name, data, kind, wanted, context)
    decoded = decode(data)
    if decoded is None:
        raise BinaryFile(name, len(data))
    text, pictures = decoded.text, list[bytes]()
    if name.lower().endswith(notebook.SUFFIX) and notebook.is_notebook(text):
        text, pictures = notebook.render(text)
    if not text:
        return ToolOutput("(empty file)")
    lines = text.removesuffix("\n").split("\n")
    shown = page_of(name, lines, wanted, numbered=context.numbers_lines, column=column)
    if pictures and context.sees_images:
        return await asyncio.to_thread(_with_pictures, shown, pictures)
    return shown


def page_of(
    name: str, lines: Sequence[str], wanted: Wanted, numbered: bool, column: int = 1
) -> ToolOutput:
    first = max(wanted.offset, 1)
    if first > max(len(lines), 1):
        raise ToolError(f"{name} has {count(len(lines), 'line')}. Lower the offset.")
    return page_from(lines[first - 1 :], wanted, numbered, column, f"{len(lines)}")


def page_from(
    lines: Sequence[str],
    wanted: Wanted,
    numbered: bool,
    column: int,
    whole: str,
    has_more: bool = False,
) -> ToolOutput:
    """Shows as many as fit of the lines that begin at the offset. `whole` is the file's length."""
    if wanted.find:
        raise ToolError("`find` is only for PDF and Office files. Use search.")
    first = max(wanted.offset, 1)
    shown: list[str] = []
    room, clipped = wanted.characters, False
    for number, line in enumerate(lines[: wanted.lines], first):
        text = window(line.removesuffix("\r"), column - 1 - _LEAD, _LINE_WIDTH)
        room -= len(text) + 8
        if room < 0 and shown:
            break
        clipped |= len(line) > _LINE_WIDTH
        shown.append(f"{number}\t{text}" if numbered else text)
    last = first + len(shown) - 1
    is_partial = has_more or len(shown) < len(lines)
    if is_partial:
        shown.append(f"[Lines {first} to {last} of {whole}. Go on with offset={last + 1}.]")
    if clipped:
        shown.append("[Pass `column` to see another part of a long line.]")
    return ToolOutput("\n".join(shown), is_partial=is_partial)


def _with_pictures(shown: ToolOutput, pictures: list[bytes]) -> ToolOutput:
    """Adds the pictures that these lines of a notebook name."""
    text = shown.text
    named = [n for n in dict.fromkeys(map(int, _PICTURE.findall(text))) if 0 < n <= len(pictures)]
    images: dict[int, str] = {}
    for number in named[:MOST_PICTURES]:
        data = pictures[number - 1]
        try:
            images[number] = prepare_image("", data, image_format(data) or "PNG").images[0]
        except UnusableImage:
            text += f"\n[Picture {number} is broken or too large.]"
    if images:
        text += f"\n[Pictures shown, in order: {', '.join(map(str, images))}.]"
    if len(named) > MOST_PICTURES:
        text += "\n[Read from a later offset to see the others.]"
    return replace(shown, text=text, images=tuple(images.values()))
