"""How long a session's turns have taken."""

import contextlib
from collections.abc import Sequence
from datetime import datetime

from agent.storage.records import Charge, Record, TurnEnded, TurnStarted


def seconds_worked(records: Sequence[Record]) -> int:
    """A turn whose end has no time, as in an older log, counts until its last request."""
    turns: list[list[float]] = []
    is_open = False
    for record in records:
        with contextlib.suppress(ValueError):
            if type(record) is TurnStarted:
                turns.append([datetime.fromisoformat(record.time).timestamp()])
                is_open = True
            elif is_open and type(record) is Charge and not record.aside:
                turns[-1].append(record.time)
            elif is_open and type(record) is TurnEnded:
                is_open = False
                turns[-1].append(datetime.fromisoformat(record.time).timestamp())
    return round(sum(max(times) - times[0] for times in turns))
