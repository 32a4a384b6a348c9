"""Tells the host which command is behind a connection, and which commands have become servers."""

from __future__ import annotations

import os
import time
from typing import Any

from . import descendants, sockets
from .job import Job

_LOOK_SECONDS = 0.5
# Linux has no event for a new listener. Looking stops after this much quiet, so that a session
# which only waits uses no processor.
_ALERT_SECONDS = 10.0
# Linux gives these to programs that ask for any port, as tests do.
_FIRST_EPHEMERAL_PORT = 32768
_LONGEST_COMMAND = 2**16


class Origins:
    """Traces sockets to the jobs that hold them."""

    def __init__(self, jobs: dict[int, Job]) -> None:
        self.watcher: int | None = None
        """The request that waits for new servers."""
        self.next_look: float | None = None
        self._jobs = jobs
        self._seen: dict[str, int] = {}
        self._traced: set[str] = set()
        self._alert_until = 0.0

    def stir(self) -> None:
        """Notes that a command has started or printed, so that one may be about to listen."""
        self._alert_until = time.monotonic() + _ALERT_SECONDS

    def command_of(self, local: int, remote: int) -> str:
        """Returns the command that has connected those two ports, or nothing."""
        pids = sockets.holders(sockets.client(local, remote)).values()
        return next((self._trace(pid)[0] for pid in pids), "")

    def new_servers(self) -> list[dict[str, Any]]:
        """Returns the servers that have listened at two looks in a row, once each."""
        now = time.monotonic()
        if self.watcher is None or now > self._alert_until or not _has_children():
            self.next_look = None
            return []
        self.next_look = self.next_look or now + _LOOK_SECONDS
        if now < self.next_look:
            return []
        self.next_look = now + _LOOK_SECONDS
        before, self._seen = self._seen, sockets.listeners()
        lasting = before.keys() & self._seen.keys()
        new, self._traced = lasting - self._traced, lasting
        servers = []
        for name, pid in sockets.holders(sorted(new)).items():
            command, in_background = self._trace(pid)
            if in_background or self._seen[name] < _FIRST_EPHEMERAL_PORT:
                servers.append({"port": self._seen[name], "command": command})
        return servers

    def _trace(self, pid: int) -> tuple[str, bool]:
        """Returns a process's command, and whether it runs in the background."""
        for job in self._jobs.values():
            if job.exit_code is None and pid in descendants.of_job(job.pid, job.number):
                return job.command[:_LONGEST_COMMAND], job.in_background
        words = descendants.read_proc(f"/proc/{pid}/cmdline")[:_LONGEST_COMMAND]
        return words.replace(b"\0", b" ").decode(errors="replace").strip(), True


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True
