"""A server that speaks streamable HTTP."""

import contextlib
import os
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

import httpx2
from mcp.client.streamable_http import streamable_http_client

from agent.config.hosts import as_address
from agent.mcp.entry import ServerEntry
from agent.mcp.link import MAX_MESSAGE_BYTES, TOO_LARGE, ServerUnavailable
from agent.sandbox.network.policy import NetworkPolicy
from agent.sandbox.network.upstream import host_proxy

_ADVICE = {
    401: 'Give it a key in "headers": signing in with OAuth is not supported.',
    403: 'Check the key in its "headers".',
    404: 'Check its "url", which often ends /mcp.',
    405: 'Check its "url": the older SSE transport is not supported.',
}


class HttpLink(httpx2.AsyncBaseTransport):
    """The link to an HTTP server.

    With a policy, it connects only to the addresses that the policy gave.
    """

    broken = False

    def __init__(self, entry: ServerEntry, policy: NetworkPolicy | None) -> None:
        self._entry = entry
        self._policy = policy
        self._addresses: list[str] | None = None
        self._trouble = ""

    async def admit(self) -> None:
        if self._policy:
            self._addresses = await self._policy.addresses(self._entry.host, "an MCP server")

    async def diagnosis(self) -> str:
        return self._trouble

    @contextlib.asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        entry = self._entry
        self._proxy = self._host_proxy()
        self._network = httpx2.AsyncHTTPTransport(proxy=self._proxy)
        timeout = httpx2.Timeout(None, connect=20)  # Calls have a time limit of their own.
        async with (
            self._network,
            httpx2.AsyncClient(
                transport=self,
                headers=entry.headers,
                timeout=timeout,
                trust_env=False,
                event_hooks={"response": [_bound]},
            ) as client,
            streamable_http_client(
                entry.url, http_client=client, max_sse_event_size=MAX_MESSAGE_BYTES
            ) as streams,
        ):
            yield streams

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        try:
            response = await self._send(request)
        except httpx2.ConnectError as error:
            self._trouble = (
                f"Cannot connect to {self._entry.host} ({_cause(error)}). Is it running?"
            )
            raise
        if request.method == "POST":
            status = response.status_code
            said = f"It answered HTTP {status}. {_ADVICE.get(status, '')}".strip()
            self._trouble = said if status > 400 else ""
        return response

    async def _send(self, request: httpx2.Request) -> httpx2.Response:
        if self._policy is None:
            return await self._network.handle_async_request(request)
        url = request.url
        # The SDK follows no redirect to another host, but it does follow one to HTTPS.
        if (url.port or (443 if url.scheme == "https" else 80)) != self._entry.host.port:
            raise ServerUnavailable('It redirects to HTTPS. Begin its "url" with https://.')
        if self._proxy:
            return await self._network.handle_async_request(request)
        failure = httpx2.ConnectError("its name does not resolve")
        for address in self._addresses or ():
            pinned = httpx2.Request(
                request.method,
                url.copy_with(host=address),
                headers=request.headers,
                stream=request.stream,
                extensions={**request.extensions, "sni_hostname": url.raw_host.decode()},
            )
            try:
                return await self._network.handle_async_request(pinned)
            except httpx2.ConnectError as error:
                failure = error
        raise failure

    def _host_proxy(self) -> httpx2.Proxy | None:
        host = self._entry.host
        address = as_address(host.name)
        if host.name == "localhost" or (address and address.is_loopback):
            return None
        proxy = host_proxy(httpx2.URL(self._entry.url).scheme, host)
        if proxy is None:
            return None
        url = httpx2.URL(scheme="https" if proxy.tls else "http", host=proxy.name, port=proxy.port)
        return httpx2.Proxy(url, headers=proxy.headers)


async def _bound(response: httpx2.Response) -> None:
    """Bounds a body that is no event stream, which the SDK would read whole."""
    read = response.aiter_bytes

    async def bounded(chunk_size: int | None = None) -> AsyncGenerator[bytes, None]:
        size = 0
        async with contextlib.aclosing(read(chunk_size)) as blocks:
            async for block in blocks:
                if (size := size + len(block)) > MAX_MESSAGE_BYTES:
                    raise ServerUnavailable(TOO_LARGE)
                yield block

    is_stream = response.headers.get("content-type", "").lower().startswith("text/event-stream")
    if not (is_stream and response.is_success):
        response.aiter_bytes = bounded  # type: ignore[method-assign]


def _cause(error: BaseException) -> str:
    """Describes the innermost cause of an error, which says most."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    return str(error) or type(error).__name__
