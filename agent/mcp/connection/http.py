"""A server that speaks streamable HTTP, or the older SSE transport."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any
from urllib.parse import urlsplit

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from agent.mcp.access import ServerAccess
from agent.mcp.connection.oauth import user_auth
from agent.mcp.connection.route import Route, innermost_cause
from agent.mcp.link import MAX_MESSAGE_BYTES, TOO_LARGE, ServerUnavailable

_ADVICE = {
    401: 'Check the key in its "headers".',
    403: 'Check the key in its "headers", or what your account may do.',
    404: 'Check its "url", which often ends /mcp.',
    405: 'Check its "url". A server of the older kind needs "type": "sse".',
}


class HttpLink(httpx2.AsyncBaseTransport):
    broken = False

    def __init__(self, access: ServerAccess) -> None:
        self._access = access
        self._entry = entry = access.entry
        url = urlsplit(entry.url)
        self._route = Route(url.scheme, entry.host, access.policy)
        self._is_sse = entry.type == "sse" or (not entry.type and url.path.endswith("/sse"))
        self._trouble = ""

    async def admit(self) -> None:
        await self._route.admit()

    async def diagnosis(self) -> str:
        return self._trouble

    @contextlib.asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        entry, most = self._entry, MAX_MESSAGE_BYTES
        client = httpx2.AsyncClient(
            transport=self,
            headers=entry.headers,
            auth=None if entry.has_own_key else user_auth(self._access),
            timeout=httpx2.Timeout(None, connect=20),  # Calls have a time limit of their own.
            trust_env=False,
            event_hooks={"response": [_bound]},
        )
        if self._is_sse:
            async with sse_client(
                entry.url, httpx_client_factory=lambda *_, **__: client, max_sse_event_size=most
            ) as streams:
                yield streams
            return
        async with (
            client,
            streamable_http_client(entry.url, http_client=client, max_sse_event_size=most) as both,
        ):
            yield both

    async def aclose(self) -> None:
        await self._route.close()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        try:
            response = await self._route.send(request)
        except httpx2.ConnectError as error:
            cause = innermost_cause(error)
            self._trouble = f"Cannot connect to {self._entry.host} ({cause}). Is it running?"
            raise
        if request.method == "POST" or self._is_sse:
            status = response.status_code
            said = f"It answered HTTP {status}. {_ADVICE.get(status, '')}".strip()
            self._trouble = said if status > 400 else ""
        return response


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
