"""Finds and ends a server's processes, also those whose parent has died."""

import contextlib
import glob
import logging
import os
import signal
import subprocess
import time

from serving.launch.state import ReplicaRecord, ServerRecord

logger = logging.getLogger(__name__)

_GRACE_SECONDS = 30


def server_processes(log: str) -> list[int]:
    """Returns the ids of the processes whose stderr is this log.

    No id is stored instead, because the system could have given it out again.
    """
    found = []
    for descriptor in glob.glob("/proc/[0-9]*/fd/2"):
        with contextlib.suppress(OSError):  # It has ended, or is another user's.
            if os.readlink(descriptor).removesuffix(" (deleted)") == log:
                found.append(int(descriptor.split("/")[2]))
    return found


def running(*parts: ServerRecord | ReplicaRecord) -> list[int]:
    return [pid for part in parts for pid in server_processes(part.log)]


def stop(*parts: ServerRecord | ReplicaRecord) -> bool:
    """Stops these together, and returns whether any of their processes was alive."""
    alive = bool(running(*parts))
    for part in parts:
        if part.container:
            _remove_container(part.container)
    for number in (signal.SIGTERM, signal.SIGKILL):
        for pid in running(*parts):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
        deadline = time.monotonic() + _GRACE_SECONDS
        while running(*parts) and time.monotonic() < deadline:
            time.sleep(0.1)
    return alive


def drain(replica: ReplicaRecord, seconds: float) -> None:
    """Lets a replica finish its requests for up to `seconds`, and then stops it.

    Only the first process gets the signal, since the others are still doing that work.
    """
    deadline = time.monotonic() + seconds
    for pid in running(replica):
        with contextlib.suppress(ProcessLookupError):
            if os.getsid(pid) == pid:
                os.kill(pid, signal.SIGTERM)
                while pid in running(replica) and time.monotonic() < deadline:
                    time.sleep(0.1)
    stop(replica)


def _remove_container(name: str) -> None:
    for order in (["stop", "--time", str(_GRACE_SECONDS)], ["rm", "--force"]):
        try:
            done = subprocess.run(["docker", *order, name], capture_output=True)
        except OSError as error:
            logger.info("Cannot run docker to remove the container %s: %s", name, error)
            return
        if done.returncode:  # This is usual for a container that has removed itself.
            said = done.stderr.decode(errors="replace").strip()
            logger.info("`docker %s %s` failed: %s", order[0], name, said)
