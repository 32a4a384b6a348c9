"""From a job to a verified patch: the baseline, then the attempts."""

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import msgspec

from agent.context.facts import setup_facts
from agent.context.header import HeaderBuilder
from agent.context.masking import add_settings, masked, masker_for
from agent.context.overview import begin_overview
from agent.context.small_models.policy import policy_for
from agent.core.agent import AgentParts
from agent.core.limits import Budget, TimeLimit
from agent.core.runtime.preparation import prepare_factory
from agent.errors import AgentError, UsageError
from agent.fix.attempt import Attempt, AttemptRunner
from agent.fix.ci_log.commands import own_command, suggestion
from agent.fix.cross_check import CrossCheck, CrossChecker
from agent.fix.job import OUTPUT_FILES, FixJob
from agent.fix.recheck import Rechecker
from agent.fix.wider_suite import wider_suite_note
from agent.model.client import ModelClient
from agent.model.connect import connect_model
from agent.protocol.events import Emit, Event, MessageFinished, Notice, Progress, Result, Tested
from agent.sandbox.setup.plan import detected_plan
from agent.session.attachments import attached_files
from agent.session.controller import FrontEnd, SessionController
from agent.session.options import resolve_settings
from agent.storage.log import Contents, SessionLog, read_log
from agent.storage.paths import Home
from agent.storage.records import Header
from agent.storage.sessions import SessionStore, new_id
from agent.text.escaping import well_formed
from agent.text.wording import name_paths
from agent.verify.baseline import Baseline, found_no_tests
from agent.verify.guard import GuardSuite, prepare_guard
from agent.verify.preparation import prepare_judging
from agent.verify.prompts import Prompts, TersePrompts, scope_of
from agent.verify.protection import Protection
from agent.verify.reruns import RerunPolicy
from agent.verify.verifier import Verifier
from agent.verify.workspace_copies import WorkspaceCopies, WorkspaceCopy
from agent.workspace.copies import Stamps, stamps_of
from agent.workspace.git.command import GitFailed
from agent.workspace.keys.project import WHOLE_TREE
from agent.workspace.patch import patch_size

_DEFAULT_JOBS = 4


@dataclasses.dataclass(frozen=True)
class _Shared:
    """What all the attempts of a fix have in common."""

    copies: WorkspaceCopies
    protection: Protection
    model: ModelClient
    header: Header


