"""Entries of the allow-list: HOST, *.DOMAIN or an address, each with an optional port."""

import contextlib
import ipaddress
import re
from typing import NamedTuple

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

PACKAGES = "@packages"
"""Stands in the allow-list for the hosts that packages come from."""

_NAME = re.compile(r"(\*\.)?([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
_WITH_PORT = re.compile(r"(?:\[(?P<v6>[^]]+)\]|(?P<host>[^:]+))(?::(?P<port>[0-9]{1,5}))?")


class Host(NamedTuple):
    name: str
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> "Host":
        """Parses an entry into its canonical form, or raises ValueError."""
        if address := as_address(text):
            return cls(str(address))
        found = _WITH_PORT.fullmatch(text)
        if not found or (found["port"] and not 0 < int(found["port"]) < 2**16):
            raise ValueError(text)
        name, port = found["v6"] or found["host"], int(found["port"]) if found["port"] else None
        if address := as_address(name):
            return cls(str(address), port)
        name = name.removesuffix(".").encode("idna").decode().lower()
        if found["v6"] or not _NAME.fullmatch(name):
            raise ValueError(text)
        return cls(name, port)

    @property
    def is_this_machine(self) -> bool:
        address = as_address(self.name)
        if address is None:
            return self.name == "localhost"
        return address.is_loopback or address.is_unspecified

    def admits(self, target: "Host") -> bool:
        below = self.name.startswith("*.") and target.name.endswith(self.name[1:])
        named = self.name == target.name or (below and not as_address(target.name))
        return named and self.port in (None, target.port)

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return f"{name}:{self.port}" if self.port else name


def as_address(text: str) -> Address | None:
    with contextlib.suppress(ValueError):
        address = ipaddress.ip_address(text)
        if "%" not in text:
            return getattr(address, "ipv4_mapped", None) or address
    return None
