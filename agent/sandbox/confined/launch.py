"""Starts a child, gives it bytes, and takes its answer, within limits of time and size."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Iterable
from weakref import WeakKeyDictionary

import msgspec

import agent

_AT_ONCE = 2
_BLOCK = 2**20
_TURNS: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = WeakKeyDictionary()
# Our own `sys.path` may hold the workspace, so the child is told only where we are installed.
_BOOTSTRAP = """\
import importlib, sys
module, ours, libraries = sys.argv[1:]
sys.path.insert(0, ours)
import agent
importlib.import_module(module.partition(".")[0])
del sys.path[0]
sys.path.append(libraries)
importlib.import_module(module).main()
"""


class ChildFailed(Exception):
    """The child ended without an answer, or its answer was too long."""


async def run_child(module: str, given: Iterable[bytes], seconds: float, most_bytes: int) -> bytes:
    """Runs the module's `main`, and returns what it prints. It may raise TimeoutError.

    The child has no environment. It must call `confine` before it reads what it is given.
    """
    folders = [os.path.dirname(package.__path__[0]) for package in (agent, msgspec)]
    turns = _TURNS.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(_AT_ONCE))
    async with turns, asyncio.timeout(seconds):
        child = await asyncio.create_subprocess_exec(
            *(sys.executable, "-I", "-X", "utf8", "-c", _BOOTSTRAP, module, *folders),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,
            env={},
            cwd="/",
            start_new_session=True,
        )
        assert child.stdin and child.stdout
        try:
            await _feed(child.stdin, given)
            answer = await _collect(child.stdout, most_bytes)
            if code := await child.wait():
                raise ChildFailed(f"it ended with code {code}")
            return answer
        finally:
            if child.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    child.kill()
                await child.communicate()


async def _feed(pipe: asyncio.StreamWriter, given: Iterable[bytes]) -> None:
    with contextlib.suppress(ConnectionError):  # A child that stops early says why in its answer.
        for data in given:
            for start in range(0, len(data), _BLOCK):
                pipe.write(data[start : start + _BLOCK])
                await pipe.drain()
    pipe.close()


async def _collect(pipe: asyncio.StreamReader, most_bytes: int) -> bytes:
    answer = bytearray()
    while block := await pipe.read(_BLOCK):
        answer += block
        if len(answer) > most_bytes:
            raise ChildFailed("its answer is too long")
    return bytes(answer)