class Fixer:
    """Runs a fix. Its fields say how far it got, however it ended."""

    def __init__(
        self, job: FixJob, home: Home, report: Callable[[Event, int | None], None]
    ) -> None:
        self.job = job
        self.model_name: str | None = None
        self.baseline: Baseline | None = None
        self.guard: GuardSuite | None = None
        self.wider_suite_note: str | None = None
        self.attempts: list[Attempt] = []
        self.cross_check = CrossCheck() if job.cross_check else None
        self.budget: Budget | None = None
        self._time_limit: TimeLimit | None = None
        self.limit: str | None = None
        self.redact = masker_for(job.options.workspace, home)
        self._home = home
        self._report = report
        self._policy = RerunPolicy(job.reruns)
        self._copies: WorkspaceCopies | None = None
        self._stamps: Stamps = {}
        self._verified: list[Attempt] = []
        self._first_reply = asyncio.Event()
        self._history: Contents | None = None

    @property
    def winner(self) -> Attempt | None:
        def size(attempt: Attempt) -> int:
            assert attempt.verdict
            return patch_size(attempt.verdict.edits)

        return min(self._verified, key=size if self.job.smallest else lambda _: 0, default=None)

    @property
    def must_reproduce(self) -> bool:
        """Whether the issue needs a test of its own. Only --target can say that it has one."""
        job, baseline = self.job, self.baseline
        assert baseline
        is_green = baseline.has_nothing_to_mend or baseline.is_flaky or found_no_tests(baseline.run)
        return job.issue is not None and (is_green or not job.targets)

    def rechecker(self) -> Rechecker:
        """Returns what can test the winner's patch again, for as long as the copies last."""
        assert self._copies and self.winner and self.winner.verifier
        return Rechecker(
            copies=self._copies,
            verifier=self.winner.verifier,
            stamps=self._stamps,
            outputs=self._outputs(),
        )

    async def run(self, cleanup: contextlib.AsyncExitStack) -> None:
        """Runs the job. The caller owns `cleanup`, and writes the result before the copies go."""
        job, home, options = self.job, self._home, self.job.options
        stored = SessionStore(home.sessions, options.workspace).choose(
            options.resume, options.continue_latest
        )
        self._history = read_log(stored) if stored else None
        records = self._history.records if self._history else []
        loaded = resolve_settings(options, home, records, attended=False, emit=self._emit)
        settings, self.model_name = loaded.settings, loaded.settings.model
        add_settings(self.redact, home, settings)
        await asyncio.to_thread(self.redact.survey, WHOLE_TREE)
        if settings.mode == "plan":
            raise UsageError("Plan mode changes nothing, so it cannot fix. Use --mode auto.")
        attached_files(settings, options.workspace)  # A wrong name should not cost a test run.
        if job.log and not job.test:
            self.job = job = dataclasses.replace(job, test=own_command(job.log, options.workspace))
            if job.log and not job.test:
                self._emit(Notice(suggestion(job.log)))
        if not job.test:
            self.job = job = dataclasses.replace(job, test=_detected_test(options.workspace))
        factory = await prepare_factory(
            loaded, options.workspace, home, self._emit, cleanup, test=job.test
        )
        copies = WorkspaceCopies(factory, job.test, job.test_timeout, self.redact, self._emit)
        self._copies = copies
        if job.apply or job.branch is not None:
            self._stamps = await asyncio.to_thread(stamps_of, options.workspace)
        await copies.prepare(self._outputs())
        self._time_limit = TimeLimit.of_timeout(settings.timeout)
        try:
            async with asyncio.timeout(settings.timeout):
                await self._test_and_fix(copies, cleanup)
        except TimeoutError:
            self.limit = self._time_limit.message if self._time_limit else None

    def _outputs(self) -> list[Path]:
        return [self.job.out / name for name in OUTPUT_FILES] if self.job.out else []

    async def _test_and_fix(
        self, copies: WorkspaceCopies, cleanup: contextlib.AsyncExitStack
    ) -> None:
        job, settings = self.job, copies.factory.settings
        self._emit(Progress(well_formed(f"Testing: {job.test}")))
        baseline, protection = await prepare_judging(
            copies,
            self._policy,
            targets=job.targets,
            guard=job.guard,
            needs_tests=job.issue is None,
            protect=job.protect,
            unprotect=job.unprotect,
            allow_test_changes=job.allow_test_changes,
        )
        run = baseline.run
        self.baseline = baseline
        self._emit(Tested(run.passed, run.results.evidence, [*map(well_formed, run.failures)]))
        # Without names, a flaky failure cannot be told from the one that a new test causes.
        hopeless = baseline.is_flaky and (job.issue is None or not baseline.flaky)
        if hopeless or (baseline.has_nothing_to_mend and job.issue is None):
            return
        if job.guard:
            self._emit(Progress(well_formed(f"Testing the guard: {job.guard}")))
            self.guard = await prepare_guard(copies, job.guard, self._policy)
            protection.note_tests(self.guard.baseline.run)
        else:
            self.wider_suite_note = await asyncio.to_thread(
                wider_suite_note, job.test, copies.start, copies.existing
            )
        if baseline.flaky:
            self._emit(Notice(well_formed(f"Flaky, so not counted: {name_paths(baseline.flaky)}.")))
        model = await connect_model(
            settings, self._home, lambda text: self._emit(Progress(text)), cleanup
        )
        self.budget = Budget(settings.max_steps, settings.max_cost, bool(model.profile.price))
        self.budget.time_limit = self._time_limit
        model.budget.count(self._history.records if self._history else ())
        slots = asyncio.Semaphore(job.jobs or (1 if model.endpoint.is_embedded else _DEFAULT_JOBS))
        builder = HeaderBuilder(
            workspace=copies.checkout,
            home=self._home,
            settings=settings,
            profile=model.profile,
            masker=self.redact,
            secrets=copies.factory.spec.secrets,
        )
        history = self._history
        header = history.header if history else await builder.build(new_id(), self._emit)
        shared = _Shared(copies, protection, model, header)
        tasks: list[asyncio.Task[None]] = []

        async def one(number: int) -> None:
            # The first request goes alone, so that the others find its prefix cached.
            if number > 1:
                await self._first_reply.wait()
            async with slots:
                try:
                    await self._attempt(number, shared, tasks)
                finally:
                    self._first_reply.set()

        try:
            async with asyncio.TaskGroup() as group:
                tasks += [group.create_task(one(n)) for n in range(1, job.attempts + 1)]
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        await self._cross_check(shared)

    async def _cross_check(self, shared: _Shared) -> None:
        winner = self.winner
        if not (self.cross_check and winner):
            return
        verdict, verifier = winner.verdict, winner.verifier
        assert verdict and verdict.run and verifier and self.baseline
        self._emit(Progress("Cross-checking: a second conversation writes more tests."))
        checker = CrossChecker(
            result=self.cross_check,
            copies=shared.copies,
            protection=shared.protection,
            issue=self.job.issue,
            baseline=self.baseline,
            flaky=verifier.baseline.flaky,
        )

        def emit(event: Event) -> None:
            if not isinstance(event, Result):
                self._emit(event)

        try:
            async with (
                shared.copies.fresh_copy({}) as copy,
                self._session(copy, shared, emit, publishes=False) as controller,
            ):
                tests = await checker.write_tests(controller, copy)
            if tests:
                await checker.run_tests(tests, verdict.edits, verdict.run)
        except (AgentError, GitFailed) as error:  # The verified patch must not be lost to it.
            self.cross_check.reason = well_formed(str(error))

    async def _attempt(
        self, number: int, shared: _Shared, rivals: list[asyncio.Task[None]]
    ) -> None:
        job, baseline, budget, copies = self.job, self.baseline, self.budget, shared.copies
        assert baseline and budget
        if budget.exhausted:
            self.limit = self.limit or str(budget.exhausted)
            return
        # An endpoint that never answered the first will not answer the rest.
        if self.attempts and self.attempts[0].error and not budget.steps:
            return
        self.attempts.append(attempt := Attempt(number))

        def emit(event: Event) -> None:
            if isinstance(event, MessageFinished):
                self._first_reply.set()
            if not isinstance(event, Result):  # The fix has one result, of its own.
                self._report(masked(event, self.redact), number)

        kind = TersePrompts if policy_for(shared.model.profile).terse_prompts else Prompts
        to_mend = [] if self.must_reproduce else baseline.to_mend
        scope = well_formed(scope_of(to_mend, bool(baseline.tolerated), job.guard))
        prompts = kind(
            self.redact(job.test),
            job.issue and self.redact(job.issue),
            job.allow_test_changes,
            self.redact(scope),
            log=self.redact(job.log.text) if job.log else "",
            has_findings=shared.protection.has_findings,
        )
        async with (
            copies.fresh_copy({}) as copy,
            self._session(copy, shared, emit, publishes=number == 1) as controller,
        ):
            runner = AttemptRunner(
                attempt=attempt,
                copies=copies,
                copy=copy,
                controller=controller,
                verifier=Verifier(copies, shared.protection, baseline, self._policy, self.guard),
                emit=emit,
            )
            await runner.run(prompts, reproduce_first=self.must_reproduce)
            if attempt.verified:
                self._verified.append(attempt)
                for task in () if job.smallest else rivals:
                    if task is not asyncio.current_task():
                        task.cancel()

    @contextlib.asynccontextmanager
    async def _session(
        self, copy: WorkspaceCopy, shared: _Shared, emit: Emit, publishes: bool
    ) -> AsyncIterator[SessionController]:
        """Opens a session whose runtime holds that copy. All attempts share one budget."""
        factory = shared.copies.factory
        async with contextlib.AsyncExitStack() as cleanup:
            log = self._new_log(shared.header, shared.copies)
            cleanup.callback(log.close)
            runtime = factory.start_runtime(
                copy.spec,
                session=log.header.id,
                gate=factory.new_gate(approver=None),
                setup_facts=setup_facts(factory.plan, shared.copies.builds.command),
                emit=emit,
                ports=factory.new_ports(emit, publishes=publishes),
            )
            cleanup.push_async_callback(runtime.close)
            parts = AgentParts(
                settings=msgspec.structs.replace(
                    factory.settings, timeout=None, finishing_check=False
                ),
                log=log,
                masker=self.redact,
                model=shared.model.twin(),
                runtime=runtime,
                overview=begin_overview(copy.spec, self._home.cache, runtime.setup_facts),
            )
            async with SessionController(
                self.job.options, self._home, FrontEnd(emit), parts=parts, budget=self.budget
            ) as controller:
                yield controller

    def _new_log(self, header: Header, copies: WorkspaceCopies) -> SessionLog:
        """Files the log apart, so that `--continue` cannot resume on a copy that has gone."""
        path = SessionStore(self._home.sessions, copies.checkout / ".kimi-agent/fix").new_path()
        own = msgspec.structs.replace(header, id=path.stem, cache_key=header.cache_key or header.id)
        log = SessionLog.create(path, own)
        for record in self._history.records if self._history else ():
            log.append(record)
        return log

    def _emit(self, event: Event) -> None:
        self._report(masked(event, self.redact), None)


def _detected_test(workspace: Path) -> str:
    plan = detected_plan(workspace)
    if plan and plan.test:
        return plan.test
    from agent.workspace.detection.project import why_unrecognised

    cause = f"No tests were found for {plan.label}." if plan else why_unrecognised(workspace)
    raise UsageError(f'{cause} Give the command that fails with --test, such as "pytest -q".')
