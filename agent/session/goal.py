"""A goal: turns in the user's folder, until a command passes on a clean copy of it."""

import asyncio
import contextlib
import dataclasses
import time
from collections.abc import Iterator

from msgspec.structs import replace

from agent.context.masking import masking
from agent.context.small_models.policy import policy_for
from agent.core.agent import Agent
from agent.core.cancellation import is_cancelled, uninterrupted
from agent.core.limits import Budget, TimeLimit
from agent.core.runtime.preparation import prepare_factory
from agent.errors import AgentError, UsageError
from agent.protocol.events import Emit, GoalState, GoalUpdated, Notice
from agent.protocol.methods import Goal
from agent.session.controller import SessionController
from agent.session.options import resolve_settings
from agent.session.replay import note_of
from agent.storage.records import Charge, UserMessage
from agent.text.escaping import well_formed
from agent.text.harness_tags import harness_note
from agent.text.wording import count, name_paths
from agent.verify.in_place import InPlaceVerifier
from agent.verify.preparation import prepare_judging
from agent.verify.prompts import GoalPrompts, TersePrompts
from agent.verify.reruns import RerunPolicy
from agent.verify.verifier import Verdict, Verifier
from agent.verify.workspace_copies import WorkspaceCopies
from agent.workspace.copies import stamps_of
from agent.workspace.patch import Edits

MAX_COST_USD, MINUTES, ROUNDS = 5, 30, 10
MOST_IDLE_ROUNDS = 3
_ENDED = harness_note("The goal has ended, so its rules no longer hold.")
_PLANNING = "Plan mode changes nothing, so it cannot meet a goal. Use /mode auto."
_UNPRICED = "This model's price is unknown, so the goal may be limited only by time and rounds."


async def pursue_goal(controller: SessionController, goal: Goal, emit: Emit) -> GoalUpdated:
    """Returns the goal's last event. An interruption ends the goal, and that event says so."""

    async def work(agent: Agent) -> GoalUpdated:
        if agent.settings.mode == "plan":
            raise UsageError(_PLANNING)
        pursuit = _Pursuit(controller, agent, goal, emit)
        controller.attendant.is_in_goal = True
        try:
            return await pursuit.run()
        finally:
            controller.attendant.end_goal(pursuit.status)

    return await controller.between_turns("set a goal", work)


