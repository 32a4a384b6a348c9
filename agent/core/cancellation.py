"""Letting work finish although its caller is cancelled."""

import asyncio
import contextlib
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")


async def uninterrupted(work: Awaitable[T]) -> T:
    """Waits for `work` to its end. A cancellation that comes meanwhile is dropped."""
    task = asyncio.ensure_future(work)
    while not task.done():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.wait([task])
    return task.result()


async def delaying_cancellation(work: Awaitable[T]) -> T:
    """Waits for `work` to its end. A cancellation that comes meanwhile is raised afterwards."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await uninterrupted(task)
        raise


def is_cancelled() -> bool:
    """Says whether this task was cancelled, even if that has been dropped since."""
    task = asyncio.current_task()
    return bool(task and task.cancelling())
