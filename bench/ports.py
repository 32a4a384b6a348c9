"""What a published port and a service cost: python -m bench.ports [--sandbox KIND]

The same client talks to the same server twice: straight, and through the sandbox's channel. A
request is 200 bytes each way, on a new connection or on one that is kept. Then commands are timed
while four connections carry all that they can, both ways. It exits 1 on a miss.
"""

import argparse
import asyncio
import json
import socket
import statistics
import sys
import tempfile
import time
from pathlib import Path

from agent.config.ports import PublishedPort, TcpService
from agent.sandbox.backends.select import choose_backend
from agent.sandbox.network.ports import Ports
from agent.sandbox.sandbox import Sandbox
from agent.sandbox.spec import SandboxSpec
from agent.storage.paths import Home

_MOST_ADDED_MS, _LEAST_MB_PER_SECOND, _MOST_COMMAND_MS = 2, 100, 100
_INSIDE = 7000
_PEER = """
import json, socket, statistics, sys, threading, time
role, port = sys.argv[1], int(sys.argv[2])
BLOCK, BLOCKS = bytes(2**18), 1024

def drain(connection):
    total = 0
    while data := connection.recv(2**18):
        total += len(data)
    return total

def pour(connection):
    for _ in range(BLOCKS):
        connection.sendall(BLOCK)
    connection.shutdown(socket.SHUT_WR)

def answer(connection):
    with connection:
        while request := connection.recv(200, socket.MSG_WAITALL):
            if request[:1] == b"d":
                return pour(connection)
            if request[:1] == b"u":
                return connection.sendall(b"%d" % drain(connection))
            connection.sendall(request)

def connect():
    connection = socket.create_connection(("127.0.0.1", port))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection

def ask(connection):
    connection.sendall(b"e" * 200)
    assert connection.recv(200, socket.MSG_WAITALL) == b"e" * 200

def ask_afresh():
    with connect() as connection:
        ask(connection)

def download():
    with connect() as connection:
        connection.sendall(b"d" * 200)
        assert drain(connection) == len(BLOCK) * BLOCKS

def upload():
    with connect() as connection:
        connection.sendall(b"u" * 200)
        pour(connection)
        assert int(connection.recv(200)) == len(BLOCK) * BLOCKS

def seconds(work, times):
    def once():
        began = time.perf_counter()
        work()
        return time.perf_counter() - began
    return statistics.median(once() for _ in range(times))

if role == "serve":
    listener = socket.create_server(("127.0.0.1", port))
    while True:
        threading.Thread(target=answer, args=(listener.accept()[0],)).start()
elif role == "load":
    for work in (download, download, upload, upload):
        threading.Thread(target=seconds, args=(work, 1000)).start()
else:
    kept, megabytes = connect(), len(BLOCK) * BLOCKS / 1e6
    figures = [1000 * seconds(work, 500) for work in (lambda: ask(kept), ask_afresh)]
    print(json.dumps(figures + [megabytes / seconds(work, 3) for work in (download, upload)]))
"""


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


async def _peer(role: str, port: int) -> asyncio.subprocess.Process:
    argv = (sys.executable, "-c", _PEER, role, str(port))
    return await asyncio.create_subprocess_exec(*argv, stdout=asyncio.subprocess.PIPE)


async def _from_the_host(port: int) -> list[float]:
    return list(json.loads((await (await _peer("measure", port)).communicate())[0]))


async def _command_times(sandbox: Sandbox) -> list[float]:
    times = []
    for _ in range(200):
        began = time.perf_counter()
        await sandbox.run(["bash", "-c", "true"], 10, 100)
        times.append(1000 * (time.perf_counter() - began))
    return times


def _show(name: str, figures: list[float], straight: list[float]) -> bool:
    kept, fresh, down, up = figures
    added = (kept - straight[0], fresh - straight[1])
    print(f"{name:<16}{added[0]:>+10.2f}{added[1]:>+10.2f}{down:>10.0f}{up:>10.0f}")
    return max(added) < _MOST_ADDED_MS and min(down, up) >= _LEAST_MB_PER_SECOND


async def _measure(kind: str, workspace: Path) -> bool:
    spec, published, service = SandboxSpec(workspace), _free_port(), _free_port()
    ports = Ports([PublishedPort(_INSIDE, published), TcpService.parse(str(service))], print)
    sandbox = Sandbox(choose_backend(kind, spec, Home.locate().cache, print), spec, ports=ports)
    peers = [await _peer("serve", service)]
    try:
        await sandbox.jobs.start(["python3", "-c", _PEER, "serve", str(_INSIDE)], 1, 1000)
        straight = await _from_the_host(service)
        print(f"{kind:<16}{'kept, ms':>10}{'new, ms':>10}{'down MB/s':>10}{'up MB/s':>10}")
        met = _show("published port", await _from_the_host(published), straight)
        inside = await sandbox.run(["python3", "-c", _PEER, "measure", str(service)], 300, 1000)
        met &= _show("service", json.loads(inside.data), straight)
        idle = await _command_times(sandbox)
        peers.append(await _peer("load", published))
        await asyncio.sleep(0.5)
        busy = await _command_times(sandbox)
        assert peers[-1].returncode is None, "the load ended early"
        for name, times in (("idle", idle), ("busy", busy)):
            print(f"a command, {name}: {statistics.median(times):.1f} ms, at most {max(times):.1f}")
        return met and max(busy) < _MOST_COMMAND_MS
    finally:
        for peer in peers:
            peer.kill()
            await peer.wait()
        await sandbox.close()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sandbox", action="append", choices=["docker", "podman", "bwrap"])
    met = True
    for kind in parser.parse_args().sandbox or ["docker", "bwrap"]:
        with tempfile.TemporaryDirectory() as folder:
            met &= asyncio.run(_measure(kind, Path(folder).resolve()))
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
