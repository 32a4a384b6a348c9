"""Finds how the tests stand before any fix: passing, failing, flaky, or unable to run."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from agent.verify.judge import TestRun
from agent.verify.narrowing import narrowed
from agent.verify.reruns import RerunPolicy
from agent.verify.results import EXIT_CODE
from agent.verify.workspace_copies import WorkspaceCopies
from agent.workspace.patch import Edits

QUICK_SECONDS = 5


@dataclass
class Baseline:
    """The tests' results before any fix."""

    run: TestRun
    flaky: set[str] = field(default_factory=set)
    """Tests whose result, or whose very name, differs from run to run."""
    is_flaky: bool = False
    """The command failed, but nothing that is to be mended failed in every run."""
    tolerated: set[str] = field(default_factory=set)
    """Failures that need not be mended."""
    narrow_command: str | None = None
    """Runs only the tests to mend, and was seen to show their failure."""

    @property
    def to_mend(self) -> list[str]:
        excused = self.flaky | self.tolerated
        return [name for name in self.run.failures if name not in excused]

    @property
    def has_nothing_to_mend(self) -> bool:
        if self.run.timed_out:
            return False
        return self.run.passed or (bool(self.tolerated) and self.tolerated >= {*self.run.failures})

    def compare(self, rerun: TestRun, is_narrow: bool = False) -> None:
        """Learns from another run of the same code."""
        first, in_doubt = self.run, self.to_mend
        if not is_narrow:
            changed = first.results.tests.items() ^ rerun.results.tests.items()
            self.flaky |= {name for name, _ in changed}
        self.flaky |= set(in_doubt) - set(rerun.failures)
        self.is_flaky |= rerun.passed or (bool(in_doubt) and not self.to_mend)


async def take_baseline(
    copies: WorkspaceCopies,
    edits: Edits,
    policy: RerunPolicy,
    tolerate: Callable[[TestRun], set[str]] = lambda _: set(),
) -> Baseline:
    """Runs the tests, and repeats the failures that are to be mended."""

    def enough(runs: list[TestRun]) -> bool:
        # A second run in the same copy shows the tests that depend on what the first left behind.
        is_cheap = runs[0].seconds < QUICK_SECONDS and not runs[0].timed_out
        return len(runs) > 1 or runs[0].passed or policy.explicit == 0 or not is_cheap

    first, *again = await copies.test_until(edits, enough)
    baseline = Baseline(first, tolerated=tolerate(first))
    _note_products(copies, edits, [first, *again])
    # A hang is repeated only once a patch has shown how long it is worth waiting.
    is_put_off = first.timed_out and policy.explicit is None
    if baseline.has_nothing_to_mend or is_put_off or not first.built:
        return baseline
    for run in again:
        baseline.compare(run)
    async with policy.one_at_a_time:
        await _repeat(copies, edits, policy, baseline, len(again))
        policy.wavered += baseline.is_flaky and bool(edits)
    return baseline


async def _repeat(
    copies: WorkspaceCopies, edits: Edits, policy: RerunPolicy, baseline: Baseline, repeated: int
) -> None:
    """Each run has a fresh copy, since a runner may remember a result or a failing example."""
    narrow = None
    if baseline.run.seconds >= QUICK_SECONDS and not baseline.run.timed_out:
        narrow = narrowed(copies.command, baseline.to_mend)
    # The model can try new tests until one fails, so the first failure of such a test is no proof.
    first_counts = policy.explicit is None and not edits
    done = repeated if policy.explicit is not None else int(first_counts and not narrow)
    while done < policy.needed(len(baseline.flaky)) and not baseline.is_flaky:
        run = await (copies.for_command(narrow) if narrow else copies).test(edits)
        _note_products(copies, edits, [run])
        if narrow and not baseline.narrow_command and set(baseline.to_mend) - set(run.failures):
            # The runner ignored the choice, or these tests fail only beside the others.
            narrow, done = None, int(first_counts)
            continue
        baseline.narrow_command = narrow
        baseline.compare(run, is_narrow=bool(narrow))
        done += 1


def _note_products(copies: WorkspaceCopies, edits: Edits, runs: list[TestRun]) -> None:
    copies.artefacts.made_by_tests |= {p for run in runs for p in run.touched if p not in edits}


def says_nothing_new(before: TestRun, after: TestRun) -> bool:
    """Compares runs that name no tests. Numbers do not count, since times change anyway."""
    old, new = (set(re.sub(r"\d+", "", run.output).splitlines()) for run in (before, after))
    return new <= old


def found_no_tests(run: TestRun) -> bool:
    return run.exit_code == 5 and run.results.evidence != EXIT_CODE and not run.results.total
