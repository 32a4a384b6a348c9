"""Stands in for a user who is away, and calls one who is needed. It grants nothing."""

import contextlib
import logging
from typing import TYPE_CHECKING, Any

from agent.config.layers import own_settings
from agent.config.settings import Settings
from agent.context.masking import masked
from agent.core.agent import Agent, TurnOutcome
from agent.errors import AgentError
from agent.protocol.events import (
    ApprovalRequest,
    Event,
    GoalState,
    GoalUpdated,
    Notice,
    Result,
    Status,
    ToolFinished,
)
from agent.protocol.verdicts import describe_verdict
from agent.session.away.deferrals import deferral_of, notice_of
from agent.session.away.failures import spares_the_next_task
from agent.session.away.notifier import Notifier
from agent.session.away.presence import Presence
from agent.session.open_questions import OpenQuestions
from agent.session.options import resolve_settings
from agent.storage.records import Deferred
from agent.text.escaping import well_formed

if TYPE_CHECKING:
    from agent.session.controller import FrontEnd, SessionController

logger = logging.getLogger(__name__)

_NEWS = {
    "announced": (
        "You are away. The agent settles its own questions, and what needs approval is refused "
        "for now. /back ends that."
    ),
    "presumed": "You seem to be away (`away_after`), so the work goes on without you.",
    None: "You are back, so the agent asks you again.",
}
_GOAL_STATUSES: dict[GoalState, Status] = {
    "met": "done",
    "passes_already": "done",
    "not_met": "error",
}
_UNFINISHED = (
    "The last task stopped before its end: {why} The next was queued before that, and the user is "
    "away. Leave the last one, and say so if the next depends on it."
)


