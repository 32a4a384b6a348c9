"""Finding and ending a server's processes, also those whose parent has died."""

import contextlib
import glob
import os
import signal
import subprocess
import time

from serving.launch.state import Running

_GRACE_SECONDS = 30


def members(log: str) -> list[int]:
    """Those whose stderr is this run's log. A process id could have been given out again."""
    found = []
    for descriptor in glob.glob("/proc/[0-9]*/fd/2"):
        with contextlib.suppress(OSError):
            if os.readlink(descriptor).removesuffix(" (deleted)") == log:
                found.append(int(descriptor.split("/")[2]))
    return found


def stop(running: Running) -> bool:
    """Whether there was anything to stop."""
    alive = bool(members(running.log))
    if running.container:
        with contextlib.suppress(OSError):
            for order in (["stop", "--time", str(_GRACE_SECONDS)], ["rm", "--force"]):
                subprocess.run(["docker", *order, running.container], capture_output=True)
    for number in (signal.SIGTERM, signal.SIGKILL):
        for pid in members(running.log):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
        deadline = time.monotonic() + _GRACE_SECONDS
        while members(running.log) and time.monotonic() < deadline:
            time.sleep(0.1)
    return alive
