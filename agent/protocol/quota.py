"""The share of a subscription's quota that is used, which is shown in place of dollars."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import UNSET, Struct, UnsetType


class Quota(Struct, frozen=True):
    period: str
    """Such as `5-hour` or `weekly`."""
    used_percent: int
    resets: str | None = None
    """A time in ISO 8601."""


def describe_cost(
    cost_usd: float | None, quotas: Sequence[Quota] | UnsetType, about: str = ""
) -> str:
    """Says what a run has cost, for its closing line."""
    if cost_usd is not None:
        return f"{about}${cost_usd:.4f}"
    if quotas is UNSET:
        return "cost unknown"
    return f"{describe_quotas(quotas)} used" if quotas else "subscription"


def describe_quotas(quotas: Sequence[Quota], resets: bool = False) -> str:
    parts = []
    for quota in quotas:
        part = f"{quota.used_percent}% of the {quota.period} quota"
        if resets and quota.resets:
            part += f" (resets {datetime.fromisoformat(quota.resets).astimezone():%a %d %b, %H:%M})"
        parts.append(part)
    return " and ".join(parts)
