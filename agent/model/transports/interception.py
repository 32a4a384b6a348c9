"""Takes over the HTTP requests of LiteLLM, which makes clients differently for each provider.

So they all keep to our proxies, certificates and limits, and no error is lost in translation.
"""

import contextlib
import os
from collections.abc import AsyncIterator, Iterator
from contextvars import ContextVar
from typing import Any

import httpx

from agent.config.proxies import http_libraries, tolerate_proxy_variables
from agent.model.failures import ModelFailure
from agent.model.transports.http import Connections, as_failure, raise_for_status
from agent.model.transports.read_ahead import ReadAhead

_FOR_ONE_HOP = ("content-length", "content-encoding", "transfer-encoding", "accept-encoding")
_OPENAIS = ("openai", "azure")


class ChatRequest(BaseException):
    """Carries an OpenAI-style request out of LiteLLM, past its handlers, for us to send."""

    def __init__(self, url: str, headers: dict[str, str], body: bytes) -> None:
        self.url, self.headers, self.body = url, headers, body


class Exchange:
    """The HTTP traffic of one call to LiteLLM."""

    def __init__(self, connections: Connections, provider: str, key: str | None) -> None:
        self.failure: ModelFailure | None = None
        """Why its latest request failed."""
        self.cleanup = contextlib.AsyncExitStack()
        self._connections = connections
        # LiteLLM falls back on this key for many providers that it is not for.
        openai_key = os.environ.get("OPENAI_API_KEY")
        self._foreign_key = None if provider in _OPENAIS or openai_key == key else openai_key

    @contextlib.contextmanager
    def intercepting(self) -> Iterator[None]:
        token = _exchange.set(self)
        try:
            yield
        finally:
            _exchange.reset(token)

    async def send(self, request: Any, stream: bool, response_type: Any) -> Any:
        url, body, headers = str(request.url), await request.aread(), _end_to_end(request.headers)
        if self._foreign_key:
            given = (self._foreign_key, f"Bearer {self._foreign_key}")
            headers = {name: value for name, value in headers.items() if value not in given}
        if stream and request.url.path.endswith("/chat/completions"):
            raise ChatRequest(url, headers, body)
        self.failure = None
        with self._noting_failure(url):
            opened = self._connections.open(request.method, url, headers, body)
            response = await self.cleanup.enter_async_context(opened)
            with contextlib.suppress(ModelFailure), self._noting_failure(url):
                await raise_for_status(response)  # LiteLLM gets it too, and may mend it.
            is_read = not (stream and response.is_success)
            return response_type(
                response.status_code,
                headers=_end_to_end(response.headers),
                content=await response.aread() if is_read else self._blocks(response, url),
                request=request,
            )

    async def _blocks(self, response: httpx.Response, url: str) -> AsyncIterator[bytes]:
        with self._noting_failure(url):
            async for block in ReadAhead(response.aiter_bytes(), self.cleanup).blocks():
                yield block

    @contextlib.contextmanager
    def _noting_failure(self, url: str) -> Iterator[None]:
        try:
            with as_failure(url):
                yield
        except ModelFailure as failure:
            self.failure = failure
            raise


_exchange: ContextVar[Exchange | None] = ContextVar("exchange", default=None)


def install() -> None:
    tolerate_proxy_variables()
    for library in http_libraries():
        _take_over(library)


def _take_over(library: Any) -> None:
    original = library.AsyncClient.send

    async def send(self: Any, request: Any, *, stream: bool = False, **options: Any) -> Any:
        if exchange := _exchange.get():
            return await exchange.send(request, stream, library.Response)
        return await original(self, request, stream=stream, **options)

    library.AsyncClient.send = send


def _end_to_end(headers: Any) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name not in _FOR_ONE_HOP}
