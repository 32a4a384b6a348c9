"""Questions that wait for whichever client answers first."""

import asyncio
import os

import msgspec

from agent.errors import UsageError
from agent.protocol.events import (
    Absent,
    Answer,
    ApprovalAsked,
    ApprovalClosed,
    ApprovalRequest,
    Emit,
    Refusal,
    Reply,
    Response,
    Scope,
)
from agent.text.escaping import well_formed


class Approvals:
    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._waiting: dict[str, tuple[ApprovalRequest, asyncio.Future[Response]]] = {}

    async def ask(self, request: ApprovalRequest) -> Response:
        id, future = os.urandom(4).hex(), asyncio.Future[Response]()
        self._waiting[id] = (request, future)
        self._emit(ApprovalAsked(id, **msgspec.structs.asdict(request)))
        answer: Response | None = None
        try:
            answer = await future
            return answer
        finally:
            del self._waiting[id]
            self._emit(ApprovalClosed(id, _in_brief(answer) if answer else None))

    def answer(self, id: str, answer: Answer | Scope, reason: str) -> None:
        request, future = self._waiting.get(id, (None, None))
        if request is None or future is None or future.done():
            raise UsageError("That question is no longer open. Another client may have answered.")
        if answer in ("session", "project") and not request.grants:
            raise UsageError("That question has no `grants`. Answer once, always or no.")
        words = well_formed(reason.strip())
        if words and (request.kind == "question" or request.options):
            future.set_result(Reply(words))
        else:
            future.set_result(Refusal(words) if words and answer == "no" else answer)


def _in_brief(answer: Response) -> Answer:
    match answer:
        case Reply():
            return "once"
        case Refusal() | Absent():
            return "no"
        case "session" | "project":
            return "always"
    return answer
