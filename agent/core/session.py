"""A session: prompts in, events out."""

import asyncio
import contextlib
import os
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from msgspec import UNSET

from agent.config.settings import Settings
from agent.core.calls import CallRunner
from agent.core.coach import Coach
from agent.core.history import last_counted_request, live_records
from agent.core.limits import Budget, LimitReached
from agent.core.loop import Advice, run_loop
from agent.core.permissions import Gate
from agent.core.policy import TurnPolicy
from agent.core.prompt import describe_changes, gather_facts, harness_note
from agent.core.recorder import TurnRecorder
from agent.errors import AgentError
from agent.model.client import ModelClient
from agent.protocol import Emit, Notice, Result, Status, UsageCounted
from agent.store.log import SessionLog
from agent.store.records import (
    AssistantMessage,
    Charge,
    Note,
    Record,
    TurnEnded,
    TurnStarted,
    UserMessage,
)
from agent.text import well_formed
from agent.tools.base import Context
from agent.tools.catalogue import TOOLS

_KEPT_SETTINGS = ("model", "base_url", "transport", "effort", "context_window")
_NEW_SANDBOX = "The session was resumed. Background jobs and scratch files are gone."
_UNFINISHED = (
    "The agent left a git {operation} unfinished, so your branches are unchanged, but files "
    "may hold conflicts. `kimi-agent run --continue` can finish it, and `undo` restores the files."
)


def last_turn(log: SessionLog) -> TurnStarted | None:
    return next((r for r in reversed(log.records) if isinstance(r, TurnStarted)), None)


class Session:
    """Made by `open_session`. Runs one turn at a time."""

    def __init__(
        self,
        settings: Settings,
        log: SessionLog,
        model: ModelClient,
        context: Context,
        gate: Gate,
        instructions: str,
        recorders: Callable[[str, str, str, Emit], TurnRecorder] | None,
        emit: Emit,
    ) -> None:
        self.id = log.header.id
        self.sandbox = context.sandbox
        self.error: AgentError | None = None
        """What ended the last turn, if its status was `error`."""
        self._settings = settings
        self._log = log
        self._model = model
        self._context = context
        self._instructions = instructions
        self._recorders = recorders
        self._recorder: TurnRecorder | None = None
        self._emit = emit
        names = [tool["function"]["name"] for tool in log.header.tools]
        tools = {name: TOOLS[name] for name in names if name in TOOLS}
        self._calls = CallRunner(tools, context, gate, emit, self._record, self._before_change)
        self._budget = Budget(settings.max_steps, settings.max_cost, bool(model.profile.price))
        self._resumed = any(
            isinstance(record, AssistantMessage) for record in live_records(log.records)
        )
        if counted := last_counted_request(log.header, log.records):
            model.estimator.observe(*counted)
        self._answer = ""
        self._answer_was_cut = False
        self._turn: asyncio.Task[None] | None = None

    async def run_turn(self, prompt: str, last: bool = False) -> Result:
        """Steps, usage and cost in the result count from when the session was opened.

        With `last`, background jobs end with the turn.
        """
        self.error, self._answer, self._answer_was_cut = None, "", False
        self._begin_turn(well_formed(prompt))
        self._turn = asyncio.create_task(self._work(prompt))
        status: Status = "done"
        problem = None
        try:
            async with asyncio.timeout(self._settings.timeout):
                await self._turn
        except TimeoutError:
            status = "limit"
            problem = f"Reached the time limit of {self._settings.timeout:g} s (--timeout)."
        except LimitReached as limit:
            status, problem = "limit", str(limit)
        except AgentError as error:
            status, problem, self.error = "error", well_formed(str(error)), error
        except asyncio.CancelledError:
            status, problem = "interrupted", "Interrupted."
        ending = asyncio.create_task(self._end_turn(last))
        while not ending.done():  # An interruption now would only lose the checkpoint.
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([ending])
        try:
            ending.result()
        except AgentError as error:
            if self.error is None:
                status, problem, self.error = "error", well_formed(str(error)), error
        with contextlib.suppress(AgentError):  # The disk may be what failed.
            self._log.append(TurnEnded(status, problem))
        self._log.sync()
        budget = self._budget
        return Result(
            status,
            self.id,
            self._answer,
            budget.steps,
            budget.usage,
            budget.cost_usd,
            problem,
            budget.estimated or UNSET,
        )

    def interrupt(self) -> None:
        """End the running turn. Cancelling `run_turn` does the same."""
        if self._turn:
            self._turn.cancel()

    def _begin_turn(self, prompt: str) -> None:
        live = live_records(self._log.records)
        known = next((r.facts for r in reversed(live) if isinstance(r, Note) and r.facts), {})
        facts = gather_facts(self.sandbox, self._settings, self._instructions)
        small = self._model.profile.is_small
        kept: dict[str, Any] = {name: getattr(self._settings, name) for name in _KEPT_SETTINGS}
        if self._settings.mode != "auto":  # Resuming must not widen what the agent may do.
            kept["mode"] = self._settings.mode
        turn = os.urandom(6).hex()
        self._record(TurnStarted(turn, datetime.now(UTC).isoformat(timespec="seconds"), kept))
        if facts != known:
            self._record(
                Note(describe_changes(known, facts, self._instructions, small) or "", facts)
            )
        if self._resumed and not small:
            self._record(Note(harness_note(_NEW_SANDBOX)))
        self._resumed = False
        self._record(UserMessage(prompt))
        self._recorder = self._recorders and self._recorders(self.id, turn, prompt, self._emit)

    async def _end_turn(self, last: bool) -> None:
        if last:  # First, so that no background job changes a file after the checkpoint.
            await self.sandbox.close()
        if self._context.git and (operation := self._context.git.unfinished):
            self._emit(Notice(_UNFINISHED.format(operation=operation)))
        if self._recorder:
            await self._recorder.finish()

    async def _before_change(self) -> None:
        if self._recorder:
            await self._recorder.before_change()

    async def _work(self, prompt: str) -> None:
        profile = self._model.profile
        coach = Coach(self._context) if profile.is_small and not profile.is_kimi else None
        policy = TurnPolicy(self._budget, coach)
        try:
            # The sandbox starts while the first request is in flight; its failure ends both.
            async with asyncio.TaskGroup() as group:
                group.create_task(self.sandbox.ready())
                opening = await coach.open(prompt) if coach else Advice()
                await run_loop(
                    self._log, self._record, self._emit, self._model, self._calls, policy, opening
                )
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    def _record(self, record: Record) -> None:
        if isinstance(record, Charge):
            self._budget.charge(record)
            self._emit(UsageCounted(record.usage, record.cost_usd, record.estimated))
        elif isinstance(record, AssistantMessage):
            self._budget.steps += 1
            self._answer = (self._answer if self._answer_was_cut else "") + record.text
            self._answer_was_cut = record.finish == "length" and not record.calls
        self._log.append(record)
