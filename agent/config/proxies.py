"""The proxy variables and the certificate authorities, read as curl reads them."""

import contextlib
import functools
import importlib
import ipaddress
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from agent.errors import UsageError

if TYPE_CHECKING:
    import ssl

_SCHEMES = {"socks": "socks5", **{name: name for name in ("http", "https", "socks5", "socks5h")}}


def proxy_for(url: str) -> tuple[str, str] | None:
    """Returns the URL of the proxy for `url` and the variable that names it, or None."""
    target = urlsplit(url)
    host = target.hostname or ""
    # A proxy cannot reach this machine's loopback, and plain HTTP would show it the key.
    if (target.scheme == "http" and _is_loopback(host)) or is_exempt(host, target.port):
        return None
    own = (
        ("https_proxy", "HTTPS_PROXY") if target.scheme == "https" else ("http_proxy", "HTTP_PROXY")
    )
    variable = next(filter(os.environ.get, (*own, "all_proxy", "ALL_PROXY")), None)
    return (_proxy_url(variable), variable) if variable else None


def is_exempt(host: str, port: int | None = None) -> bool:
    """Says whether NO_PROXY has the host, a domain above it, or a network around it."""
    host = host.strip("[]").rstrip(".").lower()
    listed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    for entry in listed.lower().replace(",", " ").split():
        name = entry.removesuffix(f":{port}").lstrip("*.[").rstrip(".]")
        if entry == "*" or (name and _covers(name, host)):
            return True
    return False


def tls_context() -> "ssl.SSLContext":
    """Trusts the authorities that a variable names, or else the system's."""
    import ssl

    variable = next(filter(os.environ.get, ("CURL_CA_BUNDLE", "SSL_CERT_FILE")), None)
    folder = os.environ.get("SSL_CERT_DIR") or None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # Like curl, and unlike Python's default, it takes an intermediate authority, or a lax one.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if not variable:
        import certifi

        context.load_default_certs()
        context.load_verify_locations(certifi.where(), folder)  # macOS has no others.
        return context
    file = os.environ[variable]
    try:
        context.load_verify_locations(file, folder)
    except OSError as error:
        cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise UsageError(
            f"Cannot use {file}, which {variable} names: {cause}. Correct or unset the variable."
        ) from None
    return context


def http_libraries() -> list[Any]:
    """LiteLLM's own handlers use httpx. OpenAI's SDK and the Hub's client may use httpx2."""
    return [importlib.import_module(name) for name in ("httpx", "httpx2")]


@functools.cache
def tolerate_proxy_variables() -> None:
    """Keeps others' clients from raising on `socks://`, or on a range in NO_PROXY."""
    for library in http_libraries():
        read = library._client.get_environment_proxies
        library._client.get_environment_proxies = functools.partial(_usable, library, read)


def _usable(library: Any, read: Callable[[], dict[str, str | None]]) -> dict[str, str | None]:
    usable = {}
    for pattern, proxy in read().items():
        with contextlib.suppress(library.InvalidURL):
            library.URL(pattern)
            usable[pattern] = proxy and proxy.replace("socks://", "socks5://", 1)
    return usable


def _proxy_url(variable: str) -> str:
    value = os.environ[variable].strip()
    try:
        parts = urlsplit(value if "://" in value else f"http://{value}")
        if not (parts.hostname and value.isprintable()):
            raise ValueError
        port = "" if parts.port else ":443" if parts.scheme == "https" else ":1080"
        return f"{_SCHEMES[parts.scheme]}://{parts.netloc.rstrip(':')}{port}"
    except (KeyError, ValueError):
        # The value is not shown, since it may hold a password.
        raise UsageError(
            f"{variable} is not the URL of a proxy. Write it as http://HOST:PORT, https://… or "
            "socks5://…, or unset it."
        ) from None


def _covers(name: str, host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return f".{host}".endswith(f".{name}")
    with contextlib.suppress(ValueError):
        return address in ipaddress.ip_network(name, strict=False)
    return False


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
