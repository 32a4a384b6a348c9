"""How often a result must repeat before it is believed. docs/fix.md works out the chances."""

import asyncio
from dataclasses import dataclass, field

RUNS = 4


@dataclass
class RerunPolicy:
    """All the tries of all attempts share one, since each try is another chance for luck."""

    explicit: int | None = None
    """What the user asked for."""
    wavered: int = 0
    """Patches and new tests whose first result did not repeat."""
    one_at_a_time: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held while rerunning, so that each try knows how many have wavered before it."""

    def needed(self, flaky_tests: int) -> int:
        """Where some tests are seen to be flaky, one that seems steady may be another of them."""
        if self.explicit is not None:
            return self.explicit
        return RUNS * (1 + self.wavered) + flaky_tests.bit_length()
