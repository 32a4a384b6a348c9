"""Carries requests and replies over one long-lived pipe to the guest."""

import asyncio
import contextlib
import functools
import itertools
import logging
import marshal
import queue
import threading
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from typing import Any

from agent.sandbox.guest import frames
from agent.sandbox.spec import Pipe

logger = logging.getLogger(__name__)

Reply = tuple[dict[str, Any], bytes]

# How long past a request's own deadline the guest may take before it counts as hung.
PATIENCE_SECONDS = 30.0
_GUEST_FOLDER = Path(__file__).parent / "guest"
_MARSHAL_VERSION = 4  # The newest that Python 3.8 reads.
# In import order.
_GUEST_MODULES = (
    *("frames", "linux", "redraws", "capture", "descendants", "waiting", "terminal", "job"),
    *("line", "guards", "files", "tunnel", "sockets", "origins", "server"),
)
# Reads unbuffered, so that the first request stays in the pipe for the server. It leaves without
# Python's own clean-up, which the host would wait for.
_BOOTSTRAP = """\
import marshal, os, sys
def read(size):
    data = b""
    while len(data) < size:
        data += os.read(0, size - len(data)) or sys.exit()
    return data
if sys.version_info < (3, 8):
    sys.exit("python3 is older than 3.8")
sys.modules["guest"] = type(sys)("guest")
magic, modules = marshal.loads(read(int(read(8))))
fits = magic == sys.modules["_frozen_importlib_external"].MAGIC_NUMBER
for name, source, bytecode in modules:
    module = sys.modules["guest." + name] = type(sys)("guest." + name)
    module.__package__ = "guest"
    exec(marshal.loads(bytecode) if fits else compile(source, name, "exec"), module.__dict__)
try:
    module.main()
except SystemExit:
    os._exit(0)
"""
# -I keeps the workspace's own modules from shadowing the standard library.
PYTHON_ARGUMENTS = ["-I", "-S", "-X", "utf8", "-c", _BOOTSTRAP]


class ChannelLost(Exception):
    """The guest has ended, or the channel to it was closed."""


@functools.cache
def guest_source(module: str) -> str:
    """Reads it once, so that a sandbox that restarts after an upgrade gets the same guest."""
    return (_GUEST_FOLDER / f"{module}.py").read_text(encoding="utf-8")


@functools.cache
def _packed_guest() -> bytes:
    """Packs the guest with this Python's bytecode, which spares the same version compiling it."""
    modules = []
    for name in _GUEST_MODULES:
        code = SourceFileLoader(name, str(_GUEST_FOLDER / f"{name}.py")).get_code(name)
        modules.append((name, guest_source(name), marshal.dumps(code)))
    data = marshal.dumps((MAGIC_NUMBER, modules), _MARSHAL_VERSION)
    return b"%08d%s" % (len(data), data)


class Channel:
    """Sends the guest its source, and then matches its replies to requests."""

    def __init__(self, pipe: Pipe) -> None:
        self.lost = False
        self._pipe = pipe
        self._loop = asyncio.get_running_loop()
        self._ids = itertools.count()
        self._pending: dict[int, asyncio.Future[Reply]] = {}
        self._outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._outbox.put(_packed_guest())
        for work in (self._send_forever, self._receive_forever):
            threading.Thread(target=work, daemon=True).start()

    async def request(self, op: str, body: bytes = b"", **fields: Any) -> Reply:
        if self.lost:
            raise ChannelLost
        request_id = self.post(op, body, **fields)
        self._pending[request_id] = self._loop.create_future()
        try:
            return await self._pending[request_id]
        finally:
            del self._pending[request_id]

    def post(self, op: str, body: bytes = b"", **fields: Any) -> int:
        """Sends a request without waiting for its reply."""
        request_id = next(self._ids)
        self._outbox.put(frames.encode({"id": request_id, "op": op, **fields}, body))
        return request_id

    async def close(self) -> str:
        """Ends the guest, and returns the end of its stderr."""
        self._lose()
        self._outbox.put(b"")
        await asyncio.to_thread(self._pipe.close)
        return self._pipe.diagnostics()

    def _send_forever(self) -> None:
        try:
            while data := self._outbox.get():
                self._pipe.send(data)
        except (OSError, ValueError) as error:
            logger.info("Cannot write to the guest: %s", error)

    def _receive_forever(self) -> None:
        decoder = frames.Decoder()
        # RuntimeError: the event loop has closed, so nobody is waiting.
        with contextlib.suppress(RuntimeError):
            try:
                while data := self._pipe.receive():
                    for reply in decoder.feed(data):
                        self._loop.call_soon_threadsafe(self._on_reply, reply)
            except (OSError, ValueError) as error:
                logger.info("Cannot read from the guest: %s", error)
            self._loop.call_soon_threadsafe(self._on_lost)

    def _on_reply(self, reply: Reply) -> None:
        request_id = reply[0].get("id")
        future = self._pending.get(request_id) if type(request_id) is int else None
        if future and not future.done():
            future.set_result(reply)

    def _on_lost(self) -> None:
        if not self.lost:
            logger.warning("The sandbox was lost: its guest has ended")
        self._lose()

    def _lose(self) -> None:
        self.lost = True
        for future in self._pending.values():
            if not future.done():
                future.set_exception(ChannelLost())
