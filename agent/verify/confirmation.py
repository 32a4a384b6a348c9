"""Tells what a patch did from luck, by rerunning the results that are in doubt."""

from agent.text.wording import name_paths
from agent.verify.baseline import QUICK_SECONDS, Baseline
from agent.verify.judge import TestRun, objections
from agent.verify.narrowing import narrowed
from agent.verify.reruns import RerunPolicy
from agent.verify.workspace_copies import WorkspaceCopies
from agent.workspace.patch import Edits

_PATIENCE = 3
"""A run counts as hanging once it takes this many times as long as it does with the patch."""


class Confirmer:
    """Judges the runs of one command against its baseline."""

    def __init__(
        self, copies: WorkspaceCopies, baseline: Baseline, policy: RerunPolicy, unfixed: Edits
    ) -> None:
        self._copies = copies
        self._baseline = baseline
        self._policy = policy
        self._unfixed = unfixed
        """The edits that the baseline was taken with."""

    async def objections(self, edits: Edits, run: TestRun) -> list[str]:
        """Lists a run's faults. A test that newly fails is excused if it is flaky anyway."""
        baseline = self._baseline
        before, excused = baseline.run, baseline.flaky | baseline.tolerated
        suspects = {name for name in run.failures if name not in excused}
        only_fault = not objections(before, run, baseline.flaky | suspects, baseline.tolerated)
        if suspects and only_fault and suspects.isdisjoint(before.failures):
            baseline.flaky |= await self._flaky_anyway(suspects, edits, run)
        return objections(before, run, baseline.flaky, baseline.tolerated)

    async def doubts(self, edits: Edits, run: TestRun) -> list[str]:
        """Reruns what a patch seems to have mended. Returns why it is not believed, if so."""
        policy, baseline = self._policy, self._baseline
        async with policy.one_at_a_time:
            needed = policy.needed(len(baseline.flaky))
            problem = await self._fails_again(edits, run, needed)
            if not problem and baseline.run.timed_out and policy.explicit is None:
                problem = await self._ends_without_the_patch(run, needed)
            policy.wavered += bool(problem)
        return [problem] if problem else []

    async def _fails_again(self, edits: Edits, first: TestRun, times: int) -> str | None:
        baseline, copies = self._baseline, self._copies
        # Where only failures have names, a pass can be seen only in the counts.
        named = [name for name in baseline.to_mend if name in first.results.tests]
        if baseline.narrow_command:
            copies = copies.for_command(baseline.narrow_command)
        for number in range(1, times + 1):
            rerun = await copies.test(edits)
            unseen = [name for name in named if name not in rerun.results.tests]
            if unseen or not _shows_passing(rerun, baseline.to_mend):
                failed = [name for name in baseline.to_mend if name in rerun.failures] or unseen
                what = name_paths(failed) if failed else "The command"
                return (
                    f"{what} passed with the patch, but not in rerun {number} of {times}. "
                    "The failure comes and goes, so the pass was luck."
                )
        return None

    async def _ends_without_the_patch(self, patched: TestRun, times: int) -> str | None:
        seconds = max(QUICK_SECONDS, _PATIENCE * patched.seconds)
        impatient = self._copies.for_command(self._copies.command, give_up_after=seconds)
        for _ in range(times):
            rerun = await impatient.test(self._unfixed)
            if not rerun.timed_out and _shows_passing(rerun, self._baseline.to_mend):
                return "The tests hang only sometimes without the patch, so a pass proves nothing."
        return None

    async def _flaky_anyway(self, suspects: set[str], edits: Edits, run: TestRun) -> set[str]:
        """Returns the tests that pass at another try with the patch, and also fail without it."""
        copies, times = self._copies, self._policy.needed(0)
        if run.seconds >= QUICK_SECONDS and (narrow := narrowed(copies.command, suspects)):
            copies = copies.for_command(narrow)
        if not times or not _shows_passing(await copies.test(edits), list(suspects)):
            return set()
        found: set[str] = set()
        for _ in range(times):
            found |= suspects.intersection((await copies.test(self._unfixed)).failures)
            if found == suspects:
                break
        return found


def _shows_passing(run: TestRun, tests: list[str]) -> bool:
    """Whether those tests passed, or with no names, the whole command."""
    results = run.results
    if run.timed_out or results.cut_short or not set(tests).isdisjoint(run.failures):
        return False
    if any(results.tests.get(name) == "skipped" for name in tests):
        return False
    if run.passed or not tests:
        return run.passed
    # A module that now loads has no name of its own any more, nor has a test that was only counted.
    return bool(results.count("passed")) and (
        bool(run.failures) or all(name in results.tests for name in tests)
    )
