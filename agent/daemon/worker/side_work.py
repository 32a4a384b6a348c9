"""The requests for a goal, a review and a side question."""

from collections.abc import Callable
from typing import Any

from agent.daemon.worker.hosting import WorkerSession
from agent.protocol import methods
from agent.protocol.events import GoalUpdated, Reviewed
from agent.protocol.wire import Json


class SideWork:
    """Its code loads late, since most sessions never use it."""

    def __init__(self, session: Callable[[], WorkerSession]) -> None:
        self._session = session
        self.handlers: dict[str, Any] = {
            "session.goal": self._goal,
            "session.review": self._review,
            "session.btw": self._btw,
        }

    async def _goal(self, params: methods.Goal) -> GoalUpdated:
        from agent.session.goal import pursue_goal

        session = self._session()
        return await pursue_goal(session.controller, params, session.emit)

    async def _review(self, params: methods.Review) -> Reviewed:
        from agent.session.review.running import review_changes

        session = self._session()
        outcome = await review_changes(session.controller, params.base, params.focus, session.emit)
        return outcome.review

    async def _btw(self, params: methods.SideQuestion) -> Json:
        from agent.session.side_question import ask_aside

        session = self._session()
        return {"text": await ask_aside(session.controller, params.question, session.emit)}
