"""Adds up each key's usage from the proxy's log."""

from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from serving.errors import ServingError

USAGE_LOG = "usage.log"


class KeyUsage(msgspec.Struct):
    requests: int = 0
    """Those that were passed on."""
    limited: int = 0
    """Those that were answered with 429."""
    input_tokens: int = 0
    cached_tokens: int = 0
    """The part of the input that was cached."""
    output_tokens: int = 0
    last_used: datetime | None = None


class _LoggedRequest(msgspec.Struct):
    """Holds a line of the log. HAProxy writes "-" for what it does not know."""

    time: int
    id: str
    status: int
    input: str
    cached: str
    output: str


def read_usage(folder: Path) -> defaultdict[str, KeyUsage]:
    """Returns the usage by each key's id."""
    totals: defaultdict[str, KeyUsage] = defaultdict(KeyUsage)
    decoder = msgspec.json.Decoder(_LoggedRequest)
    try:
        with open(folder / USAGE_LOG, "rb") as log:
            for line in log:
                try:
                    request = decoder.decode(line)
                except ValueError:  # HAProxy also notes failed handshakes here.
                    continue
                _add(totals[request.id], request)
    except FileNotFoundError:
        pass
    except OSError as error:
        raise ServingError(f"Cannot read {error.filename}: {error.strerror}.") from None
    return totals


def _add(usage: KeyUsage, request: _LoggedRequest) -> None:
    usage.last_used = datetime.fromtimestamp(request.time, UTC)
    if request.status == 429:
        usage.limited += 1
        return
    usage.requests += 1
    usage.input_tokens += _count(request.input)
    usage.cached_tokens += _count(request.cached)
    usage.output_tokens += _count(request.output)


def _count(text: str) -> int:
    return int(text) if text.isdecimal() else 0
