"""Connects the proxy onward, straight to the target or through the host's own proxy."""

import asyncio
import base64
import os
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from agent.config.hosts import Host
from agent.config.proxies import is_exempt

_CONNECT_SECONDS = 20

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Unreachable(Exception):
    """A connection could not be made. The message names the cause."""


@dataclass(frozen=True)
class HostProxy:
    """The proxy that this machine's environment names."""

    name: str
    port: int
    tls: bool
    headers: tuple[tuple[bytes, bytes], ...]
    """Its credentials. They are added here, and never enter the sandbox."""

    async def connect(self) -> Streams:
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                return await asyncio.open_connection(self.name, self.port, ssl=self.tls or None)
        except OSError as error:
            raise Unreachable(f"this machine's proxy does not answer ({_cause(error)})") from None

    async def tunnel(self, target: Host) -> Streams:
        reader, writer = await self.connect()
        try:
            lines = [f"CONNECT {target} HTTP/1.1".encode(), f"Host: {target}".encode()]
            writer.write(b"\r\n".join([*lines, *map(b": ".join, self.headers), b"", b""]))
            async with asyncio.timeout(_CONNECT_SECONDS):
                status = (await reader.readuntil(b"\r\n\r\n")).split(b"\r\n")[0].partition(b" ")[2]
        except (OSError, EOFError, asyncio.LimitOverrunError):
            status = b"nothing"
        if not status.startswith(b"2"):
            writer.close()
            raise Unreachable(f"this machine's proxy answered {status[:80].decode('latin-1')}")
        return reader, writer


def has_host_proxy() -> bool:
    return any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in os.environ)


def host_proxy(scheme: str, target: Host) -> HostProxy | None:
    from urllib import request

    proxies = request.getproxies_environment()
    url = proxies.get(scheme) or proxies.get("all")
    if not url or is_exempt(target.name, target.port):
        return None
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError
        port = parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        raise Unreachable(
            f"this machine's {scheme.upper()}_PROXY or ALL_PROXY is not an http:// or https:// URL"
        ) from None
    login = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}".encode()
    credentials = ((b"Proxy-Authorization", b"Basic " + base64.b64encode(login)),)
    return HostProxy(
        parts.hostname, port, parts.scheme == "https", credentials if parts.username else ()
    )


async def connect_directly(addresses: list[str], port: int | None) -> Streams:
    cause = "its name does not resolve"
    for address in addresses:
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                return await asyncio.open_connection(address, port)
        except OSError as error:
            cause = _cause(error)
    raise Unreachable(cause)


def _cause(error: OSError) -> str:
    return (
        os.strerror(error.errno) if error.errno and error.errno > 0 else str(error) or "timed out"
    )
