"""Entries of `publish` and `connect`: ports out of the sandbox, and TCP services in."""

import re
from typing import NamedTuple

from agent.config.hosts import Host

LOCALHOST = "localhost"


class PublishedPort(NamedTuple):
    """PORT[:HOST_PORT]: a port of the sandbox, and where it is on the host's loopback."""

    port: int
    host_port: int

    @classmethod
    def parse(cls, text: str) -> "PublishedPort":
        """Parses an entry, or raises ValueError."""
        port, colon, host_port = text.partition(":")
        return cls(_port(port), _port(host_port if colon else port))

    @property
    def url(self) -> str:
        return f"http://{LOCALHOST}:{self.host_port}"

    def describe(self) -> str:
        return f"port {self.port} of the sandbox is at {self.url}"

    def __str__(self) -> str:
        return str(self.port) if self.port == self.host_port else f"{self.port}:{self.host_port}"


class TcpService(NamedTuple):
    """[[SANDBOX_PORT:]HOST:]PORT: a port on the sandbox's loopback, and the service behind it."""

    port: int
    target: Host

    @classmethod
    def parse(cls, text: str) -> "TcpService":
        """Parses an entry, or raises ValueError."""
        if ":" not in text:
            return cls(_port(text), Host(LOCALHOST, _port(text)))
        moved = re.fullmatch(r"([0-9]+):(.+:[0-9]+)", text)
        target = Host.parse(moved[2] if moved else text)
        # A name of digits is a port in the wrong place, though the resolver would take it.
        if not target.port or target.name.startswith("*") or target.name.isdigit():
            raise ValueError(text)
        return cls(_port(moved[1]) if moved else target.port, target)

    def describe(self) -> str:
        where = " on the host" if self.target.is_this_machine else ""
        return f"127.0.0.1:{self.port} in the sandbox reaches {self.target}{where}"

    def __str__(self) -> str:
        if self.port != self.target.port:
            return f"{self.port}:{self.target}"
        return str(self.port if self.target.name == LOCALHOST else self.target)


Forward = PublishedPort | TcpService


def _port(text: str) -> int:
    if not (re.fullmatch("[0-9]{1,5}", text) and 0 < int(text) < 2**16):
        raise ValueError(text)
    return int(text)