class _Pursuit:
    def __init__(self, controller: SessionController, agent: Agent, goal: Goal, emit: Emit) -> None:
        self._controller = controller
        self._goal = goal
        self._masker = agent.conversation.masker
        self._emit = masking(emit, self._masker)
        self._began = time.monotonic()
        max_cost = goal.max_cost or min(MAX_COST_USD, agent.settings.max_cost or MAX_COST_USD)
        is_priced = bool(agent.model.profile.price)
        self._budget = Budget(agent.settings.max_steps, max_cost, is_priced)
        self._budget.out_of_money = f"Reached the goal's ${max_cost:g} (--max-cost)."
        self._budget.on_charge = self._report_charge
        self._status = GoalUpdated(
            command=self._masker(well_formed(goal.command)),
            state="started",
            max_rounds=goal.rounds or ROUNDS,
            max_cost=max_cost,
            max_seconds=60 * (goal.minutes or MINUTES),
        )
        self._budget.time_limit = TimeLimit(self._status.max_seconds, self._out_of_time())
        is_terse = policy_for(agent.model.profile).terse_prompts
        kind = TersePrompts if is_terse else GoalPrompts
        self._prompts = kind(self._status.command, None, goal.allow_test_changes)

    @property
    def status(self) -> GoalUpdated:
        return self._status

    async def run(self) -> GoalUpdated:
        self._report("started")
        if self._budget.cost_usd is None:
            self._emit(Notice(_UNPRICED))
        try:
            async with contextlib.AsyncExitStack() as cleanup:
                cleanup.enter_context(self._as_one_turn())
                judge = await self._prepare(cleanup)
                try:
                    state, reason = await self._pursue(judge)
                except asyncio.CancelledError:
                    state, reason = "stopped", await uninterrupted(_warning(judge))
        except AgentError as error:
            state, reason = "not_met", well_formed(str(error))
        except asyncio.CancelledError:
            state, reason = "stopped", ""
        except Exception as error:
            self._report("not_met", well_formed(f"Internal error: {error!r}"))
            raise
        self._report(state, reason)
        self._store(_ENDED)
        return self._status

    @contextlib.contextmanager
    def _as_one_turn(self) -> Iterator[None]:
        """Lets steering and changes of mode join the next round, also if a check is running."""
        controller = self._controller
        before, controller.budget, controller.turn_running = controller.budget, self._budget, True
        try:
            yield
        finally:
            controller.budget, controller.turn_running = before, False
            controller.queue.take_steering(controller.steering)

    async def _prepare(self, cleanup: contextlib.AsyncExitStack) -> InPlaceVerifier:
        goal, options, home = self._goal, self._controller.options, self._controller.home
        loaded = resolve_settings(options, home, attended=True)
        if loaded.settings.add_dir:
            self._emit(Notice("The goal is checked without the added folders."))
            loaded = dataclasses.replace(loaded, settings=replace(loaded.settings, add_dir=()))
        factory = await prepare_factory(
            loaded, options.workspace, home, self._emit, cleanup, test=goal.command
        )
        copies = WorkspaceCopies(
            factory, goal.command, goal.test_timeout, self._masker, self._emit, "the command"
        )
        stamps = await asyncio.to_thread(stamps_of, options.workspace)
        await copies.prepare(())
        self._report("checking")
        policy = RerunPolicy()
        baseline, protection = await prepare_judging(
            copies,
            policy,
            protect=goal.protect,
            unprotect=goal.unprotect,
            allow_test_changes=goal.allow_test_changes,
        )
        self._prompts = dataclasses.replace(self._prompts, has_findings=protection.has_findings)
        verifier = Verifier(copies, protection, baseline, policy)
        return InPlaceVerifier(
            copies=copies, protection=protection, verifier=verifier, stamps=stamps
        )

    async def _pursue(self, judge: InPlaceVerifier) -> tuple[GoalState, str]:
        baseline = judge.verifier.baseline
        if baseline.run.passed:
            return "passes_already", ""
        if baseline.is_flaky:
            return "not_met", "The command fails only sometimes, so a pass would prove nothing."
        if baseline.flaky:
            self._emit(Notice(well_formed(f"Flaky, so not counted: {name_paths(baseline.flaky)}.")))
        details, verdict, idle = self._prompts.fix(baseline.run), Verdict([]), 0
        judged: Edits = {}
        while not (limit := self._reached_limit(idle)):
            problem = await self._take_turn(details)
            self._report("checking")
            edits, ignored = await judge.edits()
            idle = idle + 1 if edits == judged else 0
            if not (idle and verdict.problems):
                judged, verdict = edits, await judge.verify(edits, ignored)
            self._status = replace(self._status, problems=[*map(well_formed, verdict.problems)])
            if not verdict.problems:
                return "met", well_formed(" ".join(_remarks(verdict)))
            self._report("refused")
            self._store("")
            if problem:
                return "not_met", problem
            details = self._prompts.again(verdict.problems, verdict.run)
            if isinstance(self._prompts, GoalPrompts) and verdict.tampering:
                tampered = {path: edits[path] for path in verdict.tampering}
                details += await asyncio.to_thread(self._prompts.put_back, tampered)
        return "not_met", limit

    async def _take_turn(self, details: str) -> str | None:
        """Runs one round's turn. Returns why no other may follow, if there is a reason."""
        status = self._status = replace(self._status, round=self._status.round + 1)
        self._report("working")
        ask = "Make this command pass" if status.round == 1 else "Go on until this command passes"
        # What the tests printed is not the user's own words, so it travels as an attachment.
        message = UserMessage(f"{ask}: {status.command}", attached=well_formed(details))
        deadline = asyncio.timeout(status.max_seconds - self._seconds())
        with contextlib.suppress(TimeoutError):
            async with deadline:
                result = (await self._controller.run_turn(message)).result
        self._controller.turn_running = True
        if deadline.expired():
            return self._out_of_time()
        if result.status == "interrupted" or is_cancelled():  # A turn's end drops an interruption.
            raise asyncio.CancelledError
        return result.error

    def _reached_limit(self, idle_rounds: int) -> str | None:
        if self._controller.opener.pending_settings.get("mode") == "plan":
            return _PLANNING
        if reached := self._budget.exhausted:
            return str(reached)
        if self._seconds() >= self._status.max_seconds:
            return self._out_of_time()
        if idle_rounds >= MOST_IDLE_ROUNDS:
            return f"The model changed nothing in {idle_rounds} rounds in a row."
        if self._status.round >= self._status.max_rounds:
            return f"Reached the goal's {count(self._status.max_rounds, 'round')} (--rounds)."
        return None

    def _out_of_time(self) -> str:
        return f"Reached the goal's {self._status.max_seconds / 60:g} min (--minutes)."

    def _seconds(self) -> float:
        return time.monotonic() - self._began

    def _report_charge(self, _: Charge) -> None:
        if not self._status.has_ended:  # A compaction is charged to the last turn's budget.
            self._report("working")

    def _report(self, state: GoalState, reason: str = "") -> None:
        seconds, cost = round(self._seconds(), 1), self._budget.cost_usd
        self._status = replace(
            self._status, state=state, reason=reason, seconds=seconds, cost_usd=cost
        )
        self._emit(self._status)

    def _store(self, text: str) -> None:
        """Keeps the latest event for whoever returns to the session."""
        if self._status.round and (agent := self._controller.agent):
            agent.conversation.record(note_of(self._status, text))


async def _warning(judge: InPlaceVerifier) -> str:
    """Names what the next check would have refused, since a new goal would start from it."""
    tampering = await judge.tampering((await judge.edits())[0])
    return well_formed(f"Not as they were: {name_paths(tampering)}.") if tampering else ""


def _remarks(verdict: Verdict) -> list[str]:
    remarks = list(verdict.notes)
    if verdict.suspicions:
        listed = name_paths([*map(str, verdict.suspicions)], 5)
        remarks.insert(0, f"Read the changes, since they may only please the tests: {listed}")
    if verdict.test_changes:
        remarks.append(f"These tests were changed: {name_paths(verdict.test_changes)}.")
    return remarks
