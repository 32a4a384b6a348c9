"""What is known about each model."""

from dataclasses import dataclass

from agent.storage.usage import Usage

ASSUMED_WINDOW = 128_000
"""The window that packs and summaries are sized for when the model's is unknown."""


@dataclass(frozen=True)
class Price:
    """Dollars per million tokens."""

    input: float
    cached: float
    output: float
    cache_write: float | None = None
    """For five minutes. By default, it is the input price."""

    def cost(self, usage: Usage, written: int = 0, hour_long: bool = False) -> float:
        """Returns dollars. Tokens `written` to the cache for an hour cost twice the input price."""
        writing = 2 * self.input if hour_long else self.cache_write or self.input
        fresh = (usage.input - usage.cached) * self.input + written * (writing - self.input)
        return (fresh + usage.cached * self.cached + usage.output * self.output) / 1e6


@dataclass(frozen=True)
class Profile:
    window: int | None = None
    max_output: int | None = None
    price: Price | None = None
    takes_effort: bool = False
    sees_images: bool = True
    is_kimi: bool = False
    marks_cache: bool = False
    is_window_certain: bool = False
    """The server or the user stated it, so it is not merely the model's."""
    has_users_price: bool = False
    """That holds even where the endpoint reports a cost."""


LOCAL = Profile(window=8192, max_output=1024, price=Price(0, 0, 0), sees_images=False)

_KIMI_PRICES = {
    "kimi-k3.1-pro": Price(2, 0.20, 10),
    "kimi-k3.1-pro-highspeed": Price(4, 0.20, 20),
}
STAND_IN_PRICE = _KIMI_PRICES["kimi-k3.1-pro"]
"""A budget in dollars counts at this rate the tokens that have no price."""


def known_profile(model: str) -> Profile | None:
    """Recognises Kimi under any provider's or repository's prefix, and any tag such as :nitro."""
    name = model.rstrip("/").rpartition("/")[2].partition(":")[0].lower()
    price = _KIMI_PRICES.get(name) or _KIMI_PRICES.get(f"kimi-{name}")
    if price is None:
        return None
    return Profile(1_048_576, 131_072, price, takes_effort=True, is_kimi=True)
