"""Stops a git command that is storing more than can be carried out of the sandbox.

Git would otherwise compress all of it first, at about 30 s a gigabyte.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

from agent.workspace.git.state import Rejected

_PAUSE_SECONDS = 0.5


@contextlib.asynccontextmanager
async def limiting_growth(objects: Path, most_bytes: int) -> AsyncIterator[None]:
    """Cancels the block, and raises Rejected, once git's folder of `objects` holds too much."""

    async def watch() -> None:
        await asyncio.sleep(_PAUSE_SECONDS)
        while await asyncio.to_thread(_size, objects) <= most_bytes:
            await asyncio.sleep(_PAUSE_SECONDS)
        deadline.reschedule(0)

    try:
        async with asyncio.timeout(None) as deadline:
            watching = asyncio.create_task(watch())
            try:
                yield
            finally:
                watching.cancel()
    except TimeoutError:
        raise Rejected(
            f"it adds more than {most_bytes // 2**20} MiB. Leave large files out"
        ) from None


def _size(objects: Path) -> int:
    size = 0
    with contextlib.suppress(OSError):
        for path in objects.glob("*/*"):
            with contextlib.suppress(FileNotFoundError):  # Git has just renamed it.
                size += path.lstat().st_size
    return size
