"""Ends in the log what a killed process left open, which would seem to run in the next."""

from agent.context.conversation import Conversation
from agent.storage.records import CRASHED, Note, TurnEnded, TurnStarted, TurnUndone

_GOAL_LOST = "kimi-agent ended before the goal did, so nothing was checked after that."


def close_crashed_work(conversation: Conversation) -> None:
    """Runs when a session has been opened, so that no other process can be at work in it."""
    marks = [
        record
        for record in conversation.records
        if isinstance(record, TurnStarted | TurnEnded | TurnUndone)
        or (isinstance(record, Note) and record.event.get("type") == "goal")
    ]
    if marks and isinstance(marks[-1], TurnStarted):
        conversation.record(TurnEnded(CRASHED))
    # At most one round can follow a goal's last verdict.
    verdict = next((r.event for r in reversed(marks[-3:]) if isinstance(r, Note)), {})
    if verdict.get("state") == "refused":
        conversation.record(Note("", event=verdict | {"state": "stopped", "reason": _GOAL_LOST}))
