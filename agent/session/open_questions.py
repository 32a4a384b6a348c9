"""The questions that a session has put to its front end, and that wait for an answer."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from agent.core.cancellation import is_cancelled, uninterrupted
from agent.protocol.events import Absent, ApprovalRequest, Approver, Response
from agent.session.away.deferrals import deferral_of

if TYPE_CHECKING:
    from agent.session.away.attendant import Attendant


class OpenQuestions:
    def __init__(
        self, approver: Approver | None, on_change: Callable[[], None], attendant: "Attendant"
    ) -> None:
        self.waits_idly = False
        """A question about set-up is open. The session is not at work while it waits."""
        self._approver = approver
        self._on_change = on_change
        self._attendant = attendant
        self._open: set[asyncio.Future[Response]] = set()
        self._set_aside: set[asyncio.Future[Response]] = set()

    @property
    def are_open(self) -> bool:
        return bool(self._open)

    async def ask(self, request: ApprovalRequest) -> Response:
        """Every question and approval of the session passes here, whatever asks it."""
        answer = Absent() if self._attendant.presence.is_away else await self._put(request)
        if isinstance(answer, Absent):
            self._attendant.defer(deferral_of(request))
        return answer

    async def ask_idly(self, request: ApprovalRequest) -> Response:
        self.waits_idly = True
        self._on_change()
        try:
            return await self.ask(request)
        finally:
            self.waits_idly = False
            self._on_change()

    def set_aside(self) -> None:
        """Closes those that are open, since the user has gone. Whoever asked goes on."""
        self._set_aside |= self._open
        for question in self._open:
            question.cancel()

    async def withdraw(self) -> None:
        """Cancels those still open: a command's request for a host outlives the command."""
        if questions := list(self._open):
            for question in questions:
                question.cancel()
            await uninterrupted(asyncio.wait(questions))

    async def _put(self, request: ApprovalRequest) -> Response:
        assert self._approver
        question = asyncio.ensure_future(self._approver(request))
        self._open.add(question)
        self._attendant.review_need()
        self._attendant.call_user(request)
        try:
            return await question
        except asyncio.CancelledError:
            if question in self._set_aside and not is_cancelled():
                return Absent()
            raise
        finally:
            self._open.discard(question)
            self._set_aside.discard(question)
            self._attendant.review_need()
