"""The `edit` tool."""

import asyncio
from dataclasses import replace
from typing import Annotated

from msgspec import Meta

from agent.text.decoding import Decoded, decode
from agent.text.syntax.errors import new_errors
from agent.tools.base import (
    Arguments,
    Display,
    Effect,
    MayBeEmpty,
    Tool,
    ToolContext,
    ToolError,
    ToolOutput,
)
from agent.tools.files.changes import as_seen, changed_unseen, encode_like, unified_diff, whole_diff
from agent.tools.files.replace import replace_text
from agent.tools.files.shown import Shown
from agent.workspace.keys.masker import Masker

DESCRIPTION = (
    "Replace `old` with `new` in a file. `old` must match once: copy it from the file, without "
    "line numbers, and add neighbouring lines if it is not unique. "
    "Line endings and encoding are kept."
)


class EditArguments(Arguments):
    path: str
    old: str
    new: MayBeEmpty
    all: Annotated[bool, Meta(description="Replace every match")] = False


async def edit(arguments: EditArguments, context: ToolContext) -> ToolOutput:
    path = arguments.path
    before = await context.sandbox.read_file(path)
    after, output = await asyncio.to_thread(edit_bytes, before, arguments, context.masker)
    await context.sandbox.write_file(path, after, replacing=before)
    if await changed_unseen(path, before, context):  # An edit shows nothing of the other change.
        return output
    return replace(output, seen=await as_seen(path, after, context))


def edit_bytes(
    before: bytes, arguments: EditArguments, masker: Masker | None = None
) -> tuple[bytes, ToolOutput]:
    path = arguments.path
    original = decode(before)
    if original is None:
        raise ToolError(f"{path} is binary, so it cannot be edited as text. Use shell.")
    # With the masks on, so that `old` cannot match inside a key by chance.
    masker = masker or Masker()
    shown = Shown(original.text, masker)
    old = arguments.old if arguments.old in shown.text else masker(shown.with_tags(arguments.old))
    edited = replace_text(shown.text, old, shown.with_tags(arguments.new), arguments.all)
    edited = edited._replace(text=shown.with_keys(edited.text))
    text = f"Edited {path} at {edited.where}."
    if edited.loosely:
        text += " `old` differed from the file in whitespace or quotes; its indentation was kept."
    text += new_errors(path, original.text, edited.text)
    output = ToolOutput(text, display=Display(unified_diff(path, original.text, edited.text)))
    return encode_like(original, edited.text, path), output


async def _preview(arguments: EditArguments, context: ToolContext) -> str:
    before = await context.sandbox.read_file(arguments.path)
    after, _ = await asyncio.to_thread(edit_bytes, before, arguments, context.masker)
    old, new = (decode(data) or Decoded("") for data in (before, after))
    return await asyncio.to_thread(whole_diff, arguments.path, old.text, new.text)


EDIT = Tool(
    name="edit",
    description=DESCRIPTION,
    arguments=EditArguments,
    effect=Effect.WRITES,
    run=edit,
    summarise=lambda a: a.path,
    preview=_preview,
)
