"""What a conversation's next request will probably use, judging by its last few."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

from agent.storage.records import Charge
from agent.storage.usage import Usage

SHORT_CACHE_SECONDS, LONG_CACHE_SECONDS = 300, 3600
LAST_REPLY_TOKENS = 4096
"""The room that a hand-over is given for its reasoning and its words."""
_REMEMBERED = 3


@dataclass(frozen=True)
class Forecast:
    is_kimi: bool
    """Its cache is trusted before it has shown itself."""
    charges: tuple[Charge, ...] = ()

    def after(self, charges: Iterable[Charge]) -> "Forecast":
        return Forecast(self.is_kimi, (*self.charges, *charges)[-_REMEMBERED:])

    def next_request(self, tokens: int, sent_before: int) -> Usage:
        if not self.charges:
            return Usage(tokens)
        last = self.charges[-1]
        lifetime = LONG_CACHE_SECONDS if last.hour_long else SHORT_CACHE_SECONDS
        cached = self.cached_of(sent_before) if time.time() - last.time < lifetime else 0
        return Usage(tokens, cached, max(charge.usage.output for charge in self.charges))

    def cached_of(self, sent_before: int) -> int:
        """Returns how much a warm cache will hold. One miss alone is taken for an accident."""
        pairs = zip(self.charges, self.charges[1:], strict=False)
        missed = [max(0, first.usage.input - second.usage.cached) for first, second in pairs]
        return max(0, sent_before - min(missed, default=0 if self.is_kimi else sent_before))
