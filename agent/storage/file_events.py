"""Waiting for a file to grow, or for its lock to be let go, without using the processor."""

import asyncio
import contextlib
import ctypes
import fcntl
import logging
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

logger = logging.getLogger(__name__)

_IN_MODIFY = 2
_LOOK_SECONDS = 0.5


@contextlib.contextmanager
def on_writes(path: Path, wake: Callable[[], None]) -> Iterator[float | None]:
    """Calls `wake` after each write to the file.

    Where the system cannot tell of writes, it gives the seconds after which to look again.
    """
    libc, loop = ctypes.CDLL(None), asyncio.get_running_loop()
    with contextlib.ExitStack() as cleanup:
        flags = os.O_NONBLOCK | os.O_CLOEXEC
        events = libc.inotify_init1(flags) if hasattr(libc, "inotify_init1") else -1
        if events >= 0:
            cleanup.callback(os.close, events)
        if events < 0 or libc.inotify_add_watch(events, os.fsencode(path), _IN_MODIFY) < 0:
            yield _LOOK_SECONDS
            return

        def drain() -> None:
            with contextlib.suppress(BlockingIOError):
                os.read(events, 2**16)
            wake()

        loop.add_reader(events, drain)
        cleanup.callback(loop.remove_reader, events)
        yield None


def on_unlock(path: Path, wake: Callable[[], None]) -> None:
    """Calls `wake` once, when no process has the file's lock, however its holder ends."""
    loop = asyncio.get_running_loop()

    def wait() -> None:
        try:
            with open(path, "rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH)
        except OSError as error:
            logger.warning("Cannot wait for the lock on %s: %s", path, error)
        with contextlib.suppress(RuntimeError):  # The loop has ended.
            loop.call_soon_threadsafe(wake)

    threading.Thread(target=wait, daemon=True).start()
