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
from agent.tools.files import notebooks
from agent.tools.files.changes import as_seen, changed_unseen, encode_like, unified_diff, whole_diff
from agent.tools.files.replace import Replaced, replace_text
from agent.tools.files.shown import Shown
from agent.workspace.keys.masker import Masker

DESCRIPTION = (
    "Replace `old` with `new` in a file, or make several `edits` in order, all or none. "
    "`old` must match once: copy it from the file, without "
    "line numbers, with neighbouring lines if need be. Line endings and encoding are kept."
)


class Replacement(Arguments):
    old: str
    new: str
    all: bool = False


class EditArguments(Arguments):
    path: str
    old: str | None = None
    new: MayBeEmpty | None = None
    all: Annotated[bool, Meta(description="Replace every match")] = False
    edits: Annotated[tuple[Replacement, ...], Meta(max_length=200)] = ()

    def replacements(self) -> list[Replacement]:
        if self.edits and not (self.old or self.new or self.all):
            return list(self.edits)
        if self.edits or self.old is None or self.new is None:
            raise ToolError("Not run: give both `old` and `new`, or else only `edits`.")
        return [Replacement(self.old, self.new, self.all)]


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
    path, replacements = arguments.path, arguments.replacements()
    original = decode(before)
    if original is None:
        raise ToolError(f"{path} is binary, so it cannot be edited as text. Use shell.")
    text = notebooks.editable(path, original.text, replacements[0].old)
    edited = _replace_each(text, replacements, masker or Masker(), text != original.text)
    stored = notebooks.stored(path, original.text, edited.text, outputs=False)
    report = f"Edited {path} at {edited.where}."
    if edited.loosely:
        report += " `old` differed from the file in whitespace or quotes; its indentation was kept."
    report += new_errors(path, original.text, stored)
    output = ToolOutput(report, display=Display(unified_diff(path, text, edited.text)))
    return encode_like(original, stored, path), output


def _replace_each(
    real: str, replacements: list[Replacement], masker: Masker, is_cells: bool
) -> Replaced:
    # With the masks on, so that `old` cannot match inside a key by chance.
    shown = Shown(real, masker)
    text, places, loosely = shown.text, [], False
    for number, each in enumerate(replacements, 1):
        old = each.old if each.old in text else masker(shown.with_tags(each.old))
        try:
            replace_in = notebooks.replace_in_cells if is_cells else replace_text
            text, where, is_loose = replace_in(text, old, shown.with_tags(each.new), each.all)
        except ToolError as error:
            if len(replacements) == 1:
                raise
            raise ToolError(
                f"Edit {number} of {len(replacements)} failed, so none was made. Each sees the "
                f"text as those before it left it.\n{error}"
            ) from None
        places.append(where)
        loosely |= is_loose
    return Replaced(shown.with_keys(text), "; ".join(places), loosely)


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
