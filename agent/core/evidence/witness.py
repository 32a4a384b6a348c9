"""Records the test runs and the refusals of an agent and of its subagents."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from agent.core.evidence import MAY_RUN_TESTS
from agent.core.runtime.runtime import Runtime
from agent.sandbox.jobs import BackgroundJob
from agent.sandbox.sandbox import Sandbox
from agent.storage.records import Denied, RanTests, Record
from agent.text.escaping import well_formed
from agent.tools.base import CommandEnding, ToolOutput
from agent.tools.shell.output import readable

if TYPE_CHECKING:
    from agent.core.evidence.scripts import Script


class StartedTests(NamedTuple):
    record: RanTests
    script: "Script"


class Witness:
    def __init__(self, record: Callable[[Record], None]) -> None:
        """`record` writes to the session's own log, also for a subagent."""
        self._record = record
        self._jobs: dict[BackgroundJob, StartedTests] = {}

    def denied(self, tool: str, subject: str, reason: str) -> None:
        self._record(Denied(tool, well_formed(subject), well_formed(reason)))

    async def before_command(
        self, command: str, runtime: Runtime, by_subagent: bool
    ) -> StartedTests | None:
        """Notes that tests start, so that a run which never ends is known too."""
        if not MAY_RUN_TESTS.search(command):
            return None
        from agent.core.evidence.scripts import Script

        script = Script(command)
        if not script.runs_tests:
            return None
        record = RanTests(
            id=os.urandom(6).hex(),
            command=well_formed(command),
            by_subagent=by_subagent,
            on_copy=bool(runtime.sandbox.spec.copy),
        )
        self._record(record)
        if script.may_change_files_after_tests:
            await runtime.safeguards.note_tested()
        return StartedTests(record, script)

    async def after_command(
        self, tests: StartedTests, output: ToolOutput, runtime: Runtime
    ) -> None:
        # What the tests themselves write is no change after them.
        if not tests.script.may_change_files_after_tests:
            await runtime.safeguards.note_tested()
        if ending := output.display.ending:
            self._end(tests, ending, output.text)
        elif jobs := runtime.sandbox.jobs.by_id:
            job = jobs[max(jobs)]
            tests = self._jobs[job] = tests._replace(record=replace(tests.record, as_job=True))
            self._record(tests.record)
            if job.watcher:  # It may end between turns, when nothing else would look.
                job.watcher.add_done_callback(lambda _: self._job_ended(job, tests, ""))

    async def look_at_jobs(self, sandbox: Sandbox) -> None:
        """Adds the runner's summary to the tests that have ended in the background."""
        for job in [job for job in self._jobs if job.ending]:
            is_known = job in sandbox.jobs.known
            output = readable(await sandbox.jobs.tail(job.id)) if is_known else ""
            self._job_ended(job, self._jobs.get(job), output)
            self._jobs.pop(job, None)

    def _job_ended(self, job: BackgroundJob, tests: StartedTests | None, output: str) -> None:
        if tests and job in self._jobs and (last := job.last_state):
            self._end(tests, CommandEnding(last.exit_code or 0, last.stages, last.stopped), output)

    def _end(self, tests: StartedTests, ending: CommandEnding, output: str) -> None:
        from agent.core.evidence.scripts import ran_no_test, runners_summary

        if ending.stopped:
            self._record(replace(tests.record, reason="they were stopped, or ran out of time"))
            return
        result, reason = tests.script.judge(ending.exit_code, ending.stages)
        if result == "passed" and ran_no_test(output):
            result, reason = "unknown", "its output shows no test that ran"
        summary = well_formed(runners_summary(output))
        self._record(replace(tests.record, result=result, reason=reason, summary=summary))
