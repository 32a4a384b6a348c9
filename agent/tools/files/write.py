"""The `write` tool."""

import asyncio

from agent.sandbox.sandbox import Refused
from agent.text.decoding import Decoded, decode
from agent.text.syntax.errors import new_errors
from agent.text.wording import count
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
from agent.tools.files.changes import (
    as_seen,
    changed_unseen,
    check_no_bytes_lost,
    encode_like,
    unified_diff,
    whole_diff,
)
from agent.tools.files.lines import split_lines
from agent.tools.files.shown import Shown

DESCRIPTION = (
    "Create a file, and its folders, or replace all of its content. "
    "To change part of a file, use edit."
)


class WriteArguments(Arguments):
    path: str
    content: MayBeEmpty


async def write(arguments: WriteArguments, context: ToolContext) -> ToolOutput:
    path = arguments.path
    before = await _current(path, context)
    original = decode(before or b"") or Decoded("")
    content = await _content(arguments, before, context)
    if original.mark:
        content = content.lstrip("\ufeff")
    if "\r" not in content and original.text.count("\r\n") * 2 > original.text.count("\n"):
        content = content.replace("\n", "\r\n")
    check_no_bytes_lost(original.text, content)
    data = encode_like(original, content, path)
    seen = await as_seen(path, data, context)
    if data == before:
        return ToolOutput(f"Nothing changed: {path} already has exactly this content.", seen=seen)
    await context.sandbox.write_file(path, data, replacing=before)
    verb = "Created" if before is None else "Replaced"
    errors = await asyncio.to_thread(new_errors, path, original.text, content)
    return ToolOutput(
        f"{verb} {path} ({count(len(split_lines(content)), 'line')}).{errors}",
        display=Display(unified_diff(path, original.text, content)),
        seen=seen,
    )


async def _content(arguments: WriteArguments, before: bytes | None, context: ToolContext) -> str:
    if before is not None and await changed_unseen(arguments.path, before, context):
        raise ToolError(
            f"Not changed: {arguments.path} has changed since you last read or wrote it, and this "
            "would undo that. Read it again with read, then write it with those changes kept."
        )
    text = (decode(before or b"") or Decoded("")).text
    shown = Shown(text, context.masker)
    content = shown.with_keys(shown.with_tags(arguments.content))
    return notebooks.stored(arguments.path, text, content, outputs=True)


async def _current(path: str, context: ToolContext) -> bytes | None:
    try:
        return await context.sandbox.read_file(path)
    except Refused as refusal:
        if refusal.code != "missing":
            raise
        return None


async def _preview(arguments: WriteArguments, context: ToolContext) -> str:
    before = await _current(arguments.path, context)
    original = decode(before or b"") or Decoded("(binary data)")
    content = await _content(arguments, before, context)
    return await asyncio.to_thread(whole_diff, arguments.path, original.text, content)


WRITE = Tool(
    name="write",
    description=DESCRIPTION,
    arguments=WriteArguments,
    effect=Effect.WRITES,
    run=write,
    summarise=lambda a: a.path,
    preview=_preview,
)
