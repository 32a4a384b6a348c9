"""Takes up a session's budget where its log left it."""

import contextlib

from agent.model.budget import SessionBudget
from agent.storage.log import SessionLog
from agent.storage.records import RequestsUnderWay


def keep_in_log(budget: SessionBudget, log: SessionLog, cleanup: contextlib.AsyncExitStack) -> None:
    """Counts what the session has spent. Requests that a kill cut off are charged first."""
    marks = (record for record in reversed(log.records) if type(record) is RequestsUnderWay)
    if cut_off := next(marks, RequestsUnderWay()).charges:
        for record in (*cut_off, RequestsUnderWay()):
            log.append(record)
    budget.count(log.records)
    budget.write = log.append
    cleanup.callback(setattr, budget, "write", None)  # A side question may outlast the log.
