"""What a server says that a request used, under each name that servers give it."""

from typing import Any, NamedTuple

from agent.storage.usage import Usage

_MOST_DOLLARS = 1e6


class ReportedUsage(NamedTuple):
    usage: Usage
    cache_writes: int | None
    cost_usd: float | None


def read_usage(reported: dict[str, Any] | None) -> ReportedUsage | None:
    if not (reported and reported.get("prompt_tokens")):
        return None
    counts = {name: value for name, value in reported.items() if value is not None}
    counts |= {k: v for k, v in (reported.get("prompt_tokens_details") or {}).items() if v}
    total = _tokens(counts["prompt_tokens"])
    cached = _first(counts, "cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens")
    written = (reported.get("prompt_tokens_details") or {}).get("cache_write_tokens")
    if written is None:
        written = counts.get("cache_creation_input_tokens")
    return ReportedUsage(
        Usage(total, min(cached, total), _tokens(counts.get("completion_tokens"))),
        None if written is None else min(_tokens(written), total),
        _cost(counts),
    )


def _cost(counts: dict[str, Any]) -> float | None:
    cost = _dollars(counts.get("cost"))
    # With the user's own key at the provider, OpenRouter's `cost` is only its fee.
    if cost is not None and counts.get("is_byok"):
        cost += _dollars((counts.get("cost_details") or {}).get("upstream_inference_cost")) or 0
    return cost


def _dollars(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value < _MOST_DOLLARS else None


def _first(counts: dict[str, Any], *names: str) -> int:
    return next((_tokens(counts[name]) for name in names if counts.get(name)), 0)


def _tokens(value: Any) -> int:
    return min(max(int(value or 0), 0), 2**40)
