"""Serves one connection from the sandbox: a CONNECT tunnel, or one plain HTTP request."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any, Protocol
from urllib.parse import urlsplit

import h11

from agent.config.hosts import Host
from agent.sandbox.network.policy import Blocked, NetworkPolicy
from agent.sandbox.network.upstream import Streams, Unreachable, connect_directly, host_proxy

logger = logging.getLogger(__name__)

_BLOCK_BYTES = 2**18
_FOR_THIS_HOP = (
    b"connection",
    b"keep-alive",
    b"proxy-authorization",
    b"proxy-connection",
    b"upgrade",
)


class ProxyClient(Protocol):
    """A connection from inside the sandbox. Raises OSError once it is broken."""

    async def read(self) -> bytes: ...

    async def write(self, data: bytes) -> None: ...

    async def write_eof(self) -> None: ...

    async def origin(self) -> str: ...


async def serve(client: ProxyClient, policy: NetworkPolicy, report: Callable[[str], None]) -> None:
    inner = h11.Connection(h11.SERVER)
    try:
        request = await _next_event(inner, client.read)
        if not isinstance(request, h11.Request):
            return
        try:
            target, path = _target_of(request)
        except ValueError:
            await _refuse(client, 400, "This proxy takes http:// URLs and CONNECT HOST:PORT.")
            return
        try:
            await _pass_on(client, inner, request, target=target, path=path, policy=policy)
        except Blocked as refusal:
            report(str(refusal))
            await _refuse(client, 403, str(refusal))
        except Unreachable as error:
            message = f"The sandbox's proxy cannot reach {target}: {error}."
            report(message)
            await _refuse(client, 502, message)
    except (OSError, h11.ProtocolError) as error:
        logger.debug("A proxied connection broke: %s", type(error).__name__)


def _target_of(request: h11.Request) -> tuple[Host, str | None]:
    """Returns a request's host and path. The path is None for a tunnel."""
    text = request.target.decode("ascii")
    parts = urlsplit(text if request.method != b"CONNECT" else f"//{text}")
    target = Host.parse(parts.netloc.rpartition("@")[2])
    if target.name.startswith("*"):
        raise ValueError
    if request.method == b"CONNECT" and target.port:
        return target, None
    if parts.scheme != "http":
        raise ValueError
    path = text.partition(parts.netloc)[2]
    return Host(target.name, target.port or 80), path if path.startswith("/") else f"/{path}"


async def _pass_on(
    client: ProxyClient,
    inner: h11.Connection,
    request: h11.Request,
    *,
    target: Host,
    path: str | None,
    policy: NetworkPolicy,
) -> None:
    addresses = await policy.addresses(target, client.origin)
    onward = host_proxy("https" if path is None else "http", target)
    if onward and path is None:
        streams = await onward.tunnel(target)
    elif onward:
        streams = await onward.connect()
    else:
        streams = await connect_directly(addresses, target.port)
    with contextlib.closing(streams[1]):
        if path is None:
            await _tunnel(client, inner.trailing_data[0], streams)
            return
        # Our own Host, so that an allowed address cannot be asked for another site.
        authority = str(target).removesuffix(":80")
        headers = [(b"Host", authority.encode()), *(onward.headers if onward else ())]
        headers += _closing(h for h in request.headers.raw_items() if h[0].lower() != b"host")
        url = f"http://{authority}{path}" if onward else path
        await _exchange(
            client, inner, h11.Request(method=request.method, target=url, headers=headers), streams
        )


async def _tunnel(client: ProxyClient, early: bytes, streams: Streams) -> None:
    reader, writer = streams

    async def outward() -> None:
        writer.write(early)
        while data := await client.read():
            writer.write(data)
            await writer.drain()
        if writer.can_write_eof():
            writer.write_eof()
        else:
            writer.close()

    await client.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
    async with _alongside(outward(), writer):
        while data := await reader.read(_BLOCK_BYTES):
            await client.write(data)
        await client.write_eof()


async def _exchange(
    client: ProxyClient, inner: h11.Connection, request: h11.Request, streams: Streams
) -> None:
    """Relays exactly one request. A second on the same connection would not have been checked."""
    reader, writer = streams
    outer = h11.Connection(h11.CLIENT)

    async def outward() -> None:
        event: Any = request
        while True:
            writer.write(outer.send(event) or b"")
            await writer.drain()
            if isinstance(event, h11.EndOfMessage):
                return
            event = await _next_event(inner, client.read)

    async with _alongside(outward(), writer):
        event = None
        while not isinstance(event, h11.EndOfMessage | h11.ConnectionClosed):
            event = await _next_event(outer, lambda: reader.read(_BLOCK_BYTES))
            if isinstance(event, h11.Response | h11.InformationalResponse):
                headers = _closing(event.headers.raw_items())
                event = type(event)(
                    status_code=event.status_code, headers=headers, reason=event.reason
                )
            await client.write(inner.send(event) or b"")


@contextlib.asynccontextmanager
async def _alongside(work: Awaitable[None], writer: asyncio.StreamWriter) -> AsyncIterator[None]:
    async def guarded() -> None:
        try:
            await work
        except (OSError, h11.ProtocolError):
            writer.transport.abort()

    task = asyncio.create_task(guarded())
    try:
        await asyncio.sleep(0)  # The request must be on its way before a response is expected.
        yield
    finally:
        task.cancel()


async def _next_event(connection: h11.Connection, read: Callable[[], Awaitable[bytes]]) -> Any:
    while (event := connection.next_event()) is h11.NEED_DATA:
        connection.receive_data(await read())
    return event


def _closing(headers: Iterable[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    kept = [header for header in headers if header[0].lower() not in _FOR_THIS_HOP]
    if any(name.lower() == b"transfer-encoding" for name, _ in kept):
        # With both, the next hop might see a second request in the body.
        kept = [header for header in kept if header[0].lower() != b"content-length"]
    return [*kept, (b"Connection", b"close")]


async def _refuse(client: ProxyClient, status: int, message: str) -> None:
    """Sends an error. The message is in the status line too, since some clients show no more."""
    text = message.encode("ascii", "replace").replace(b"\r", b" ").replace(b"\n", b" ")
    headers = b"Content-Type: text/plain\r\nContent-Length: %d\r\nConnection: close" % (
        len(text) + 1
    )
    await client.write(b"HTTP/1.1 %d %s\r\n%s\r\n\r\n%s\n" % (status, text, headers, text))
