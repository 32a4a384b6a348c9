"""Makes one GET under the allow-list, which every redirect must pass too."""

import asyncio
import ssl
from collections.abc import Callable
from dataclasses import dataclass

import httpx

from agent import __version__
from agent.config.hosts import Host
from agent.sandbox.network.policy import Blocked, NetworkPolicy
from agent.sandbox.network.upstream import Unreachable, host_proxy
from agent.text.wording import shorten

_MOST_BYTES = 5 * 2**20
_MOST_DOCUMENT_BYTES = 64 * 2**20
_MOST_REDIRECTS = 5
_SECONDS = 60
# Uncompressed, so that a small reply cannot unpack to gigabytes.
_HEADERS = {"User-Agent": f"kimi-agent/{__version__}", "Accept-Encoding": "identity"}


class DownloadFailed(Exception):
    """A download failed. The message names the cause."""


@dataclass(frozen=True)
class Download:
    """The last response of a download, with the start of its body."""

    url: str
    redirected: bool
    status: int
    content_type: str
    charset: str | None
    data: bytes
    cut: bool


IsDocument = Callable[[str, bytes], object]
"""Tells from a URL's path and the start of its body that only the whole body is of use."""


async def download(
    address: str, policy: NetworkPolicy, is_document: IsDocument = lambda *_: False
) -> Download:
    for hop in range(_MOST_REDIRECTS + 1):
        url, target = _parse(address)
        if rule := policy.denying_rule(str(url)):
            raise Blocked(f"It leads to {url}, which the user's rule {rule} denies.")
        # It may wait for the user, so it is not timed.
        addresses = await policy.addresses(target, f"fetch {url}")
        try:
            async with asyncio.timeout(_SECONDS):
                response, data, cut = await _get(url, target, addresses, is_document)
            if response.has_redirect_location:
                address = str(url.join(response.headers["location"]))
                continue
        except (httpx.HTTPError, httpx.InvalidURL, Unreachable, TimeoutError) as error:
            raise DownloadFailed(
                f"Cannot fetch {url}: {str(error) or 'it took too long'}."
            ) from None
        return Download(
            url=str(url),
            redirected=hop > 0,
            status=response.status_code,
            content_type=response.headers.get("content-type", ""),
            charset=response.charset_encoding,
            data=data,
            cut=cut,
        )
    raise DownloadFailed(f"Gave up after {_MOST_REDIRECTS} redirects, at {shorten(address, 200)}.")


def _parse(address: str) -> tuple[httpx.URL, Host]:
    try:
        url = httpx.URL(address.strip())
        name = Host.parse(url.raw_host.decode()).name
        if url.scheme not in ("http", "https") or name.startswith("*") or (url.port or 0) >= 2**16:
            raise ValueError
        return url, Host(name, url.port or (443 if url.scheme == "https" else 80))
    except (httpx.InvalidURL, ValueError):
        raise DownloadFailed(
            f"{shorten(address, 200)!r} is not an http:// or https:// URL."
        ) from None


async def _get(
    url: httpx.URL, target: Host, addresses: list[str], is_document: IsDocument
) -> tuple[httpx.Response, bytes, bool]:
    proxy, problem = None, "its name does not resolve"
    if onward := host_proxy(url.scheme, target):
        where = httpx.URL(
            scheme="https" if onward.tls else "http", host=onward.name, port=onward.port
        )
        proxy = httpx.Proxy(where, headers=list(onward.headers))
    verify = (
        ssl.create_default_context()
        if url.scheme == "https"
        else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    )
    headers = {**_HEADERS, "Host": url.netloc.decode()}
    async with httpx.AsyncClient(proxy=proxy, verify=verify, trust_env=False, timeout=20) as client:
        # To the address that was checked: a second look-up could give another.
        urls = [url] if proxy else [url.copy_with(host=address) for address in addresses]
        for pinned in urls:
            named = {} if proxy else {"sni_hostname": target.name}
            try:
                async with client.stream(
                    "GET", pinned, headers=headers, extensions=named
                ) as response:
                    data, most = bytearray(), _MOST_BYTES
                    async for block in response.aiter_raw():
                        data += block
                        if most == _MOST_BYTES < len(data) and is_document(url.path, bytes(data)):
                            most = _MOST_DOCUMENT_BYTES
                        if len(data) > most:
                            break
                    return response, bytes(data[:most]), len(data) > most
            except httpx.ConnectError as error:
                problem = str(error)
    raise Unreachable(problem)
