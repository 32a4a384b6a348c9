"""A server that is a program. The sandbox's guest runs it, on the host too.

So it ends with the agent, even on SIGKILL, and its stderr never reaches a terminal.
"""

import asyncio
import contextlib
import json
import os
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import anyio
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp.shared.message import SessionMessage
from mcp.types import PARSE_ERROR, ErrorData, JSONRPCError, jsonrpc_message_adapter

from agent.mcp.entry import ServerEntry
from agent.mcp.link import MAX_MESSAGE_BYTES, TOO_DEEP, TOO_LARGE, ServerUnavailable
from agent.sandbox.attached import Attached, attach
from agent.sandbox.backends.host import HostBackend
from agent.sandbox.sandbox import Refused, Sandbox
from agent.sandbox.spec import SandboxSpec
from agent.text.wording import shorten
from agent.tools.shell.output import readable

# For npx, uvx and docker, and for servers that open a window.
_ALSO_FROM_HOST = (
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
    *("NODE_EXTRA_CA_CERTS", "DOCKER_HOST", "DISPLAY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR"),
)


class StdioLink:
    def __init__(self, entry: ServerEntry, sandbox: Sandbox, confined: bool) -> None:
        self._entry = entry
        self._sandbox = sandbox
        self._confined = confined
        self._program: Attached | None = None
        self._ending: str | None = None
        self._stray = b""

    @property
    def broken(self) -> bool:
        return self._ending is not None or bool(self._program and not self._program.alive)

    async def admit(self) -> None:
        """Does nothing, since the sandbox itself stands between the program and the network."""

    async def diagnosis(self) -> str:
        words = [self._ending] if self._ending else []
        if self._stray:
            words.append(
                f"It printed this, which is not MCP: {shorten(readable(self._stray), 200)}"
            )
        if self._program and (stderr := readable(await self._program.stderr()).strip()):
            words.append(f"Its stderr ends:\n{stderr[-1000:]}")
        return "\n".join(words)

    @contextlib.asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        async with contextlib.AsyncExitStack() as cleanup:
            self._program = program = await self._start(cleanup)
            deliver, incoming = anyio.create_memory_object_stream[SessionMessage]()
            outgoing, queued = anyio.create_memory_object_stream[SessionMessage]()
            for stream in (deliver, incoming, outgoing, queued):
                cleanup.enter_context(stream)
            for work in (self._receive(program, deliver), _send(program, queued)):
                cleanup.callback(asyncio.create_task(work).cancel)
            yield incoming, outgoing

    async def _start(self, cleanup: contextlib.AsyncExitStack) -> Attached:
        entry, place = self._entry, self._sandbox
        command, folder = entry.command, entry.cwd
        if not self._confined:
            command = os.path.expanduser(command)
            folder = folder and str(place.spec.workspace / os.path.expanduser(folder))
            # Not the workspace: `python -m` and npx would run what the model wrote there.
            empty = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="kimi-agent-mcp-"))
            passed = {name: os.environ[name] for name in _ALSO_FROM_HOST if name in os.environ}
            place = Sandbox(HostBackend(), SandboxSpec(Path(empty), env=passed))
            cleanup.push_async_callback(place.close)
        env = {name: str(value) for name, value in entry.env.items()}
        try:
            return await cleanup.enter_async_context(
                attach(place, [command, *entry.args], env, folder)
            )
        except Refused as error:
            if error.code != "no_program":
                raise ServerUnavailable(str(error)) from None
            if " " in command:
                raise ServerUnavailable(
                    'There is no such program. Put arguments in "args".'
                ) from None
            if self._confined:
                raise ServerUnavailable(place.backend.missing_program(command)) from None
            raise ServerUnavailable(
                f"{command} was not found on this machine. Install it, or give its whole path."
            ) from None

    async def _receive(self, program: Attached, deliver: ObjectSendStream[SessionMessage]) -> None:
        reading = asyncio.create_task(self._read_lines(program, deliver))
        try:
            # Either can come alone: a child may hold the output open, or the program close it.
            both: list[asyncio.Task[Any]] = [reading, program.exit]
            await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
            await asyncio.wait(both, timeout=1)
        finally:
            reading.cancel()
        if self._ending or not program.exit.done():
            self._ending = self._ending or "It closed its output."
        elif (code := program.exit.result()) is None:
            self._ending = "The sandbox stopped."
        else:
            self._ending = f"It exited with code {code}."
        await deliver.aclose()

    async def _read_lines(
        self, program: Attached, deliver: ObjectSendStream[SessionMessage]
    ) -> None:
        pending = bytearray()
        with contextlib.suppress(OSError, anyio.BrokenResourceError, anyio.ClosedResourceError):
            while data := await program.stdout.read():
                pending += data
                if len(pending) > MAX_MESSAGE_BYTES:
                    self._ending = TOO_LARGE
                    return
                if b"\n" in data:
                    *lines, pending = pending.split(b"\n")
                    for message in filter(None, map(self._parse, lines)):
                        await deliver.send(message)
                    if self._ending:
                        return

    def _parse(self, line: bytearray) -> SessionMessage | None:
        """Parses a line of stdout.

        A line that is not MCP is skipped, since many servers log there.
        """
        text = line.decode("utf-8-sig", "replace")
        try:
            return SessionMessage(jsonrpc_message_adapter.validate_json(text, by_name=False))
        except ValueError as error:
            self._stray = bytes(line[:400]).strip() or self._stray
            return self._as_failure(text, "recursion limit" in str(error))

    def _as_failure(self, text: str, is_deep: bool) -> SessionMessage | None:
        """Turns an unreadable answer into an error, so that its request fails at once."""
        if '"jsonrpc"' not in text:
            return None
        try:
            fields = json.loads(text)
            if "jsonrpc" in fields and "method" not in fields:
                words = TOO_DEEP if is_deep else "Its answer is not valid MCP."
                error = ErrorData(code=PARSE_ERROR, message=words)
                return SessionMessage(JSONRPCError(jsonrpc="2.0", id=fields["id"], error=error))
        except RecursionError:  # There is no telling which request it answers.
            self._ending = TOO_DEEP
        except (ValueError, LookupError, TypeError):
            pass
        return None


async def _send(program: Attached, queued: ObjectReceiveStream[SessionMessage]) -> None:
    with contextlib.suppress(anyio.ClosedResourceError):
        async for item in queued:
            line = item.message.model_dump_json(by_alias=True, exclude_unset=True) + "\n"
            with contextlib.suppress(OSError):  # The reader finds out why.
                await program.stdin.write(line.encode())
