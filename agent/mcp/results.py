"""A server's answer as a tool's output."""

import base64
import json
import logging
import zlib
from typing import Any

from mcp import types

from agent.text.escaping import well_formed
from agent.text.wording import count, shorten
from agent.tools.base import ToolContext, ToolError, ToolOutput
from agent.tools.images import image_format, prepare_image
from agent.tools.shell.output import readable

logger = logging.getLogger(__name__)


_MOST_IMAGES = 8


def as_output(result: types.CallToolResult, context: ToolContext) -> ToolOutput:
    texts: list[str] = []
    images: list[str] = []
    for block in result.content:
        part = block.resource if isinstance(block, types.EmbeddedResource) else block
        if isinstance(part, types.TextContent):
            texts.append(part.text)
        elif isinstance(part, types.TextResourceContents):
            texts.append(f"[{part.uri}]\n{part.text}")
        elif isinstance(part, types.ResourceLink):
            texts.append(f"[{part.name}: {part.uri}] {part.description or ''}".rstrip())
        else:
            encoded = part.blob if isinstance(part, types.BlobResourceContents) else part.data
            shown = _binary(encoded, part.mime_type or "binary", len(images), context)
            texts.append(f"[{shown.text}]")
            images += shown.images
    data = result.structured_content
    if data is not None and not _is_repeated(data, texts):
        texts.append(json.dumps(data, ensure_ascii=False))
    text = bounded("\n".join(texts), context)
    return ToolOutput(text if text.strip() else "(no output)", result.is_error, tuple(images))


def prompt_output(result: types.GetPromptResult, context: ToolContext) -> ToolOutput:
    """Joins a prompt's messages as one of the user's. The roles are named if there are two."""
    has_roles = any(message.role != "user" for message in result.messages)
    blocks: list[types.ContentBlock] = []
    for message in result.messages:
        if has_roles:
            blocks.append(types.TextContent(text=f"[{message.role}]"))
        blocks.append(message.content)
    if not blocks:
        raise ToolError("The server gave an empty prompt.")
    return as_output(types.CallToolResult(content=blocks), context)


def bounded(text: str, context: ToolContext) -> str:
    """Masks the text and cuts it to the output limit. Cutting first might leave half a key."""
    text, half = context.masker(text), context.output_limit // 2
    if len(text) > context.output_limit:
        gap = f"[… {count(len(text) - 2 * half, 'character')} omitted; ask for less …]"
        text = f"{text[:half]}\n{gap}\n{text[-half:]}"
    return readable(well_formed(text).encode())


def _is_repeated(data: Any, texts: list[str]) -> bool:
    """Tells whether the texts hold the data. SDKs wrap a bare value, and split up a list."""
    values = [_parsed(text) for text in texts]
    forms = [data, *data.values()] if isinstance(data, dict) and len(data) == 1 else [data]
    if any(
        form in values or form in texts or (texts and form in (values, texts)) for form in forms
    ):
        return True
    compact = json.dumps(data, ensure_ascii=False)
    return isinstance(data, dict) and "".join(compact.split()) in "".join("".join(texts).split())


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _binary(encoded: str, media_type: str, shown: int, context: ToolContext) -> ToolOutput:
    label = shorten(media_type, 60)
    try:
        data = base64.b64decode(encoded.rpartition("base64,")[2])
    except ValueError:
        return ToolOutput(f"{label} content, not shown: it is not valid base64")
    kind = image_format(data)
    if kind is None:
        why = "it is no image of a known format"
    elif not context.sees_images:
        why = "this model cannot see images"
    elif shown >= _MOST_IMAGES:
        why = f"a result holds {_MOST_IMAGES} images at most"
    else:
        try:
            sound = _without_damaged_extras(data) if kind == "PNG" else data
            return prepare_image(f"image {shown + 1}", sound, kind)
        except ToolError as error:
            logger.info("Leaving out an MCP server's image: %s", error)
            why = "it is damaged or too large"
    return ToolOutput(f"{count(len(data), 'byte')} of {label}, not shown: {why}")


def _without_damaged_extras(png: bytes) -> bytes:
    """Drops a PNG's optional chunks that have a wrong checksum, as browsers do.

    MCP's reference server sends such a chunk.
    """
    kept, start = bytearray(png[:8]), 8
    while start < len(png):
        chunk = png[start : start + 12 + int.from_bytes(png[start : start + 4])]
        if not chunk[4:5].islower() or zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:]):
            kept += chunk
        start += len(chunk)
    return bytes(kept)
