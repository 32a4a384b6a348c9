"""Which failed turns the queue can go on from, when nobody is there to decide."""

from agent.core.agent import TurnOutcome
from agent.core.limits import Limit
from agent.model.failures import Kind, RequestFailed

_OF_ONE_TURN = (Limit.STEPS, Limit.COST, Limit.TIME, Limit.OUTPUT, Limit.REPETITION, Limit.HOOK)
_ONLY_THE_USER_CAN_MEND = (
    *(Kind.KEY, Kind.QUOTA, Kind.PLAN),
    *(Kind.NOT_FOUND, Kind.UNTRUSTED, Kind.NO_TOOLS),
)


def spares_the_next_task(outcome: TurnOutcome, follows_an_error: bool) -> bool:
    """A fault that would fail every task must not use them all up."""
    if outcome.result.status == "limit":
        return outcome.limit in _OF_ONE_TURN
    error = outcome.error
    lasts = isinstance(error, RequestFailed) and error.kind in _ONLY_THE_USER_CAN_MEND
    return outcome.result.status == "error" and not (lasts or follows_an_error)