class Attendant:
    def __init__(self, controller: "SessionController", front_end: "FrontEnd") -> None:
        self.presence = Presence(lambda: self._settings().away_after, self._presence_changed)
        self.questions = OpenQuestions(front_end.approver, front_end.on_change, self)
        self.notifier = Notifier(controller.home.config, controller.options.workspace, self._show)
        self._controller = controller
        self._front_end = front_end
        self._unrecorded: list[Deferred] = []
        self._deferred_in_turn: list[str] = []
        self._password_jobs: set[int] = set()
        self._follows_an_error = False
        self._unfinished: str | None = None
        """Why the last turn failed, while the queue would go on from it for an absent user."""
        self._has_seen_failure = False
        self.is_in_goal = False
        """A round's end is only the model's word, so the user is told of the goal's end instead."""

    async def close(self) -> None:
        self.presence.close()
        await self.notifier.close()

    # Clients

    @property
    def goes_on_alone(self) -> bool:
        """Says whether the held queue goes on once the last client has gone."""
        return bool(self._unfinished and self._controller.queue) and not self._has_seen_failure

    def note_key(self) -> None:
        self.presence.note_key()
        if self.goes_on_alone:
            self._has_seen_failure = True
            self._front_end.on_change()

    def note_clients(self, has_client: bool) -> None:
        """A connection may drop long after the laptop was closed, and after a task failed."""
        self.presence.note_clients(has_client)
        if self.goes_on_alone and not has_client:
            self._controller.release_queue()

    # Questions

    def call_user(self, request: ApprovalRequest) -> None:
        self._tell_of_waiting(request.kind, deferral_of(request), request.options)

    def defer(self, deferred: Deferred) -> None:
        self._unrecorded.append(deferred)
        self._deferred_in_turn.append(deferred.subject)
        self._record_deferrals()
        self._show(notice_of(deferred))

    def review_need(self) -> None:
        holds_tasks = self._unfinished is not None and bool(self._controller.queue)
        self.presence.note_need(self.questions.are_open or holds_tasks)

    def observe(self, event: Event) -> None:
        """Notices a program that asks for a password, which no question announces."""
        agent = self._controller.agent
        if not (isinstance(event, ToolFinished) and agent and self._front_end.asks_a_person):
            return
        terminals = agent.runtime.sandbox.jobs.terminals.values()
        asking = {p.id: p.command for p in terminals if p.state.wants_password and not p.has_ended}
        for job in asking.keys() - self._password_jobs:
            wanted = deferral_of(ApprovalRequest("call", asking[job], "a password for"))
            if self.presence.is_away:
                self.defer(wanted)
            else:
                self._tell_of_waiting("password", wanted)
        self._password_jobs = set(asking)

    # Turns

    def begin_turn(self, agent: Agent) -> None:
        for model in filter(None, (agent.model, agent.model.for_subagents)):
            model.is_unattended = lambda: self.presence.is_unattended
        if self._unfinished and self.presence.is_unattended:
            note = _UNFINISHED.format(why=self._unfinished)
            agent.pending_note = f"{agent.pending_note}\n{note}".strip()
        self.forget_failure()

    def end_turn(self, agent: Agent, outcome: TurnOutcome) -> bool:
        """Returns whether the queue must wait for the user."""
        result = outcome.result
        has_plan = agent.settings.mode == "plan" and result.status == "done"
        if has_plan and self.presence.is_away:
            self.defer(Deferred("approval", "carrying out the plan"))
        self._record_deferrals()
        may_go_on = spares_the_next_task(outcome, self._follows_an_error)
        self._follows_an_error = result.status == "error"
        if may_go_on and self._controller.queue:
            self._unfinished, self._has_seen_failure = result.error or result.status, False
        goes_on = may_go_on and self.presence.is_unattended
        holds = result.status in ("limit", "error") and not goes_on
        self.review_need()
        if not self.is_in_goal:
            self.tell_of_stop(result, outcome.limit.name.lower() if outcome.limit else None)
        return holds

    def end_goal(self, goal: GoalUpdated) -> None:
        self.is_in_goal = False
        name = (describe_verdict(goal) or ("Goal stopped",))[0]
        reason = f"{name}: {goal.command}\n{goal.reason}".strip()
        status = _GOAL_STATUSES.get(goal.state, "interrupted")
        self.tell_of_stop(Result(status, cost_usd=goal.cost_usd, error=reason))

    def forget_failure(self) -> None:
        self._unfinished = None
        self.review_need()

    def tell_of_failure(self, problem: str) -> None:
        """Tells of a task that could not begin, or that met a fault of ours."""
        self.tell_of_stop(Result("error", error=well_formed(problem)))

    def tell_of_stop(self, result: Result, limit: str | None = None) -> None:
        deferred, self._deferred_in_turn = self._deferred_in_turn, []
        self._tell(
            "stopped",
            status=result.status,
            reason=result.error or "The task is done.",
            limit=limit,
            text=result.text,
            cost_usd=result.cost_usd,
            queued=len(self._controller.queue),
            deferred=deferred,
        )

    def _presence_changed(self) -> None:
        self._show(Notice(_NEWS[self.presence.absence]))
        if self.presence.is_away:
            self.questions.set_aside()
            if self._unfinished and self._controller.queue:
                self._controller.release_queue()
        elif agent := self._controller.agent:
            agent.runtime.forget_refusals()
        self._front_end.on_change()

    def _record_deferrals(self) -> None:
        """Waits for the session's first record, so that no log is stored without a turn."""
        agent = self._controller.agent
        try:
            while self._unrecorded and agent and agent.conversation.records:
                agent.conversation.record(self._unrecorded.pop(0))
        except AgentError as error:  # The turn meets the same fault, and reports it.
            logger.warning("What was deferred was not stored: %s", error)

    def _tell_of_waiting(self, kind: str, wanted: Deferred, options: tuple[str, ...] = ()) -> None:
        lead = "The agent asks" if wanted.kind == "question" else "Approval is needed"
        self._tell("waiting", kind=kind, reason=f"{lead}: {wanted.subject}", options=options)

    def _tell(self, event: str, **facts: Any) -> None:
        agent, options = self._controller.agent, self._controller.options
        hooks = self._settings().hooks
        if any(hook.event == event for hook in hooks):
            facts = masked(facts, agent.conversation.masker) if agent else facts
            workspace = well_formed(str(options.workspace))
            about = {"event": event, "session": options.id, "workspace": workspace}
            self.notifier.tell(hooks, agent.runtime if agent else None, about | facts)

    def _show(self, event: Event) -> None:
        agent = self._controller.agent
        self._front_end.emit(masked(event, agent.conversation.masker) if agent else event)

    def _settings(self) -> Settings:
        controller = self._controller
        if controller.agent:
            return controller.agent.settings
        with contextlib.suppress(AgentError):  # A project's settings may be why it is not open.
            return resolve_settings(controller.options, controller.home, attended=True).settings
        return own_settings(controller.home)
