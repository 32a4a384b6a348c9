"""One reason to read a verified patch with care."""

from typing import Literal

from msgspec import Struct

Kind = Literal[
    "test_values",
    "notices_runner",
    "tampers_with_runner",
    "fixture",
    "suppression",
    "removed_code",
    "changed_test",
    "unexamined",
    "cross_check",
]


class Suspicion(Struct, frozen=True):
    path: str
    line: int | None
    """In the patched file. It is None if the whole file is meant."""
    kind: Kind
    reason: str

    def __str__(self) -> str:
        place = f"{self.path}:{self.line}" if self.line else self.path
        return f"{place}: {self.reason}" if place else self.reason
