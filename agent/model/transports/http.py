"""The HTTP connections beneath both transports, and what a response's failure means."""

import contextlib
import ssl
import weakref
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

import httpx
import msgspec

from agent import __version__
from agent.config.credentials import origin_of
from agent.config.proxies import proxy_for, tls_context
from agent.errors import UsageError
from agent.model.classify import classify
from agent.model.failures import Kind, ModelFailure
from agent.model.transports.bodies import bounded, is_event_stream

_USER_AGENT = f"kimi-agent/{__version__}"
_PIECE_BYTES = 2**18
_BROKEN_HANDSHAKES = (ssl.SSLEOFError, ssl.SSLZeroReturnError, ssl.SSLWantReadError)


class OwnClient(httpx.AsyncClient):
    send = httpx.AsyncClient.send  # The LiteLLM transport takes over every other client's.


class Connections:
    """Keeps a client for each origin. None follows a redirect, which could take a key elsewhere."""

    def __init__(self) -> None:
        self._clients: dict[str, OwnClient] = {}

    def prepare(self, url: str) -> OwnClient:
        """Raises if the URL, the proxy variables or the certificates cannot be used."""
        if (origin := origin_of(url)) not in self._clients:
            self._clients[origin] = _make_client(url)
        return self._clients[origin]

    @contextlib.asynccontextmanager
    async def open(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes = b""
    ) -> AsyncIterator[httpx.Response]:
        """Yields a response whose body is bounded and unread. Network errors are ModelFailure."""
        client, content = self.prepare(url), _in_pieces(body) if body else None
        sent = httpx.Headers(headers)
        sent.update(
            {"User-Agent": _USER_AGENT, **({"Content-Length": str(len(body))} if body else {})}
        )
        with as_failure(url):
            request = client.build_request(method, url, content=content, headers=sent)
            response = await client.send(request, stream=True)
            try:
                yield response
            finally:
                await response.aclose()
                # httpx ties these in a cycle, which would hold each body until a collection.
                response.stream = httpx.ByteStream(b"")

    async def fetch_json(self, url: str, key: str | None, posted: Any = None) -> Any:
        method, body = ("GET", b"") if posted is None else ("POST", msgspec.json.encode(posted))
        async with self.open(method, url, json_headers(key), body) as response:
            await raise_for_status(response)
            try:
                if is_event_stream(response):  # Only each of its events is bounded.
                    raise ValueError
                return msgspec.json.decode(await response.aread())
            except (ValueError, RecursionError):
                path = urlsplit(url).path
                raise ModelFailure(Kind.NOT_FOUND, f"{path} did not answer with JSON") from None

    async def close(self) -> None:
        for client in self._clients.values():
            await client.aclose()


def json_headers(key: str | None) -> dict[str, str]:
    return {
        "Content-Type": "application/json",
        **({"Authorization": f"Bearer {key}"} if key else {}),
    }


async def raise_for_status(response: httpx.Response) -> None:
    if response.is_redirect:
        raise ModelFailure(Kind.NOT_FOUND, f"it redirects to {response.headers.get('location')}")
    if not response.is_success:
        body = await response.aread()
        raise classify(response.status_code, body, response.headers.get("retry-after"))


@contextlib.contextmanager
def as_failure(url: str) -> Iterator[None]:
    try:
        yield
    except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
        proxy, root = proxy_for(url), _root_cause(error)
        route = f" through the proxy that {proxy[1]} names" if proxy else ""
        if isinstance(root, ssl.SSLError) and not isinstance(root, _BROKEN_HANDSHAKES):
            cause = getattr(root, "verify_message", None) or root.reason
            raise ModelFailure(Kind.UNTRUSTED, f"no secure connection{route} ({cause})") from None
        cause = str(error) or str(root) or "timed out"
        raise ModelFailure(Kind.UNREACHABLE, f"no connection{route} ({cause})") from None
    except (httpx.HTTPError, ssl.SSLError, TimeoutError) as error:
        cause = str(error) or type(error).__name__
        raise ModelFailure(Kind.TRANSIENT, f"the connection broke ({cause})") from None
    except Exception as error:
        if not type(error).__module__.startswith("socksio"):  # httpx lets these through.
            raise
        reason = f"the proxy that is named as SOCKS speaks something else ({error})"
        raise ModelFailure(Kind.UNREACHABLE, reason) from None


def _root_cause(error: BaseException) -> BaseException:
    while not isinstance(error, ssl.SSLError) and (cause := error.__cause__ or error.__context__):
        error = cause
    return error


async def _in_pieces(body: bytes) -> AsyncIterator[bytes]:
    """Spares asyncio from copying a whole request, which images make large, into its buffer."""
    for start in range(0, len(body), _PIECE_BYTES):
        yield body[start : start + _PIECE_BYTES]


def _make_client(url: str) -> OwnClient:
    proxy = (proxy_for(url) or [""])[0]
    # Loading certificates takes tens of milliseconds, and plain HTTP needs none.
    is_secure = url.startswith("https") or proxy.startswith("https")
    tls = tls_context() if is_secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        proxy_tls = tls if proxy.startswith("https") else None
        transport = httpx.AsyncHTTPTransport(
            verify=tls,
            proxy=httpx.Proxy(proxy, ssl_context=proxy_tls) if proxy else None,
            limits=httpx.Limits(keepalive_expiry=60),
        )
        return OwnClient(
            base_url=url,
            transport=transport,
            event_hooks={"response": [_bound]},
            timeout=httpx.Timeout(None, connect=10),
            trust_env=False,
        )
    except (httpx.InvalidURL, ValueError) as error:
        raise UsageError(
            f"Cannot set up a connection to {origin_of(url)}: {error}. Check --base-url, and the "
            "proxy variables."
        ) from None


async def _bound(response: httpx.Response) -> None:
    """Bounds the response's body. Every way of reading it goes through `aiter_bytes`."""
    read, itself = type(response).aiter_bytes, weakref.proxy(response)  # No cycle: see `open`.
    response.aiter_bytes = lambda size=None: bounded(itself, read(itself, size))  # type: ignore[method-assign,assignment]
