"""A session: prompts in, events out."""

import asyncio
import contextlib
from datetime import UTC, datetime
from typing import Any

from msgspec import UNSET

from agent.config.settings import Settings
from agent.core.calls import CallRunner
from agent.core.coach import Coach
from agent.core.history import last_counted_request
from agent.core.limits import Budget, LimitReached
from agent.core.loop import Advice, run_loop
from agent.core.permissions import Gate
from agent.core.policy import TurnPolicy
from agent.core.prompt import describe_changes, gather_facts, harness_note
from agent.errors import AgentError
from agent.model.client import ModelClient
from agent.protocol import Emit, Result, Status, UsageCounted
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
        self._emit = emit
        names = [tool["function"]["name"] for tool in log.header.tools]
        tools = {name: TOOLS[name] for name in names if name in TOOLS}
        self._calls = CallRunner(tools, context, gate, emit, self._record)
        self._budget = Budget(settings.max_steps, settings.max_cost, bool(model.profile.price))
        self._resumed = any(isinstance(record, AssistantMessage) for record in log.records)
        if counted := last_counted_request(log.header, log.records):
            model.estimator.observe(*counted)
        self._answer = ""
        self._answer_was_cut = False
        self._turn: asyncio.Task[None] | None = None

    async def run_turn(self, prompt: str) -> Result:
        """Steps, usage and cost in the result count from when the session was opened."""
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
        assert self._settings.mode
        previous = last_turn(self._log)
        facts = gather_facts(self.sandbox, self._settings.mode, self._instructions)
        small = self._model.profile.is_small
        known = previous.facts if previous else {}
        # The note goes first: after a kill between the two, it is repeated rather than lost.
        if note := describe_changes(known, facts, self._instructions, small):
            self._record(Note(note))
        if self._resumed and not small:
            self._record(Note(harness_note(_NEW_SANDBOX)))
        self._resumed = False
        kept: dict[str, Any] = {name: getattr(self._settings, name) for name in _KEPT_SETTINGS}
        if self._settings.mode != "auto":  # Resuming must not widen what the agent may do.
            kept["mode"] = self._settings.mode
        self._record(TurnStarted(datetime.now(UTC).isoformat(timespec="seconds"), kept, facts))
        self._record(UserMessage(prompt))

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
