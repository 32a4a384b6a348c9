"""What `fix` and a goal do before the model is asked: find the baseline, and what to protect."""

from collections.abc import Collection

from agent.errors import SandboxError
from agent.verify.baseline import Baseline, found_no_tests, take_baseline
from agent.verify.definition import define
from agent.verify.judge import TestRun
from agent.verify.linters import Checks
from agent.verify.protection import Protection
from agent.verify.reruns import RerunPolicy
from agent.verify.runner_faults import check_environment, check_some_test_ran
from agent.verify.targets import untargeted
from agent.verify.workspace_copies import WorkspaceCopies


async def prepare_judging(
    copies: WorkspaceCopies,
    policy: RerunPolicy,
    *,
    targets: Collection[str] = (),
    guard: str | None = None,
    needs_tests: bool = True,
    protect: Collection[str] = (),
    unprotect: Collection[str] = (),
    allow_test_changes: bool = False,
) -> tuple[Baseline, Protection]:
    """Runs the command on the starting state. Raises SandboxError if it can judge nothing."""
    definition = define(copies.command, copies.start)

    def check(run: TestRun) -> set[str]:
        check_environment(run, definition, copies)
        if needs_tests and found_no_tests(run):
            other_way = ", or give --issue" if copies.command_name == "--test" else ""
            raise SandboxError(
                f"The test command found no tests. Correct {copies.command_name}{other_way}."
            )
        if needs_tests:
            check_some_test_ran(run)
        if targets:
            return untargeted(run, targets)
        # The issue's own test will be what is to mend, whatever else fails.
        return set() if needs_tests else set(run.failures)

    baseline = await take_baseline(copies, {}, policy, check)
    run = baseline.run
    protection = Protection(
        define(copies.command, copies.start, guard) if guard else definition,
        copies.existing,
        command=copies.command,
        protect=protect,
        unprotect=unprotect,
        allow_test_changes=allow_test_changes,
    )
    protection.note_findings(run, Checks(definition.programs))
    return baseline, protection
