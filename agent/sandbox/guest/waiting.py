"""Tells from /proc whether the program in front on a terminal is waiting for its input."""

from __future__ import annotations

import os
import re
import stat
import struct
from typing import NamedTuple

from .descendants import read_proc

READING = ("only", "also", "briefly")
_DEV_TTY = os.makedev(5, 0)
_POLLIN = 1
_MOST_DESCRIPTORS = 1024
# The system calls in which a thread waits for input, by their numbers on each processor.
_CALLS = {
    "x86_64": {
        0: "read",
        19: "read",
        23: "select",
        270: "select",
        7: "poll",
        271: "ppoll",
        232: "epoll",
        281: "epoll",
        441: "epoll",
    },
    "aarch64": {63: "read", 65: "read", 72: "select", 73: "ppoll", 22: "epoll", 441: "epoll"},
}.get(os.uname().machine, {})


class Foreground(NamedTuple):
    busy: bool
    """One of its threads is computing, or waiting for a disk."""
    reads: str
    """`only` if a thread waits for nothing but the terminal, `also` if it waits for other things
    too, `briefly` if it will give up within a second, and `no` if none waits for it. It is
    `unknown` where /proc does not tell, as on macOS."""


def look(pids: list[int], device: int) -> Foreground:
    """Looks at the processes that are in front on the terminal with that device number."""
    busy, found = False, set()
    for pid in pids:
        try:
            threads = os.listdir(f"/proc/{pid}/task")
        except OSError:  # It has just ended, and its parent is about to go on.
            threads, busy = [], True
        for thread in threads:
            folder = f"/proc/{pid}/task/{thread}"
            state = read_proc(f"{folder}/stat").rpartition(b")")[2].split()[:1]
            if state == [b"S"]:
                found.add(_reads(folder, device))
            elif state in ([b"R"], [b"D"]):
                busy = True
    ranked = (kind for kind in (*READING, "unknown", "no") if kind in found)
    return Foreground(busy, next(ranked, "no" if busy else "unknown"))


def _reads(folder: str, device: int) -> str:
    try:
        awaited, is_brief = _awaited(folder)
    except (OSError, ValueError, OverflowError, struct.error):
        return "unknown"
    if not any(_is_terminal(f"{folder}/fd/{number}", device) for number in awaited):
        return "no"
    if is_brief:
        return "briefly"
    return "only" if len(awaited) == 1 else "also"


def _awaited(folder: str) -> tuple[list[int], bool]:
    """Returns the descriptors that a sleeping thread waits to read, and if that wait is brief."""
    if not _CALLS:
        raise ValueError("this processor's system calls are not known")
    number, *arguments = (int(word, 0) for word in read_proc(f"{folder}/syscall").split())
    call, (first, second, third, _, fifth) = _CALLS.get(number), arguments[:5]
    if call == "read":
        return [first], False
    if call == "select" and second:
        count = min(first, _MOST_DESCRIPTORS)
        bits = int.from_bytes(_read_memory(folder, second, (count + 7) // 8), "little")
        return [fd for fd in range(count) if bits >> fd & 1], _is_under_a_second(folder, fifth)
    if call in ("poll", "ppoll") and first:
        entries = _read_memory(folder, first, 8 * min(second, _MOST_DESCRIPTORS))
        fds = [fd for fd, events, _ in struct.iter_unpack("ihh", entries) if events & _POLLIN]
        return fds, third < 1000 if call == "poll" else _is_under_a_second(folder, third)
    if call == "epoll":
        listed = re.findall(rb"tfd: +(\d+) events: +(\w+)", read_proc(f"{folder}/fdinfo/{first}"))
        return [int(fd) for fd, events in listed if int(events, 16) & _POLLIN], False
    return [], False


def _is_under_a_second(folder: str, timeout_address: int) -> bool:
    return bool(timeout_address) and not any(_read_memory(folder, timeout_address, 8))


def _read_memory(folder: str, address: int, size: int) -> bytes:
    with open(f"{folder}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, address)


def _is_terminal(path: str, device: int) -> bool:
    try:
        status = os.stat(path)
    except OSError:
        return False
    return stat.S_ISCHR(status.st_mode) and status.st_rdev in (device, _DEV_TTY)
