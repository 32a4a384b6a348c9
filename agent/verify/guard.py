"""A wider suite, which need not pass but must not get worse."""

from dataclasses import dataclass

from agent.errors import SandboxError
from agent.verify.baseline import Baseline, found_no_tests, says_nothing_new
from agent.verify.confirmation import Confirmer
from agent.verify.definition import define
from agent.verify.judge import TestRun, lost_tests
from agent.verify.reruns import RerunPolicy
from agent.verify.runner_faults import check_environment
from agent.verify.workspace_copies import WorkspaceCopies
from agent.workspace.patch import Edits


@dataclass(frozen=True)
class GuardSuite:
    copies: WorkspaceCopies
    baseline: Baseline
    policy: RerunPolicy

    @property
    def command(self) -> str:
        return self.copies.command

    async def check(self, edits: Edits) -> tuple[TestRun, list[str]]:
        """Runs the guard with a patch. Returns the run, and how it is worse than before."""
        before, run = self.baseline.run, await self.copies.test(edits)
        if before.passed or before.failures or run.passed or run.timed_out or run.failures:
            confirmer = Confirmer(self.copies, self.baseline, self.policy, {})
            problems = await confirmer.objections(edits, run)
        elif says_nothing_new(before, run):
            problems = lost_tests(before.results, run.results, self.baseline.flaky)
        else:
            problems = ["It names no tests, failed before, and now fails in other words."]
        return run, ["The guard must not get worse.", *problems] if problems else []


async def prepare_guard(copies: WorkspaceCopies, command: str, policy: RerunPolicy) -> GuardSuite:
    """Runs the guard on the starting state. Raises SandboxError if it can judge nothing."""
    own = copies.for_command(command)
    own.command_name = "--guard"
    run = await own.test({})
    check_environment(run, define(command, copies.start), own)
    if found_no_tests(run):
        raise SandboxError("The guard found no tests. Correct --guard.")
    if run.timed_out:
        raise SandboxError(
            "The guard did not end in time. Raise --test-timeout, or narrow --guard."
        )
    copies.artefacts.made_by_tests |= run.touched
    return GuardSuite(own, Baseline(run, tolerated=set(run.failures)), policy)
