"""Why a request missed the prompt cache, and when the longer cache lifetime pays."""

import time
from collections.abc import Sequence
from typing import Any

from agent.model.forecast import LONG_CACHE_SECONDS, SHORT_CACHE_SECONDS
from agent.storage.records import (
    Charge,
    CompactionSummary,
    ImagesDropped,
    Reconfigured,
    Record,
    ToolsAdded,
    TurnStarted,
    TurnUndone,
)

EXPIRED, COMPACTED = "expired", "compacted"
# A cache holds whole pages, and a hybrid model's saves its state only now and then.
_SLACK_TOKENS, _SLACK_SHARE = 2048, 0.1
_MEANINGS = {
    EXPIRED: "it expired during the pause",
    "effort changed": "the effort changed",
    "model changed": "the model or endpoint changed",
    "tools added": "tools were added, which this model takes only at the start",
    "images dropped": "old images were left out",
    COMPACTED: "the conversation was compacted",
    "evicted": "the server evicted it, or sent the request to another replica",
}


def explain_miss(records: Sequence[Record], charge: Charge, is_kimi: bool) -> str | None:
    """Says why a request missed the cache, or None if it reused about all of the last one."""
    between: list[Record] = []
    for earlier in reversed(records):
        if isinstance(earlier, Charge) and not earlier.aside:
            break
        if isinstance(earlier, CompactionSummary):
            return COMPACTED if _caches(records, charge, is_kimi) else None
        between.append(earlier)
    else:
        return None
    kinds, expected = set(map(type, between)), min(earlier.usage.input, charge.usage.input)
    if charge.estimated or earlier.estimated or TurnUndone in kinds:
        return None
    if expected - charge.usage.cached <= max(_SLACK_TOKENS, expected * _SLACK_SHARE):
        return None
    if not _caches(records, charge, is_kimi):
        return None
    before, now = _settings_in(records[: len(records) - len(between)]), _settings_in(records)
    lifetime = LONG_CACHE_SECONDS if earlier.hour_long else SHORT_CACHE_SECONDS
    reasons = {
        "model changed": any(before.get(name) != now.get(name) for name in ("model", "base_url")),
        "effort changed": before.get("effort") != now.get("effort"),
        "images dropped": ImagesDropped in kinds,
        "tools added": ToolsAdded in kinds and not is_kimi,
        EXPIRED: _pause(earlier, charge) > lifetime,
    }
    return next((reason for reason, holds in reasons.items() if holds), "evicted")


def describe_miss(charge: Charge) -> str:
    fresh = charge.usage.input - charge.usage.cached
    return f"{fresh:,} tokens missed the prompt cache: {_MEANINGS[charge.miss or '']}."


def follows_a_pause(records: Sequence[Record]) -> bool:
    """Says whether a session has paused for a time that only the hour-long cache covers.

    The request after such a pause writes the whole cache again, so it is the one to ask for the
    hour. Then the next pause loses nothing.
    """
    last = next((r for r in reversed(records) if type(r) is Charge and not r.aside), None)
    if last is None:
        return False
    return last.hour_long or SHORT_CACHE_SECONDS < time.time() - last.time < LONG_CACHE_SECONDS


def _caches(records: Sequence[Record], charge: Charge, is_kimi: bool) -> bool:
    """Says whether the endpoint has a cache and reports it."""
    charges = (record for record in (charge, *records) if isinstance(record, Charge))
    return not charge.estimated and (is_kimi or any(entry.usage.cached for entry in charges))


def _pause(earlier: Charge, later: Charge) -> float:
    return later.time - earlier.time if earlier.time else 0


def _settings_in(records: Sequence[Record]) -> dict[str, Any]:
    return next(
        (r.settings for r in reversed(records) if isinstance(r, TurnStarted | Reconfigured)), {}
    )
