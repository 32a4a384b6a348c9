"""The agent: a model, a conversation and a runtime, which together run one turn at a time."""

import asyncio
import logging
import os
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from msgspec import UNSET, Struct, structs

from agent.config.layers import MODEL_SETTINGS, NAMED
from agent.config.settings import BUDGETS, Settings
from agent.context.compaction import Compactor
from agent.context.conversation import Conversation
from agent.context.environment_notes import EnvironmentNotes
from agent.context.masking import mask_error
from agent.context.request import INTERRUPTED
from agent.context.small_models.policy import policy_for
from agent.context.summary import steps_in
from agent.core.calls import CallRunner, showing_output
from agent.core.cancellation import uninterrupted
from agent.core.evidence.witness import Witness
from agent.core.finishing import FinishingCheck
from agent.core.handover.watch import LimitWatch
from agent.core.hooks import Hooks
from agent.core.jobs.tracker import JobTracker
from agent.core.limits import Budget, Limit, TimeLimit
from agent.core.policy import TurnPolicy
from agent.core.runtime.provisioner import Provisioner
from agent.core.runtime.runtime import Runtime
from agent.core.tool_services import ToolServices
from agent.core.turn import Ending, Turn
from agent.core.usage import UsageTracker
from agent.errors import AgentError, UsageError
from agent.model.budget import BudgetSpent
from agent.model.client import ModelClient
from agent.model.forecast import Forecast
from agent.model.tokens import InputEstimator
from agent.protocol import events
from agent.protocol.events import USER_COMMAND, Emit, Result
from agent.protocol.quota import Quota
from agent.sandbox.sandbox import Refused
from agent.storage.log import SessionLog
from agent.storage.records import (
    AssistantMessage,
    Charge,
    Note,
    Reconfigured,
    TurnEnded,
    TurnStarted,
    UserCommand,
    UserMessage,
)
from agent.text.escaping import well_formed
from agent.text.harness_tags import harness_note
from agent.tools.base import ToolContext, ToolError, ToolOutput
from agent.tools.session.task import TaskArguments
from agent.tools.shell.shell import ShellArguments, shell
from agent.tools.toolsets import ACCESS, OFFICE, SETUP, SKILLS, WEB_SEARCH
from agent.workspace.keys.masker import Masker

logger = logging.getLogger(__name__)

_NEW_SANDBOX = "The session was resumed. Background jobs and scratch files are gone."
_UNKNOWN_PRICE = (
    "The price of {model} is unknown, so --max-cost cannot be enforced unless the endpoint "
    "reports costs. Set `price_input` and `price_output`, or limit the run with --max-steps."
)


class AgentParts(Struct, frozen=True, kw_only=True):
    """What an agent is made of. Whoever made the parts closes them."""

    settings: Settings
    log: SessionLog
    masker: Masker
    model: ModelClient
    runtime: Runtime
    provisioner: Provisioner | None = None
    """Without one, the model cannot ask for a new set-up."""
    overview: "asyncio.Future[dict[str, str]] | None" = None
    """What a new session is told of the project."""


class TurnOutcome(Struct, frozen=True):
    result: Result
    error: AgentError | None = None
    """What ended the turn, if its status is `error`."""
    limit: Limit | None = None
    """What ended the turn, if its status is `limit`."""


