"""Finds and ends the processes that a command left, wherever they moved."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from typing import Callable, Iterable, NamedTuple

JOB_VARIABLE = "KIMI_AGENT_JOB"


class _Process(NamedTuple):
    parent: int
    group: int
    session: int


def of_guest() -> list[int]:
    return _below([os.getpid()], _read_table())


def of_job(leader: int, number: int) -> list[int]:
    """Returns a job's processes.

    They are the members of its session, those that left the session but carry the job's mark, and
    the children of both.
    """
    return _of_job(leader, number, _read_table())


def _of_job(leader: int, number: int, table: dict[int, _Process]) -> list[int]:
    mark = f"{JOB_VARIABLE}={number}".encode()
    members = [
        pid
        for pid in _below([os.getpid()], table)
        if table[pid].session == leader or mark in read_proc(f"/proc/{pid}/environ").split(b"\0")
    ]
    return list({*members, *_below(members, table)})


def in_foreground(leader: int, number: int, group: int) -> list[int]:
    """Returns a job's processes, without those that a shell in it has put in the background.

    Those in other sessions count, since tmux and `script` run programs there.
    """
    table = _read_table(_listed_below(str(os.getpid())))
    members = _of_job(leader, number, table)
    return [pid for pid in members if table[pid].group == group or table[pid].session != leader]


def send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def kill_all(find: Callable[[], list[int]]) -> None:
    """Kills all that `find` gives. It asks again after each round, since a process may fork."""
    deadline = time.monotonic() + 3
    while time.monotonic() < deadline:
        pids = find()
        if not pids:
            return
        send(pids, signal.SIGSTOP)
        send({*pids, *find()}, signal.SIGKILL)
        time.sleep(0.005)


def _listed_below(pid: str) -> list[str] | None:
    """Follows the kernel's lists of children, or returns None if it keeps none.

    That is far quicker than reading every process of a machine, but may miss one that is moving.
    """
    if not os.path.exists(f"/proc/{pid}/task/{pid}/children"):
        return None
    found = [pid]
    for parent in found:  # It grows meanwhile.
        with contextlib.suppress(OSError):
            for thread in os.listdir(f"/proc/{parent}/task"):
                found += read_proc(f"/proc/{parent}/task/{thread}/children").decode().split()
    return found


def _read_table(pids: list[str] | None = None) -> dict[int, _Process]:
    """Returns these live processes, or all. Without /proc, it finds none."""
    if not os.path.isdir("/proc"):
        return {}
    table = {}
    for name in pids or filter(str.isdigit, os.listdir("/proc")):
        fields = read_proc(f"/proc/{name}/stat").rpartition(b")")[2].split()
        if fields and fields[0] != b"Z":
            table[int(name)] = _Process(*map(int, fields[1:4]))
    return table


def _below(roots: list[int], table: dict[int, _Process]) -> list[int]:
    children: dict[int, list[int]] = {}
    for pid, process in table.items():
        children.setdefault(process.parent, []).append(pid)
    found: list[int] = []
    pending = list(roots)
    while pending:
        generation = children.pop(pending.pop(), [])
        found += generation
        pending += generation
    return found


def read_proc(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""
