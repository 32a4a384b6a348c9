"""The direct transport: one httpx stream to an OpenAI-style endpoint."""

import asyncio
import contextlib
import ipaddress
import json
import ssl
import weakref
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from typing import Any
from urllib.parse import urlsplit

import httpx
import msgspec
from httpx_sse import EventSource

from agent import __version__
from agent.errors import UsageError
from agent.model.bodies import MOST_ERROR_BYTES, bounded
from agent.model.endpoint import Endpoint
from agent.model.failures import Kind, ModelFailure, from_response
from agent.model.profiles import Profile
from agent.model.transport import Request

_LISTING_SECONDS = 15
_PIECE_BYTES = 2**18


class DirectTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        assert endpoint.base_url
        self._endpoint = endpoint
        self._client = _make_client(endpoint.base_url, endpoint.key)
        self._completions_url = self._client.base_url.join("chat/completions")

    def profile(self) -> Profile:
        # A self-hosted Kimi may be served under any name.
        return Profile(takes_effort=True)

    async def stream(self, request: Request) -> AsyncGenerator[Any, None]:
        body = msgspec.json.encode({"model": self._endpoint.model, **request.fields()})
        headers = {"Content-Type": "application/json", "Accept": "text/event-stream"}
        with _as_failure():
            async with self._posting(body, headers) as response:
                await _check(response)
                async with contextlib.aclosing(read_chunks(response)) as chunks:
                    async for chunk in chunks:
                        yield chunk

    @contextlib.asynccontextmanager
    async def _posting(self, body: bytes, headers: dict[str, str]) -> AsyncIterator[httpx.Response]:
        request = self._client.build_request(
            "POST",
            self._completions_url,
            content=_in_pieces(body),
            headers={**headers, "Content-Length": str(len(body))},
        )
        response = await self._client.send(request, stream=True)
        try:
            yield response
        finally:
            await response.aclose()
            # httpx ties these in a cycle, which would hold each body until a collection.
            response.stream = httpx.ByteStream(b"")

    async def list_models(self) -> list[str]:
        with _as_failure():
            async with asyncio.timeout(_LISTING_SECONDS):
                response = await self._client.get("models")
        if not response.is_success:
            raise from_response(response.status_code, response.content)
        try:
            return [str(model["id"]) for model in response.json()["data"]]
        except (ValueError, KeyError, TypeError, RecursionError):
            raise ModelFailure(
                Kind.NOT_FOUND, "/models did not answer with a list of models"
            ) from None

    async def close(self) -> None:
        await self._client.aclose()


async def read_chunks(response: httpx.Response) -> AsyncGenerator[Any, None]:
    response.encoding = "utf-8"  # An event stream always is, whatever charset a proxy names.
    async with contextlib.aclosing(EventSource(response).aiter_sse()) as events:
        async for event in events:
            if event.data.strip() == "[DONE]":
                await _drain(events)
                return
            if event.data.strip():
                yield _parse(event.data)


async def _in_pieces(body: bytes) -> AsyncIterator[bytes]:
    """Spares asyncio from copying a whole request, which images make large, into its buffer."""
    for start in range(0, len(body), _PIECE_BYTES):
        yield body[start : start + _PIECE_BYTES]


def _make_client(base_url: str, key: str | None) -> httpx.AsyncClient:
    headers = {"User-Agent": f"kimi-agent/{__version__}"}
    if key:
        headers["Authorization"] = f"Bearer {key}"
    parts = urlsplit(base_url)
    secure = parts.scheme == "https"
    try:
        return httpx.AsyncClient(
            base_url=base_url,
            headers=headers,
            event_hooks={"response": [_bound]},
            timeout=httpx.Timeout(None, connect=10),
            limits=httpx.Limits(keepalive_expiry=60),
            # Loading the system's certificates takes tens of milliseconds; plain HTTP needs none.
            verify=True if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            # A proxy cannot reach this machine's loopback.
            trust_env=secure or not _is_loopback(parts.hostname or ""),
        )
    except (httpx.InvalidURL, ImportError, OSError, ValueError) as error:
        raise UsageError(
            f"Cannot set up a connection to {base_url}: {error}. Check --base-url, and the "
            "variables HTTPS_PROXY, ALL_PROXY and SSL_CERT_FILE."
        ) from None


async def _bound(response: httpx.Response) -> None:
    """Bounds the response's body. Every way of reading it goes through `aiter_bytes`."""
    read, itself = type(response).aiter_bytes, weakref.proxy(response)  # No cycle: see _posting.
    response.aiter_bytes = lambda size=None: bounded(itself, read(itself, size))  # type: ignore[method-assign,assignment]


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@contextlib.contextmanager
def _as_failure() -> Iterator[None]:
    try:
        yield
    except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
        raise ModelFailure(
            Kind.UNREACHABLE, f"no connection ({str(error) or 'timed out'})"
        ) from None
    except (httpx.HTTPError, ssl.SSLError, TimeoutError) as error:
        cause = str(error) or type(error).__name__
        raise ModelFailure(Kind.TRANSIENT, f"the connection broke ({cause})") from None


async def _check(response: httpx.Response) -> None:
    content_type = response.headers.get("content-type", "")
    if response.is_success and "text/event-stream" in content_type:
        return
    body = b""
    async for block in response.aiter_bytes():
        body += block
        if len(body) > MOST_ERROR_BYTES:
            break
    if response.is_redirect:
        raise ModelFailure(Kind.NOT_FOUND, f"it redirects to {response.headers.get('location')}")
    if not response.is_success:
        raise from_response(response.status_code, body, response.headers.get("retry-after"))
    if not body.strip():
        raise ModelFailure(Kind.TRANSIENT, "the reply was empty")
    if b'"error"' in body[:200]:
        raise from_response(None, body)
    raise ModelFailure(
        Kind.NOT_FOUND, f"the reply is {content_type or 'untyped'}, not an event stream"
    )


async def _drain(events: AsyncGenerator[Any, None]) -> None:
    """Reads the stream to its end, so that the connection can be used again."""
    with contextlib.suppress(TimeoutError, httpx.HTTPError):
        async with asyncio.timeout(0.2):
            async for _ in events:
                pass


def _parse(data: str) -> Any:
    # Not msgspec: it refuses half of a surrogate pair, and a chunk may end in one.
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        raise ModelFailure(Kind.TRANSIENT, "the stream held a chunk that is not JSON") from None