class Agent:
    def __init__(self, parts: AgentParts, emit: Emit) -> None:
        self.id = parts.log.header.id
        self.settings = parts.settings
        self.log = parts.log
        self.model = parts.model
        self.conversation = conversation = Conversation(parts.log, parts.masker)
        self.steering: list[UserMessage] = []
        """Messages that will join the running turn at its next step."""
        self.pending_note = ""
        """What the harness tells the model before the next prompt."""
        self.news = ""
        """The same, about what happened since the last turn."""
        self.options_given: dict[str, Any] = {}
        self.provisioner = parts.provisioner
        self._emit = emit
        self._overview = parts.overview
        runtime = parts.runtime
        self.jobs = JobTracker(conversation, runtime.sandbox.jobs, emit)
        self._notes = EnvironmentNotes(conversation, runtime.project, runtime.home)
        self._usage = UsageTracker(conversation, self.new_budget(), runtime.gate.can_ask, emit)
        self._watch = self._new_watch(None)
        self._hooks = Hooks(self.settings.hooks, self.id)
        self._calls = CallRunner(
            conversation=conversation,
            runtime=runtime,
            context=self._tool_context(runtime),
            hooks=self._hooks,
            emit=emit,
            witness=Witness(conversation.record),
        )
        runtime.servers.on_new_prompts = self._offer_commands
        self._is_resumed = any(type(r) is AssistantMessage for r in conversation.live_records())
        self.fit_to_model()
        self._notes.read_files(runtime.sandbox.spec.secrets, self._policy)
        self._warn_of_problems()

    @property
    def runtime(self) -> Runtime:
        return self._calls.runtime

    @property
    def context(self) -> ToolContext:
        return self._calls.context

    @property
    def kept_settings(self) -> dict[str, Any]:
        """The settings that hold when the session is resumed. They never widen what it may do."""
        kept = {name: getattr(self.settings, name) for name in MODEL_SETTINGS}
        kept |= {name: value for name in BUDGETS if (value := getattr(self.settings, name))}
        if self.settings.mode != "auto":
            kept["mode"] = self.settings.mode
        if self.settings.named:
            kept[NAMED] = True
        return kept

    def new_budget(self) -> Budget:
        settings = self.settings
        return Budget(settings.max_steps, settings.max_cost, bool(self.model.profile.price))

    def budget_refusal(self) -> BudgetSpent | None:
        """Says why no turn can begin, if the session's or the day's budget allows none."""
        return self._new_watch(None).refusal()

    async def look_around(self) -> None:
        if self._policy.gets_environment_notes:
            await self._notes.look_around(self.runtime.sandbox, self._overview)

    async def run_turn(
        self, message: UserMessage, *, is_last: bool = False, budget: Budget | None = None
    ) -> TurnOutcome:
        """Runs one turn. Cancelling this interrupts the turn, and the outcome says so."""
        self._usage.begin_turn(budget or self.new_budget())
        if refusal := self.budget_refusal():
            stored = self.id if self.conversation.records else None
            result = Result("limit", stored, cost_usd=0.0, error=str(refusal))
            return TurnOutcome(result, limit=Limit.BUDGET)
        masker, commands = self.conversation.masker, self._notes.library.commands
        masker.survey()
        self._notes.read_files(self.runtime.sandbox.spec.secrets, self._policy)
        if commands != self._notes.library.commands:
            self._offer_commands()
        prompt = self._notes.library.expanded(message.text)
        if message.text.startswith("/mcp__"):
            from agent.mcp.prompts import fetch_prompt

            try:
                fetched = await fetch_prompt(message.text, self.runtime.servers, self.context)
            except ToolError as error:
                problem = masker(well_formed(str(error)))
                return TurnOutcome(Result("error", self.id, error=problem, error_kind="other"))
            prompt = fetched.text
            message = structs.replace(message, images=(*message.images, *fetched.images))
        masker.look(prompt)
        self._begin_turn(structs.replace(message, text=masker(well_formed(prompt))))
        timeout = TimeLimit.of_timeout(self.settings.timeout)
        self._watch = self._new_watch(timeout)
        ending = await self._new_turn(is_last).run(prompt, timeout)
        if self.model.subscription:
            quotas = () if ending.status == "interrupted" else await self._quotas()
            self._usage.budget.quotas = quotas
        return self._end_turn(ending)

    async def run_command(self, command: str) -> ToolOutput:
        """Runs a command of the user's where the agent's run. The model sees it afterwards."""
        masker = self.conversation.masker
        self._emit(events.ToolStarted(0, "", USER_COMMAND, "", command))
        output = ToolOutput(INTERRUPTED, is_error=True)
        try:
            masker.look(command)
            await self.runtime.sandbox.guard_new_paths()
            context = showing_output(replace(self.context, main=None), 0, self._emit)
            output = await shell(ShellArguments(command, timeout=86400), context)
        except (ToolError, Refused) as error:
            output = ToolOutput(str(error), is_error=True)
        finally:
            masker.look(f"{command} {output.text}")
            text = well_formed(output.text)
            self._emit(events.ToolFinished(0, "", USER_COMMAND, text, output.is_error))
            self.conversation.record(UserCommand(command, text, output.is_error))
        return replace(output, text=masker(text))

    async def compact(self, focus: str = "") -> None:
        """Compacts the conversation between turns. `focus` says what the summary must keep."""
        if not steps_in(self.conversation.records):
            raise UsageError("There is nothing new to compact.")
        focus = f"The user adds: {well_formed(focus)}" if focus.strip() else ""
        await self._compactor().compact(self.conversation.masker(focus))

    async def reconfigure(self, settings: Settings, model: ModelClient) -> None:
        """Takes another model, effort or mode. Only plan mode restarts the sandbox."""
        assert settings.mode
        await self.runtime.sandbox.set_read_only(settings.mode == "plan")
        is_another = settings.model != self.settings.model
        self.settings, self.model, self.runtime.gate.mode = settings, model, settings.mode
        self.fit_to_model()
        if self.conversation.records:
            self.conversation.record(Reconfigured(self.kept_settings))
        self.announce()
        for notice in model.notices if is_another else ():
            self._emit(events.Notice(well_formed(notice)))

    async def swap_runtime(self, runtime: Runtime) -> None:
        """Goes on in another runtime on the same folder, even in the middle of a turn."""
        old = self.runtime
        runtime.safeguards.take_over(old.safeguards)
        runtime.three_d.live_blender = old.three_d.live_blender
        runtime.servers.on_new_prompts = self._offer_commands
        self._calls.runtime, self._calls.context = runtime, self._tool_context(runtime)
        self.fit_to_model()
        self.jobs.follow(runtime.sandbox.jobs)
        await old.close()
        await self.look_around()

    def keep_doors(self, setting: str, items: tuple[str, ...]) -> None:
        """Notes the doors of one kind that are open now."""
        assert self.provisioner
        self.settings = structs.replace(self.settings, **{setting: items})
        self.provisioner.keep_doors(setting, items)

    def fit_to_model(self) -> None:
        """Works out afresh all that depends on the model and on the conversation's size."""
        self._policy = policy_for(self.model.profile)
        self._fit_tools()
        self.model.estimator = InputEstimator()
        if counted := self.conversation.last_counted_request():
            self.model.estimator.observe(*counted)
        own = (r for r in self.conversation.records if type(r) is Charge and not r.aside)
        self.model.forecast = Forecast(self.model.profile.is_kimi).after(own)
        self._usage.use(self.model, self.settings.cache_ttl)

    def _fit_tools(self) -> None:
        self._calls.context = replace(
            self.context,
            output_limit=min(30_000, (self.model.window or 2**20) // 3),
            sees_images=self.model.sees_images,
            sees_video=self.model.sees_video,
            numbers_lines=self._policy.numbers_lines,
            web_search=self.model.web_search,
        )

    def announce(self) -> None:
        settings, sandbox = self.settings, self.runtime.sandbox
        assert settings.mode
        started = events.SessionStarted(
            session=self.id,
            resumed=bool(self.conversation.records),
            workspace=well_formed(str(self.runtime.project)),
            model=settings.model,
            effort=settings.effort,
            sandbox=sandbox.backend.name,
            mode=settings.mode,
            context_window=self.model.window,
            named_models=tuple(settings.models) or UNSET,
        )
        self._emit(started)
        if self._notes.library.commands:
            self._offer_commands()

    async def note_ended_tests(self) -> None:
        """Records the results of the test runs that have ended as background jobs."""
        await self._calls.witness.look_at_jobs(self.runtime.sandbox)

    async def run_subagent(self, task: TaskArguments, context: ToolContext) -> ToolOutput:
        from agent.core.subagents import Subagent

        subagent = Subagent(
            task, context, self._compactor(), self._calls, self._usage, watch=self._watch
        )
        return await subagent.run()

    def _tool_context(self, runtime: Runtime) -> ToolContext:
        self.conversation.masker.include(folder.path for folder in runtime.sandbox.spec.added)
        return ToolContext(
            runtime.sandbox,
            runtime.git,
            masker=self.conversation.masker,
            watched=runtime.gate.can_ask,
            lineage=self.conversation.lineage,
            three_d=runtime.three_d,
            browser=runtime.browser,
            skills=lambda: self._notes.library.skills,
            main=ToolServices(self, self._emit),
        )

    def _warn_of_problems(self) -> None:
        problems = [*self.model.notices, *self._notes.problems, *self._hooks.problems(self.runtime)]
        for model in filter(None, (self.model.for_subagents, self.model)):
            if self.settings.max_cost and not model.profile.price:
                problems.insert(0, _UNKNOWN_PRICE.format(model=model.endpoint.served_name))
        for problem in problems:
            self._emit(events.Notice(well_formed(problem)))

    def _offer_commands(self) -> None:
        commands = self._notes.library.commands
        offered = {name: c.description for name, c in commands.items()}
        self._emit(events.CommandsOffered(offered | self.runtime.servers.commands()))

    def _compactor(self) -> Compactor:
        return Compactor(
            conversation=self.conversation,
            model=self.model,
            policy=self._policy,
            notes=self._notes,
            record=self._usage.record,
            emit=self._emit,
            on_compacted=self._fit_tools,
            changed_files=lambda: self.runtime.safeguards.changed_in_session(),
        )

    def _begin_turn(self, prompt: UserMessage) -> None:
        record, runtime, turn = self.conversation.record, self.runtime, os.urandom(6).hex()
        logger.info("Session %s begins turn %s", self.id, turn)
        now = datetime.now(UTC).isoformat(timespec="seconds")
        record(TurnStarted(turn, now, self.kept_settings, self.options_given))
        if OFFICE.name in self.settings.tools or self._calls.tools.has_needed(OFFICE, prompt.text):
            from agent.tools.office.skill import OFFICE_SKILL

            self._notes.library.skills.setdefault(OFFICE.name, OFFICE_SKILL)
        self._notes.record_changes(
            runtime.sandbox, self.settings, runtime.setup_facts, self._policy
        )
        if self._is_resumed and self._policy.gets_environment_notes:
            record(Note(harness_note(_NEW_SANDBOX)))
        self._is_resumed = False
        if self.news:
            record(Note(harness_note(self.news)))
            self.news = ""
        if self._policy.loads_toolsets:
            self._calls.tools.load_needed(prompt.text, self._chosen_toolsets())
        self.jobs.tell_model()
        if self.pending_note:
            record(Note(harness_note(well_formed(self.pending_note))))
            self.pending_note = ""
        record(prompt)
        self._emit(events.TurnBegan(turn, self.settings.mode == "plan" or UNSET))
        self._emit(events.Prompted(prompt.text, prompt.images))
        runtime.safeguards.begin_turn(self.id, turn, prompt.text)

    def _chosen_toolsets(self) -> list[str]:
        chosen: list[str] = list(self.settings.tools)
        if self._notes.library.skills:
            chosen.append(SKILLS.name)
        if self.provisioner and self.provisioner.takes_proposals:
            chosen.append(SETUP.name)
        if self.runtime.gate.asks_a_person and self.runtime.sandbox.backend.isolated:
            chosen.append(ACCESS.name)
        if self.model.web_search and not self.runtime.gate.refuse_by_rule(WEB_SEARCH.name, ""):
            chosen.append(WEB_SEARCH.name)
        return chosen

    def _finishing_check(self) -> FinishingCheck | None:
        settings = self.settings
        is_checked_anyway = any(hook.event == "turn_end" for hook in settings.hooks)
        applies = self.runtime.gate.may_run_commands and self._policy.gets_environment_notes
        wanted = settings.finishing_check and applies and not is_checked_anyway
        return FinishingCheck() if wanted else None

    def _new_watch(self, timeout: TimeLimit | None) -> LimitWatch:
        budget = self._usage.budget
        time_limits = filter(None, (timeout, budget.time_limit))
        return LimitWatch(
            budget=budget,
            model=self.model,
            conversation=self.conversation,
            time_limit=min(time_limits, key=lambda limit: limit.left, default=None),
        )

    def _new_turn(self, is_last: bool) -> Turn:
        coach = None
        if self._policy.is_coached:
            from agent.context.small_models.coach import Coach

            coach = Coach(self.context)
        return Turn(
            conversation=self.conversation,
            compactor=self._compactor(),
            calls=self._calls,
            usage=self._usage,
            hooks=self._hooks,
            policy=TurnPolicy(
                self._watch,
                coach,
                self.steering,
                self._record_steering,
                self._finishing_check(),
                tell_of_jobs=self.jobs.tell_model,
            ),
            coach=coach,
            emit=self._emit,
            is_last=is_last,
        )

    async def _quotas(self) -> tuple[Quota, ...]:
        assert self.model.subscription
        return await uninterrupted(self.model.subscription.quotas())

    def _end_turn(self, ending: Ending) -> TurnOutcome:
        masker, budget = self.conversation.masker, self._usage.budget
        problem = ending.problem and masker(ending.problem)
        if ending.error:
            mask_error(ending.error, masker)
        logger.info("Session %s ends its turn: %s %s", self.id, ending.status, problem or "")
        try:
            now = datetime.now(UTC).isoformat(timespec="seconds")
            self.conversation.record(TurnEnded(ending.status, problem, now, ending.handed_over))
        except AgentError as error:  # The disk may be what failed.
            logger.warning("The turn's end was not stored: %s", error)
        self.log.sync()
        result = Result(
            status=ending.status,
            session=self.id,
            text=self._usage.answer,
            steps=budget.steps,
            usage=budget.usage,
            cost_usd=budget.cost_usd,
            error=problem,
            usage_estimated=budget.estimated or UNSET,
            quotas=budget.quotas,
            error_kind=ending.error.error_kind if ending.error else UNSET,
            handed_over=ending.handed_over or UNSET,
        )
        return TurnOutcome(result, ending.error, ending.limit)

    def _record_steering(self, message: UserMessage) -> None:
        message = UserMessage(self._notes.library.expanded(message.text), message.images)
        self.conversation.record(message)
        self._emit(events.Prompted(message.text, message.images, steered=True))
