"""Finds which commands hold which TCP ports. Without /proc, it finds none."""

from __future__ import annotations

import contextlib
import os
from typing import Iterator

from . import descendants

_LISTENING = b"0A"


def network_identity() -> str:
    """Returns a text that is the same for two processes if they share a loopback."""
    with contextlib.suppress(OSError):
        boot = descendants.read_proc("/proc/sys/kernel/random/boot_id").decode()
        return boot + os.readlink("/proc/self/ns/net")
    return ""


def listeners() -> dict[str, int]:
    """Returns the port of each listening socket, by the socket's name."""
    return {name: local for local, _, state, name in _table() if state == _LISTENING}


def client(local: int, remote: int) -> list[str]:
    """Returns the name of the socket that connects those two ports, if there is one."""
    return [name for near, far, _, name in _table() if (near, far) == (local, remote)]


def holders(names: list[str]) -> dict[str, int]:
    """Returns a process for each of those sockets that one of our commands holds."""
    found = {}
    for pid in descendants.of_guest() if names else ():
        with contextlib.suppress(OSError):
            for descriptor in os.listdir(f"/proc/{pid}/fd"):
                with contextlib.suppress(OSError):
                    found[os.readlink(f"/proc/{pid}/fd/{descriptor}")] = pid
    return {name: found[name] for name in names if name in found}


def _table() -> Iterator[tuple[int, int, bytes, str]]:
    """Yields each socket's local port, remote port, state and name."""
    for path in ("/proc/net/tcp", "/proc/net/tcp6"):
        for line in descendants.read_proc(path).splitlines()[1:]:
            fields = line.split()
            local, remote = (int(address[-4:], 16) for address in fields[1:3])
            yield local, remote, fields[3], f"socket:[{int(fields[9])}]"
