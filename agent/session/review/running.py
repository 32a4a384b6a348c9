"""One review, from the diff to findings that were checked."""

import asyncio
import contextlib

from msgspec import Struct
from msgspec.structs import replace

from agent.context.masking import masked, masking
from agent.core.agent import Agent, TurnOutcome
from agent.core.cancellation import is_cancelled
from agent.core.limits import Budget
from agent.errors import AgentError
from agent.protocol import events
from agent.protocol.events import Emit, Event, Reviewed
from agent.session.controller import SessionController
from agent.session.replay import note_of
from agent.session.review import prompts
from agent.session.review.changes import (
    MOST_DIFF_CHARACTERS,
    ReviewedChanges,
    find_changes,
    is_revision,
)
from agent.session.review.findings import CheckedReport, check_report
from agent.session.review.reviewer import start_reviewer
from agent.session.side_question import count_aside
from agent.storage.records import UserMessage
from agent.text.escaping import well_formed
from agent.text.wording import count, in_one_line

MOST_CORRECTIONS = 3
_SHOWN_CALLS = 30
_CARD = "review"


class ReviewOutcome(Struct, frozen=True):
    review: Reviewed
    budget: Budget
    error: AgentError | None = None


async def review_changes(
    controller: SessionController, base: str | None, focus: str, emit: Emit
) -> ReviewOutcome:
    """Reviews what is uncommitted, or all since `base`. A focus that names a revision is a base."""

    async def work(agent: Agent) -> ReviewOutcome:
        since, wish, workspace = base, well_formed(focus.strip()), agent.runtime.project
        if wish and not since and await asyncio.to_thread(is_revision, workspace, wish):
            since, wish = wish, ""
        secrets = agent.runtime.sandbox.spec.secrets
        changes = await asyncio.to_thread(find_changes, workspace, since, secrets)
        return await _ReviewRun(controller, agent, changes, emit).run(since, wish)

    return await controller.between_turns("review", work)


class _ReviewRun:
    def __init__(
        self, controller: SessionController, agent: Agent, changes: ReviewedChanges, emit: Emit
    ) -> None:
        self._controller = controller
        self._agent = agent
        self._changes = changes
        self._emit = masking(emit, agent.conversation.masker)
        self._budget = agent.new_budget()
        self._budget.on_charge = lambda charge: count_aside(controller, charge, self._emit)
        self._report = CheckedReport()
        self._calls: list[str] = []

    async def run(self, base: str | None, focus: str) -> ReviewOutcome:
        changes, conversation = self._changes, self._agent.conversation
        review = Reviewed(
            status="done",
            against=base and well_formed(base),
            base=changes.base,
            head=changes.head,
            folder=changes.folder,
            files=changes.files,
        )
        if not changes.files:
            self._emit(review)
            return ReviewOutcome(review, self._budget)
        subject = f"{count(len(changes.files), 'file')} {review.scope}"
        self._emit(events.ToolStarted(0, "", _CARD, "", subject))
        ending = TurnOutcome(events.Result("error"))
        try:
            ending = await self._ask_in_time(focus)
        finally:
            calls, failed = "\n".join(self._calls), ending.result.status != "done"
            self._emit(events.ToolFinished(0, "", _CARD, calls, is_error=failed))
        report = self._report
        review = replace(
            review,
            status=ending.result.status,
            error=ending.result.error,
            summary=report.summary,
            findings=report.findings,
            dropped=report.problems if report.is_readable else [],
        )
        review = masked(review, conversation.masker)
        self._emit(review)
        if report.is_readable:
            conversation.record(note_of(review, prompts.findings_note(review)))
        return ReviewOutcome(review, self._budget, ending.error)

    async def _ask_in_time(self, focus: str) -> TurnOutcome:
        seconds = self._agent.settings.timeout
        deadline = asyncio.timeout(seconds)
        ending = TurnOutcome(events.Result("interrupted", error="Interrupted."))
        with contextlib.suppress(TimeoutError, asyncio.CancelledError):
            async with contextlib.AsyncExitStack() as cleanup, deadline:
                main = self._agent
                reviewer = await start_reviewer(self._controller, main, self._observe, cleanup)
                ending = await self._ask(reviewer, focus)
        if deadline.expired():
            return _stopped(f"Reached the time limit of {seconds:g} s (--timeout).")
        return ending

    async def _ask(self, reviewer: Agent, focus: str) -> TurnOutcome:
        spec, masker = self._agent.runtime.sandbox.spec, reviewer.conversation.masker
        # A character for each token of the window leaves about three quarters of it free.
        limit = min(MOST_DIFF_CHARACTERS, reviewer.model.window or MOST_DIFF_CHARACTERS)
        diff = prompts.shown_changes(self._changes, limit)
        masker.look(diff)
        message = UserMessage(prompts.review_task(focus), attached=diff)
        for _ in range(1 + MOST_CORRECTIONS):
            outcome = await reviewer.run_turn(message, budget=self._budget)
            if outcome.result.status != "done":
                return outcome
            report = await asyncio.to_thread(
                check_report, outcome.result.text, spec, self._changes, masker
            )
            if report.is_readable or not self._report.is_readable:
                self._report = report
            if not report.problems:
                break
            if is_cancelled():  # A turn's end drops an interruption.
                raise asyncio.CancelledError
            self._show(f"sent back: {report.problems[0]}")
            message = UserMessage(prompts.correction(report.problems))
        if not self._report.is_readable:
            return _stopped(f"The reviewer gave no usable report. {self._report.problems[0]}")
        return outcome

    def _observe(self, event: Event) -> None:
        if isinstance(event, events.ToolStarted):
            self._show(f"{event.name} {event.summary}")
        elif isinstance(event, events.Retrying):
            self._show(f"Retrying in {event.delay_seconds:.0f} s: {event.reason}")

    def _show(self, line: str) -> None:
        line = in_one_line(self._agent.conversation.masker(line), 160)
        self._calls = [*self._calls, line][-_SHOWN_CALLS:]
        self._emit(events.ToolPrinted(0, "\n".join(self._calls)))


def _stopped(problem: str) -> TurnOutcome:
    return TurnOutcome(events.Result("limit", error=problem))
