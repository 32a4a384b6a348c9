"""The `edit` tool."""

import asyncio
from typing import Annotated

from msgspec import Meta

from agent.syntax.errors import new_errors
from agent.text import Decoded, decode
from agent.tools.base import Arguments, Context, Effect, Tool, ToolError, ToolOutput
from agent.tools.changes import encode_like, unified_diff, whole_diff
from agent.tools.replace import replace_text

DESCRIPTION = (
    "Replace `old` with `new` in a file. `old` must match once: copy it from the file, without "
    "line numbers, and add neighbouring lines if it is not unique. "
    "Line endings and encoding are kept."
)


class EditArguments(Arguments):
    path: str
    old: str
    new: str
    all: Annotated[bool, Meta(description="Replace every match")] = False


async def edit(arguments: EditArguments, context: Context) -> ToolOutput:
    before = await context.sandbox.read_file(arguments.path)
    after, output = await asyncio.to_thread(edit_bytes, before, arguments)
    await context.sandbox.write_file(arguments.path, after, replacing=before)
    return output


def edit_bytes(before: bytes, arguments: EditArguments) -> tuple[bytes, ToolOutput]:
    path = arguments.path
    original = decode(before)
    if original is None:
        raise ToolError(f"{path} is binary, so it cannot be edited as text. Use shell.")
    edited = replace_text(original.text, arguments.old, arguments.new, arguments.all)
    text = f"Edited {path} at {edited.where}."
    if edited.loosely:
        text += " `old` differed from the file in whitespace or quotes; its indentation was kept."
    text += new_errors(path, original.text, edited.text)
    output = ToolOutput(text, diff=unified_diff(path, original.text, edited.text))
    return encode_like(original, edited.text, path), output


async def _preview(arguments: EditArguments, context: Context) -> str:
    before = await context.sandbox.read_file(arguments.path)
    after, _ = await asyncio.to_thread(edit_bytes, before, arguments)
    old, new = (decode(data) or Decoded("") for data in (before, after))
    return await asyncio.to_thread(whole_diff, arguments.path, old.text, new.text)


EDIT = Tool("edit", DESCRIPTION, EditArguments, Effect.WRITES, edit, lambda a: a.path, _preview)
