"""The `write` tool."""

import asyncio

from agent.sandbox.sandbox import Refused
from agent.syntax.errors import new_errors
from agent.text import Decoded, count, decode
from agent.tools.base import Arguments, Context, Effect, Tool, ToolOutput
from agent.tools.changes import check_no_bytes_lost, encode_like, unified_diff, whole_diff
from agent.tools.lines import split_lines

DESCRIPTION = (
    "Create a file, and its folders, or replace all of its content. "
    "To change part of a file, use edit."
)


class WriteArguments(Arguments):
    path: str
    content: str


async def write(arguments: WriteArguments, context: Context) -> ToolOutput:
    path, content = arguments.path, arguments.content
    before = await _current(path, context)
    original = decode(before or b"") or Decoded("")
    if original.mark:
        content = content.lstrip("\ufeff")
    if "\r" not in content and original.text.count("\r\n") * 2 > original.text.count("\n"):
        content = content.replace("\n", "\r\n")
    check_no_bytes_lost(original.text, content)
    data = encode_like(original, content, path)
    if data == before:
        return ToolOutput(f"Nothing changed: {path} already has exactly this content.")
    await context.sandbox.write_file(path, data, replacing=before)
    verb = "Created" if before is None else "Replaced"
    errors = await asyncio.to_thread(new_errors, path, original.text, content)
    return ToolOutput(
        f"{verb} {path} ({count(len(split_lines(content)), 'line')}).{errors}",
        diff=unified_diff(path, original.text, content),
    )


async def _current(path: str, context: Context) -> bytes | None:
    try:
        return await context.sandbox.read_file(path)
    except Refused as refusal:
        if refusal.code != "missing":
            raise
        return None


async def _preview(arguments: WriteArguments, context: Context) -> str:
    original = decode(await _current(arguments.path, context) or b"") or Decoded("(binary data)")
    return await asyncio.to_thread(whole_diff, arguments.path, original.text, arguments.content)


WRITE = Tool("write", DESCRIPTION, WriteArguments, Effect.WRITES, write, lambda a: a.path, _preview)
