"""Provides the host's end of the sockets that the guest holds."""

import asyncio
import contextlib
import itertools
from collections.abc import Awaitable, Callable
from typing import Any

from agent.sandbox.channel import Channel, ChannelLost, Reply

# The guest counts up from 1 for its own.
_own_numbers = itertools.count(-1, -1)


class GuestStream:
    """A byte stream that is read and written through requests to the guest."""

    def __init__(self, channel: Channel, number: int | None = None) -> None:
        """Without a number, it must be connected first."""
        self._channel = channel
        self._number = number or next(_own_numbers)
        self._ahead: asyncio.Task[bytes] | None = None

    async def connect(self, port: int) -> None:
        """Connects to the sandbox's loopback. Later requests need not wait for the answer."""
        await self._do("connect", port=port)

    def read_ahead(self) -> None:
        self._ahead = asyncio.create_task(self._do("read"))

    async def read(self) -> bytes:
        ahead, self._ahead = self._ahead, None
        return await (ahead or self._do("read"))

    async def write(self, data: bytes) -> None:
        await self._do("write", data)

    async def write_eof(self) -> None:
        await self._do("write_eof")

    async def origin(self) -> str:
        """Returns the command that made this connection, or nothing if that has ended."""
        with contextlib.suppress(ChannelLost):
            header, _ = await self._channel.request("origin", socket=self._number)
            return str(header.get("command", ""))
        return ""

    def close(self) -> None:
        if self._ahead and not self._ahead.cancel() and not self._ahead.cancelled():
            self._ahead.exception()  # Or asyncio would report it.
        self._channel.post("tunnel", action="close", socket=self._number)

    async def _do(self, action: str, body: bytes = b"", **fields: Any) -> bytes:
        return (await _tunnel(self._channel, action, body, socket=self._number, **fields))[1]


async def listen_in_guest(channel: Channel, address: str, port: int) -> int:
    """Returns the number of a new listening socket. Raises ConnectionError if it cannot."""
    header, _ = await _tunnel(channel, "listen", address=address, port=port)
    return int(header["socket"])


async def accept_forever(
    channel: Channel, listener: int, serve: Callable[[GuestStream], Awaitable[None]], most: int
) -> None:
    """Serves a listener's connections, `most` at once, until it is cancelled or the guest ends."""
    slots = asyncio.Semaphore(most)
    tasks: set[asyncio.Task[None]] = set()

    async def serve_one(number: int) -> None:
        try:
            with contextlib.closing(GuestStream(channel, number)) as stream:
                await serve(stream)
        finally:
            slots.release()

    try:
        while await slots.acquire() and not channel.lost:
            try:
                header, _ = await _tunnel(channel, "accept", socket=listener)
            except ConnectionError:  # The guest may be out of descriptors.
                slots.release()
                await asyncio.sleep(0.1)
                continue
            task = asyncio.create_task(serve_one(header["socket"]))
            tasks.add(task)
            task.add_done_callback(tasks.discard)
    finally:
        for task in tasks:
            task.cancel()


async def _tunnel(channel: Channel, action: str, body: bytes = b"", **fields: Any) -> Reply:
    try:
        header, body = await channel.request("tunnel", body, action=action, **fields)
    except ChannelLost:
        raise ConnectionError("The sandbox has stopped.") from None
    if "error" in header:
        raise ConnectionError(header["error"])
    return header, body
