"""Makes this process give up files, the network and other processes, for good."""

import contextlib
import resource
import sys
from collections.abc import Sequence


def confine(seconds: int, memory_bytes: int, readable: Sequence[str] = ()) -> None:
    """Raises OSError if the system cannot confine it. Nothing can be imported afterwards.

    The `readable` folders stay open only where the system can tell them from the others.
    """
    _limit(resource.RLIMIT_CORE, 0)
    _limit(resource.RLIMIT_CPU, seconds)  # This ends it even if the agent is killed first.
    if sys.platform == "darwin":
        from agent.sandbox.confined import macos

        macos.watch_memory(memory_bytes)
        macos.restrict(readable)
    elif sys.platform == "linux":
        from agent.sandbox.confined import linux

        _limit(resource.RLIMIT_AS, memory_bytes)
        linux.restrict(readable)
    else:
        raise OSError(f"{sys.platform} is not supported")


def _limit(kind: int, value: int) -> None:
    with contextlib.suppress(ValueError):  # The limit is lower already.
        resource.setrlimit(kind, (value, value))
