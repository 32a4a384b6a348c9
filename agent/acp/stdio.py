"""Taking stdin and stdout for the protocol alone."""

import asyncio
import json
import os
import re
import stat
from collections.abc import Iterable
from typing import SupportsIndex

from agent.errors import UsageError
from agent.protocol.wire import INVALID_REQUEST, MAX_REQUEST_BYTES, encode

_REQUEST_ID = re.compile(
    rb'\s*\{(?:\s*"(?:jsonrpc|method)"\s*:\s*"[^"]*"\s*,)*\s*"id"\s*:\s*(-?[1-9]\d*|0|"[\w.:-]*")'
    rb'\s*,(?!\s*"(?:result|error)")'
)
_TOO_LONG = (
    f"The message is longer than {MAX_REQUEST_BYTES // 2**20} MiB. Attach less, or put the file "
    "in the project and name it."
)


class _StdinReader(asyncio.StreamReader):
    """Gives the SDK whole lines, and refuses one that is too long, which the SDK would hold."""

    def __init__(self, writer: asyncio.WriteTransport) -> None:
        super().__init__(limit=MAX_REQUEST_BYTES)
        self._writer = writer
        self._line = bytearray()

    def feed_data(self, data: Iterable[SupportsIndex]) -> None:
        *endings, rest = bytes(data).split(b"\n")
        for ending in endings:
            self._hold(ending)
            self._end_line()
        self._hold(rest)

    def feed_eof(self) -> None:
        """Delays the end a moment, or the SDK would not answer a request that was piped in."""
        self._end_line()
        asyncio.get_running_loop().call_later(0.05, super().feed_eof)

    def _hold(self, part: bytes) -> None:
        self._line += part[: MAX_REQUEST_BYTES + 1 - len(self._line)]

    def _end_line(self) -> None:
        line, self._line = self._line, bytearray()
        if len(line) > MAX_REQUEST_BYTES:
            # Without the request's id, an editor would wait for its answer for ever.
            found = _REQUEST_ID.match(line[:1000])
            error = {"code": INVALID_REQUEST, "message": _TOO_LONG}
            self._writer.write(encode(id=json.loads(found[1]) if found else None, error=error))
        elif line:
            super().feed_data(line + b"\n")


def check_started_by_editor() -> None:
    if not (_is_pipe(0) and _is_pipe(1)):
        raise UsageError(
            "`kimi-agent acp` talks to an editor through pipes on stdin and stdout. Add it to "
            "your editor's agents (see docs/editors.md), or run `kimi-agent` for the UI."
        )


def _is_pipe(descriptor: int) -> bool:
    try:
        mode = os.fstat(descriptor).st_mode
    except OSError:
        return False
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)


async def claim_stdio() -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """Takes stdin and stdout for the protocol. Whatever else prints then goes to stderr."""
    incoming, outgoing = os.fdopen(os.dup(0), "rb", 0), os.fdopen(os.dup(1), "wb", 0)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    loop = asyncio.get_running_loop()
    transport, protocol = await loop.connect_write_pipe(asyncio.streams.FlowControlMixin, outgoing)
    reader = _StdinReader(transport)
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), incoming)
    return reader, asyncio.StreamWriter(transport, protocol, None, loop)
