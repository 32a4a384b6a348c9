"""Files that are too large for one request to the sandbox, read a block at a time."""

import codecs
import io

from agent.sandbox.sandbox import Sandbox
from agent.text.decoding import decode
from agent.tools.base import ToolError

BLOCK_BYTES = 4 * 2**20
_FURTHEST_BYTES = 2**30
_SAMPLE_BYTES = 2**16


async def read_whole(sandbox: Sandbox, path: str, size: int) -> bytes:
    whole = io.BytesIO()  # It gives its bytes without a copy.
    for start in range(0, size, BLOCK_BYTES):
        whole.write((await sandbox.read_part(path, start, BLOCK_BYTES)).data)
    return whole.getvalue()


def encoding_of(start: bytes) -> str | None:
    """Returns the encoding of the text that begins so, or None if it is binary."""
    sample = start[:_SAMPLE_BYTES]
    # Up to a line's end, so that no character is cut. In UTF-16 that is not where a newline is.
    decoded = decode(sample if b"\0" in sample else sample.rpartition(b"\n")[0] or sample)
    return decoded.encoding if decoded else None


async def lines_from(
    sandbox: Sandbox, path: str, encoding: str, first: int
) -> tuple[list[str], bool]:
    """Returns about a block of lines from line `first` on, and whether the file goes on."""
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    position, passed, text, has_more = 0, 0, "", True
    while has_more and len(text) < BLOCK_BYTES // 2:
        if position >= _FURTHEST_BYTES and not text:
            raise ToolError(
                f"Line {first:,} is not in the first {_FURTHEST_BYTES // 2**20:,} MiB of {path}. "
                "Use shell with tail, sed or grep."
            )
        part = await sandbox.read_part(path, position, BLOCK_BYTES)
        block = decoder.decode(part.data)
        if position == 0:
            block = block.removeprefix("\ufeff")
        position += len(part.data)
        has_more = bool(part.data) and position < part.size
        skipped = min(first - 1 - passed, block.count("\n"))
        passed += skipped
        if passed == first - 1:
            text += block.split("\n", skipped)[-1]
    if not text:
        raise ToolError(f"{path} ends before line {first:,}. Lower the offset.")
    lines = text.split("\n")
    if len(lines) == 1 and has_more:
        return [f"{text} [… the rest of this line needs shell]"], True
    return (lines[:-1] if has_more or not lines[-1] else lines), has_more
