"""The questions that a session has put to its front end, and that wait for an answer."""

import asyncio
from collections.abc import Callable

from agent.core.cancellation import uninterrupted
from agent.protocol.events import ApprovalRequest, Approver, Response


class OpenQuestions:
    def __init__(self, approver: Approver | None, on_change: Callable[[], None]) -> None:
        self.waits_idly = False
        """A question about set-up is open. The session is not at work while it waits."""
        self._approver = approver
        self._on_change = on_change
        self._open: set[asyncio.Future[Response]] = set()

    async def ask(self, request: ApprovalRequest) -> Response:
        assert self._approver
        question = asyncio.ensure_future(self._approver(request))
        self._open.add(question)
        question.add_done_callback(self._open.discard)
        return await question

    async def ask_idly(self, request: ApprovalRequest) -> Response:
        self.waits_idly = True
        self._on_change()
        try:
            return await self.ask(request)
        finally:
            self.waits_idly = False
            self._on_change()

    async def withdraw(self) -> None:
        """Cancels those still open: a command's request for a host outlives the command."""
        if questions := list(self._open):
            for question in questions:
                question.cancel()
            await uninterrupted(asyncio.wait(questions))
