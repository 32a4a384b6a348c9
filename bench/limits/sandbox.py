"""Trials of the sandbox's limits, on Docker, and of the search for keys."""

import os
import sys
from functools import partial

from bench.limits.pages import SlowPages
from bench.limits.place import Ending, Place, Rows, Trial, mebibytes
from rigs.script import call, calling

_FORKING = b"""
import os, time
try:
    for started in range(640):
        if not os.fork():
            time.sleep(2)
            os._exit(0)
except BlockingIOError:
    print("stopped below 64" if started < 64 else started)
"""
_CONNECTING = b"""
import asyncio, sys
host, port, count = sys.argv[1], int(sys.argv[2].rpartition(":")[2]), int(sys.argv[3])
async def visit():
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(f"GET http://{host}/wait/0.3 HTTP/1.1\\r\\nHost: {host}\\r\\n\\r\\n".encode())
    await reader.readline()
    writer.close()
async def main():
    await asyncio.gather(*(visit() for _ in range(count)))
asyncio.run(main())
"""
_AGREEING = """
import sys, agent.api, agent.core.access as access
assert access._HOST_COMMAND_SECONDS
access._HOST_COMMAND_SECONDS = 1
agent.api.run("Go", base_url=sys.argv[1], sandbox="docker", doors=True, approve=lambda _: True)
"""


def _memory(place: Place) -> Ending:
    place.sandbox = "docker"
    place.set(memory_mb=256)
    return place.calls(call("shell", command="python3 -c 'b\"x\" * 2560 * 2**20'"))


def _processes(place: Place) -> Ending:
    place.sandbox = "docker"
    place.set(max_processes=64)
    place.write("fork.py", [_FORKING])
    return place.calls(call("shell", command="python3 fork.py"))


def _mounts(place: Place) -> Ending:
    place.sandbox = "docker"
    place.set(secrets="*.txt")
    place.fill(20_000)
    return place.calls(call("shell", command="true"))


def _connections(option: str, most: int, place: Place) -> Ending:
    place.sandbox = "docker"
    place.write("connect.py", [_CONNECTING])
    with SlowPages() as pages:
        way = pages.host if option == "--connect" else "$http_proxy"
        command = f"ulimit -Sn 3000; python3 connect.py {pages.host} {way} {10 * most}"
        ending = place.calls(call("shell", command=command), options=[option, pages.host])
        return ending.noting(f"{pages.visits:,} visits, within: {pages.most_at_once <= most}")


def _host_command(command: str, place: Place) -> Ending:
    place.program = [sys.executable, "-P", "-c", _AGREEING]
    place.model.will(calling(call("access", kind="command", target=command, reason="A trial")))
    return place.command(place.model.url)


def _setup(place: Place) -> Ending:
    place.sandbox = "docker"
    place.scale("agent.sandbox.setup.script", "_TIMEOUT_SECONDS", 1)
    return place.calls(call("shell", command="true"), options=["--setup", "sleep 10"])


def _keys(line: bytes, size: float, place: Place) -> Ending:
    """Fills a .env with `line`. Each # in it becomes a random value."""
    blocks = (block.split(b"#") for block in mebibytes(size, line))
    filled = (part + os.urandom(16).hex().encode() for parts in blocks for part in parts)
    place.write(".env", [b"FIRST_TOKEN=a1b2c3d4e5f6a7b8c9d0\n", *filled])
    return place.calls(call("shell", command="head -1 .env"))


_MASKED, _WITHIN = "[masked:first-token]", "visits, within: True"
TRIALS: Rows = {
    "Memory in a container": [Trial("2,560 MiB of memory, set to 256", _memory, "memory limit")],
    "Processes in a container": [Trial("640 processes, set to 64", _processes, "stopped below 64")],
    "Mounts for secrets, repositories and dependencies": [
        Trial("20,000 secret files", _mounts, "mounts for its secrets")
    ],
    "Network connections at once": [
        Trial("1,280 connections", partial(_connections, "--allow-host", 128), f"1,280 {_WITHIN}")
    ],
    "Connections at once through a port or a service": [
        Trial("2,560 connections", partial(_connections, "--connect", 256), f"2,560 {_WITHIN}")
    ],
    "A command on your machine": [
        Trial("a command of 10 s, scaled to 1 s", partial(_host_command, "sleep 10"), "timed out"),
        Trial("a command of 20,000 characters", partial(_host_command, "x" * 20_000), "Not asked"),
    ],
    "Set-up": [Trial("a set-up of 10 s, scaled to 1 s", _setup, "took more than")],
    "A file that is searched for keys to": [
        Trial("a .env of 2.5 MiB, with 65,000 keys", partial(_keys, b"\nA_KEY=#", 0.5), _MASKED),
        Trial("a .env of 2.5 MiB, in one URL", partial(_keys, b"?key=://", 2.5), _MASKED),
    ],
}
