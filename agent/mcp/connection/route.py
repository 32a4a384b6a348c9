"""The way to one HTTP host: directly or through the machine's proxy, and under a policy or not."""

import os

import httpx2

from agent.config.hosts import Host, as_address
from agent.mcp.link import ServerUnavailable
from agent.sandbox.network.policy import NetworkPolicy
from agent.sandbox.network.upstream import host_proxy


class Route:
    """With a policy, it connects only to the addresses that the policy gave."""

    def __init__(self, scheme: str, host: Host, policy: NetworkPolicy | None) -> None:
        self._host = host
        self._policy = policy
        self._addresses: list[str] = []
        self._proxy = _proxy_for(scheme, host)
        self._network: httpx2.AsyncHTTPTransport | None = None

    async def admit(self) -> None:
        if self._policy:
            self._addresses = await self._policy.addresses(self._host, "an MCP server")

    async def send(self, request: httpx2.Request) -> httpx2.Response:
        self._network = self._network or httpx2.AsyncHTTPTransport(proxy=self._proxy)
        if self._policy is None:
            return await self._network.handle_async_request(request)
        url = request.url
        # The SDK follows no redirect to another host, but it does follow one to HTTPS.
        if (url.port or (443 if url.scheme == "https" else 80)) != self._host.port:
            raise ServerUnavailable('It redirects to HTTPS. Begin its "url" with https://.')
        if self._proxy:
            return await self._network.handle_async_request(request)
        failure = httpx2.ConnectError("its name does not resolve")
        for address in self._addresses:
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

    async def close(self) -> None:
        if self._network:
            await self._network.aclose()


def innermost_cause(error: BaseException) -> str:
    """Describes the innermost cause of an error, which says most."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    return str(error) or type(error).__name__


def _proxy_for(scheme: str, host: Host) -> httpx2.Proxy | None:
    address = as_address(host.name)
    if host.name == "localhost" or (address and address.is_loopback):
        return None
    proxy = host_proxy(scheme, host)
    if proxy is None:
        return None
    url = httpx2.URL(scheme="https" if proxy.tls else "http", host=proxy.name, port=proxy.port)
    return httpx2.Proxy(url, headers=proxy.headers)
