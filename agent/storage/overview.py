"""When a session was last used, how it ended and what it cost, without parsing all of its log."""

import contextlib
import logging
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import msgspec

from agent.errors import UsageError
from agent.storage.log import parse_record
from agent.storage.paths import write_private
from agent.storage.records import Charge, Note, Record, TurnEnded, TurnStarted
from agent.storage.usage import Usage

logger = logging.getLogger(__name__)

_WANTED = tuple(b'{"type":"%s"' % tag for tag in (b"turn", b"turn_end", b"usage", b"note"))


class Tally(msgspec.Struct):
    """It is cached beside the log, in ID.tally."""

    log_bytes: int
    status: str | None = None
    """The last turn's, which is `running` if it has no end."""
    handed_over: bool = False
    goal: str | None = None
    """The state of the goal that the last turn worked on."""
    cost_usd: float | None = 0.0
    usage: Usage = Usage()


def tally_of(log: Path) -> Tally:
    cache, size = log.with_suffix(".tally"), log.stat().st_size
    with contextlib.suppress(OSError, ValueError):
        if (known := msgspec.json.decode(cache.read_bytes(), type=Tally)).log_bytes == size:
            return known
    tally = Tally(size)
    for record in _outline(log):
        if isinstance(record, Charge):
            tally.usage += record.usage
            tally.cost_usd = add_costs(tally.cost_usd, record.cost_usd)
        elif isinstance(record, TurnStarted):
            tally.status, tally.handed_over, tally.goal = "running", False, None
        elif isinstance(record, TurnEnded):
            tally.status, tally.handed_over = record.status, record.handed_over
        elif isinstance(record, Note) and record.event.get("type") == "goal":
            tally.goal = record.event.get("state")
    try:
        write_private(cache, msgspec.json.encode(tally), durable=False)
    except (OSError, UsageError) as error:
        logger.info("Cannot cache a session's cost: %s", error)
    return tally


def add_costs(first: float | None, second: float | None) -> float | None:
    """One request with no price makes the sum unknown."""
    return None if first is None or second is None else first + second


def last_used(log: Path) -> float:
    """A file's time in the future comes from a wrong clock, so the log's own times count then."""
    modified = log.stat().st_mtime
    now = time.time()
    if modified <= now:
        return modified
    turns = (record for record in _outline(log) if isinstance(record, TurnStarted | TurnEnded))
    return max((moment for moment in map(time_of, turns) if moment <= now), default=0)


def time_of(record: Record) -> float:
    """Returns when a record was made, or 0 if it does not say."""
    if isinstance(record, Charge):
        return record.time
    if isinstance(record, TurnStarted | TurnEnded):
        with contextlib.suppress(ValueError):
            return datetime.fromisoformat(record.time).timestamp()
    return 0


def _outline(log: Path) -> Iterator[Record]:
    with open(log, "rb") as file:
        yield from filter(None, (parse_record(line) for line in file if line.startswith(_WANTED)))
