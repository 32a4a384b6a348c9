"""One turn, from its first request to its last checkpoint, however it ends."""

import asyncio
import logging
from math import inf
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from agent.context.advice import Advice
from agent.context.compaction import Compactor
from agent.context.conversation import Conversation
from agent.core.calls import CallRunner
from agent.core.cancellation import uninterrupted
from agent.core.handover.last_reply import hand_over, says_finished
from agent.core.handover.watch import HandOverDue, LimitWatch
from agent.core.hooks import Hooks
from agent.core.limits import Limit, LimitReached, TimeLimit
from agent.core.loop import run_loop
from agent.core.policy import TurnPolicy
from agent.core.usage import UsageTracker
from agent.errors import AgentError
from agent.model.budget import BudgetSpent
from agent.protocol.events import Emit, Notice, Status
from agent.storage.records import AssistantMessage, CallResult, Note
from agent.text.escaping import well_formed
from agent.text.harness_tags import harness_note

if TYPE_CHECKING:
    from agent.context.small_models.coach import Coach

logger = logging.getLogger(__name__)

_MOST_OBJECTIONS = 3


class Ending(NamedTuple):
    status: Status
    problem: str | None = None
    error: AgentError | None = None
    limit: Limit | None = None
    handed_over: bool = False


class _CallsCut(HandOverDue):
    """The work was ended halfway, so no reply can make the task done."""


class _CallsInTime(NamedTuple):
    """Ends the calls that are still running when only the time for a hand-over is left."""

    calls: CallRunner
    watch: LimitWatch

    async def run(self, message: AssistantMessage) -> list[CallResult]:
        seconds, limit = self.watch.seconds_left(), self.watch.time_limit
        if limit is None or seconds == inf or not message.calls:
            return await self.calls.run(message)
        # Calls that come late are paid for, so they share what is left with the hand-over.
        deadline = asyncio.timeout(seconds if seconds > 0 else limit.left / 2)
        try:
            async with deadline:
                return await self.calls.run(message)
        except TimeoutError:
            if not deadline.expired():
                raise
            raise _CallsCut(Limit.TIME, limit.message) from None


class Turn(Struct, kw_only=True):
    conversation: Conversation
    compactor: Compactor
    calls: CallRunner
    usage: UsageTracker
    hooks: Hooks
    policy: TurnPolicy
    coach: "Coach | None"
    emit: Emit
    is_last: bool
    """Background jobs end with the session's last turn."""

    async def run(self, prompt: str, timeout: TimeLimit | None) -> Ending:
        """Runs the turn. Cancelling this interrupts it, and the ending says so."""
        try:
            async with asyncio.timeout(timeout.left if timeout else None):
                ending = await asyncio.create_task(self._work(prompt))
        except TimeoutError:
            ending = Ending("limit", timeout.message if timeout else None, limit=Limit.TIME)
        except BudgetSpent as spent:
            ending = Ending("limit", str(spent), limit=Limit.BUDGET)
        except LimitReached as reached:
            ending = Ending("limit", str(reached), limit=reached.limit)
        except AgentError as error:
            ending = _failed(error)
        except asyncio.CancelledError:
            ending = Ending("interrupted", "Interrupted.")
        try:
            # An interruption now would only lose the checkpoint.
            await uninterrupted(self.calls.witness.look_at_jobs(self.calls.runtime.sandbox))
            await uninterrupted(self.calls.runtime.end_turn(stop_jobs=self.is_last))
        except AgentError as error:
            if not ending.error:
                return _failed(error)
            logger.warning("The failed turn could not be closed either: %s", error)
        return ending

    async def _work(self, prompt: str) -> Ending:
        runtime = self.calls.runtime
        await runtime.guard_paths_made_since_last_turn()
        try:
            # The sandbox starts while the first request is in flight; its failure ends both.
            async with asyncio.TaskGroup() as group:
                group.create_task(runtime.sandbox.ready())
                try:
                    await self._loop(await self._first_advice(prompt))
                except HandOverDue as due:
                    return await self._hand_over(due)
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return Ending("done")

    async def _hand_over(self, due: HandOverDue) -> Ending:
        reply = await hand_over(self.policy.watch, self.compactor, self.emit)
        is_finished = reply and says_finished(reply) and not isinstance(due, _CallsCut)
        if is_finished and not await self._objections():
            return Ending("done")
        return Ending("limit", str(due), limit=due.limit, handed_over=bool(reply))

    async def _objections(self) -> str | None:
        return await self.hooks.objections(self.calls.runtime, "turn_end", text=self.usage.answer)

    async def _first_advice(self, prompt: str) -> Advice:
        if not self.coach:
            return Advice()
        advice = await self.coach.open(prompt)
        if self.coach.seen:
            self.conversation.record(Note("", seen=self.coach.seen))
        return advice

    async def _loop(self, advice: Advice) -> None:
        for _ in range(1 + _MOST_OBJECTIONS):
            await run_loop(
                advice,
                conversation=self.conversation,
                model=self.compactor,
                calls=_CallsInTime(self.calls, self.policy.watch),
                policy=self.policy,
                emit=self.emit,
            )
            objections = await self._objections()
            if not objections:
                return
            self.conversation.masker.look(objections)
            self.emit(Notice(objections))
            advice = Advice(harness_note(f"The turn cannot end yet. {objections}"))
        raise LimitReached(
            Limit.HOOK, f"A turn_end hook still fails after {_MOST_OBJECTIONS} more tries."
        )


def _failed(error: AgentError) -> Ending:
    return Ending("error", well_formed(str(error)), error)
