"""Decides which connections the proxy makes."""

import asyncio
import ipaddress
import logging
import socket
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import NamedTuple

from agent.config.hosts import PACKAGES, Address, Host, as_address

logger = logging.getLogger(__name__)

# IPv6 ranges whose last 32 bits are an IPv4 address that a gateway will connect to.
_TRANSLATED = (ipaddress.ip_network("64:ff9b::/96"), ipaddress.ip_network("::/96"))
# No local network uses these, but VPNs and gateways hand them out in place of public addresses.
_STAND_INS = tuple(
    map(
        ipaddress.ip_network, ("198.18.0.0/15", "192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24")
    )
)


class Blocked(Exception):
    """The policy refuses a connection. The message names the host and the remedy."""


class WantedHost(NamedTuple):
    """A host outside the allow-list, which a command tries to reach."""

    host: Host
    command: str
    package_hosts: Sequence[Host]
    """If it is a package host, these are all of them."""

    @property
    def entry(self) -> str:
        """What an approval adds to the allow-list."""
        return PACKAGES if self.package_hosts else str(self.host)


Ask = Callable[[WantedHost], Awaitable[str | None]]
"""Asks the user about a host, and gives the reason for a refusal."""
Origin = Callable[[], Awaitable[str]] | str
"""Names what wants a connection. Finding a command takes time, so that waits until it is needed."""


class NetworkPolicy:
    """The allow-list of one sandbox, with the user's answers in this turn."""

    def __init__(
        self,
        allowed: Iterable[str] = (),
        ask: Ask | None = None,
        *,
        any_host: bool = False,
        private_networks: bool = False,
        indexes: Sequence[Host] = (),
        denying_rule: Callable[[str], str | None] = lambda _: None,
        find_package_hosts: Callable[[], Awaitable[Sequence[Host]]] | None = None,
    ) -> None:
        """Loopback and link-local addresses must be listed, unless they are among the `indexes`."""
        self.allowed: list[Host] = []
        self._packages_allowed = False
        self.reached: set[Host] = set()
        self.ask = ask
        self.denying_rule = denying_rule
        """Gives the user's rule against fetching a URL, if there is one."""
        self._any_host = any_host
        self._private_networks = private_networks
        self._indexes = indexes
        self._find_package_hosts = find_package_hosts
        self._package_hosts: asyncio.Future[Sequence[Host]] | None = None
        self._answers: dict[Host | str, asyncio.Future[str | None]] = {}
        for entry in allowed:
            self.allow(entry)

    def allow(self, entry: str) -> None:
        if entry == PACKAGES:
            self._packages_allowed = True
            self.allowed += self._indexes
        else:
            self.allowed.append(Host.parse(entry))

    def revoke(self, entry: str) -> None:
        if entry == PACKAGES:
            self._packages_allowed = False
        gone = self._indexes if entry == PACKAGES else [Host.parse(entry)]
        self.allowed = [host for host in self.allowed if host not in gone]
        self._answers = {key: answer for key, answer in self._answers.items() if not answer.done()}

    @property
    def has_way_out(self) -> bool:
        return bool(self.allowed or self.ask or self._any_host or self._packages_allowed)

    def forget_answers(self) -> None:
        """Forgets the answers "once" and "no", which last only until the turn's end."""
        while self._answers:
            self._answers.popitem()[1].cancel()

    def forget_refusals(self) -> None:
        for key, answer in list(self._answers.items()):
            if answer.done() and (answer.cancelled() or answer.exception() or answer.result()):
                del self._answers[key]

    def lists(self, target: Host) -> bool:
        return any(entry.admits(target) for entry in self.allowed)

    async def addresses(self, target: Host, origin: Origin = "") -> list[str]:
        """Returns the addresses at which the target may be reached, or none if it does not resolve.

        Connect to these, not to the name: a second look-up could give another answer.
        """
        # Before any look-up, since a DNS query is itself a way to send data out.
        if not (self._any_host or self.lists(target)):
            await self._check_unlisted(target, origin)
        found = await _resolve(target)
        is_approved_address = as_address(target.name) and target in self._answers
        approved_itself = is_approved_address or any(
            index.admits(target) for index in self._indexes
        )
        usable = [
            str(address)
            for address in found
            if approved_itself
            or self._is_open(address)
            or self.lists(Host(str(address), target.port))
        ]
        if found and not usable:
            raise Blocked(
                f"The sandbox blocked a connection to {target}: it leads to {found[0]}, a local or "
                f"private address. The user can allow that with --allow-host "
                f"{_suggestion(Host(str(found[0]), target.port))}."
            )
        self.reached.add(_suggestion(target))
        return usable

    def _is_open(self, address: Address) -> bool:
        if address.version == 6 and any(address in network for network in _TRANSLATED):
            address = ipaddress.IPv4Address(int(address) & 0xFFFFFFFF)
        address = getattr(address, "sixtofour", None) or address
        if address.is_loopback or address.is_link_local or address.is_multicast:
            return False
        on_this_machine = address.version == 4 and address.packed[0] == 0
        public = address.is_global or any(address in network for network in _STAND_INS)
        return public or (self._private_networks and not on_this_machine)

    async def _check_unlisted(self, target: Host, origin: Origin) -> None:
        group = await self._package_hosts_if_among(target)
        if group and self._packages_allowed:
            return
        if (why := await self._refusal(target, group, origin)) is not None:
            raise Blocked(
                f"The sandbox blocked a connection to {target}, which is not an allowed host. "
                f"The user can allow it with --allow-host "
                f"{PACKAGES if group else _suggestion(target)}. {why}".strip()
            )

    async def _package_hosts_if_among(self, target: Host) -> Sequence[Host]:
        """Returns all package hosts if the target is one of them. They are found on first need."""
        if self._package_hosts is None and self._find_package_hosts:
            self._package_hosts = asyncio.ensure_future(self._find_package_hosts())
        found = await asyncio.shield(self._package_hosts) if self._package_hosts else ()
        hosts = list(dict.fromkeys([*self._indexes, *found]))
        return hosts if any(host.admits(target) for host in hosts) else ()

    async def _refusal(self, target: Host, group: Sequence[Host], origin: Origin) -> str | None:
        """Asks the user once about a host, or all package hosts, however many connections wait."""
        ask = self.ask
        if ask is None:
            return ""

        async def question() -> str | None:
            command = origin if isinstance(origin, str) else await origin()
            return await ask(WantedHost(target, command, group))

        key = PACKAGES if group else target
        if key not in self._answers or self._answers[key].cancelled():
            self._answers[key] = asyncio.ensure_future(question())
        return await asyncio.shield(self._answers[key])


async def _resolve(target: Host) -> list[Address]:
    if address := as_address(target.name):
        return [address]
    try:
        loop = asyncio.get_running_loop()
        found = await loop.getaddrinfo(target.name, target.port, type=socket.SOCK_STREAM)
    except OSError as error:
        logger.info("Cannot resolve a host for the sandbox: %s", error.strerror)
        return []
    addresses = [as_address(str(entry[4][0]).partition("%")[0]) for entry in found]
    return sorted(dict.fromkeys(filter(None, addresses)), key=lambda address: address.version)


def _suggestion(target: Host) -> Host:
    return Host(target.name) if target.port in (80, 443) else target
