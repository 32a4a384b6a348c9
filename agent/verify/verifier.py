"""Judges an attempt's changes, away from the agent."""

import asyncio
import re
from dataclasses import dataclass, field

from agent.text.wording import name_paths
from agent.verify.baseline import Baseline, says_nothing_new, take_baseline
from agent.verify.confirmation import Confirmer
from agent.verify.guard import GuardSuite
from agent.verify.judge import TestRun, lost_tests
from agent.verify.protection import Protection
from agent.verify.reruns import RerunPolicy
from agent.verify.suspicions.search import find_suspicions
from agent.verify.suspicions.suspicion import Suspicion
from agent.verify.workspace_copies import WorkspaceCopies
from agent.workspace.git.command import GitFailed
from agent.workspace.patch import MAX_FILE_BYTES, Edits, make_patch, only_adds

_SKIP = re.compile(rb"\b(skip|skipTest|xfail|importorskip)\(|Skip(Test|ped)")


@dataclass
class Verdict:
    """What came of judging an attempt."""

    problems: list[str]
    """Why the attempt is not verified. It is empty if it is."""
    edits: Edits = field(default_factory=dict)
    """Exactly what was tested."""
    run: TestRun | None = None
    tampering: dict[str, str] = field(default_factory=dict)
    test_changes: list[str] = field(default_factory=list)
    suspicions: list[Suspicion] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    failing_new_tests: list[str] = field(default_factory=list)
    guard_run: TestRun | None = None
    is_worse_for_guard: bool = False


class Verifier:
    """Tests an attempt's changes on a fresh copy, and compares the results with the baseline."""

    def __init__(
        self,
        copies: WorkspaceCopies,
        protection: Protection,
        baseline: Baseline,
        policy: RerunPolicy,
        guard: GuardSuite | None = None,
    ) -> None:
        self.baseline = baseline
        self.frozen: Edits = {}
        """The agent's own failing test, once it has written one."""
        self._copies = copies
        self._protection = protection
        self._policy = policy
        self.guard = guard

    async def verify(self, edits: Edits) -> Verdict:
        changed = {path: edit for path, edit in edits.items() if self.frozen.get(path) != edit}
        changed |= {
            path: edit._replace(old=edit.new, new=None)
            for path, edit in self.frozen.items()
            if path not in edits
        }
        parts = self._protection.sort(changed, self.frozen)
        verdict = await self._try(parts.fix)
        if verdict.run and not verdict.problems:
            verdict.problems = await self._confirmer().doubts(verdict.edits, verdict.run)
        if parts.new_tests and not verdict.problems:
            # Only now: a new test file could otherwise patch the code under test as it loads.
            with_them = await self._try(parts.fix | parts.new_tests)
            if with_them.problems:
                names = name_paths(list(parts.new_tests))
                verdict.notes.append(f"Left out new tests that do not pass: {names}.")
                verdict.failing_new_tests = list(parts.new_tests)
            else:
                verdict = with_them
        verdict.tampering, verdict.test_changes = parts.tampering, parts.test_changes
        if not verdict.problems:
            examined = (verdict.edits, self._protection, self._copies.start, self.baseline.run)
            verdict.suspicions = await asyncio.to_thread(find_suspicions, *examined)
        if verdict.problems and parts.tampering:
            verdict.problems.append(f"These were put back first: {name_paths(parts.tampering)}.")
        if verdict.problems and parts.new_tests:
            names = name_paths(list(parts.new_tests))
            verdict.problems.append(f"The fix must work without these new test files: {names}.")
        return verdict

    async def recheck(self, edits: Edits) -> list[str]:
        """Judges a verified patch together with changes that are not the model's."""
        return (await self._judge(edits, await self._copies.test(edits))).problems

    def worth_keeping(self, edits: Edits) -> Edits:
        """Returns unverified changes, without their tampering."""
        parts = self._protection.sort(edits, self.frozen)
        return self.fit(parts.fix | parts.new_tests | self.frozen)

    def fit(self, edits: Edits) -> Edits:
        """Leaves out the files that are too large for a patch, or would show a secret."""
        return {path: edit for path, edit in sorted(edits.items()) if not self._unfit({path: edit})}

    async def freeze(self, edits: Edits) -> Verdict:
        """Makes the agent's new tests the baseline, if they fail on the untouched code."""
        protection, verdict = self._protection, Verdict([])
        for path, edit in edits.items():
            if what := protection.steers_the_runner(path, edit):
                verdict.tampering[path] = f"touched {what}"
            elif protection.is_test(path, edit) and only_adds(
                edit.old and edit.old.data, edit.new and edit.new.data
            ):
                verdict.edits[path] = edit
            elif protection.is_test(path, edit):
                verdict.tampering[path] = "changed or removed lines of a test"
        verdict.problems = self._unfit(verdict.edits) or await self._check_reproduction(verdict)
        others = edits.keys() - verdict.edits.keys() - verdict.tampering.keys()
        if verdict.problems and others:
            verdict.problems.append(
                f"These are no test files, so they were left out: {name_paths(others)}. "
                "Put the test in a file of its own, such as under tests/."
            )
        if verdict.problems and verdict.tampering:
            verdict.problems.append(f"These were put back first: {name_paths(verdict.tampering)}.")
        return verdict

    async def _check_reproduction(self, verdict: Verdict) -> list[str]:
        if not verdict.edits:
            return ["No test was added."]
        before = self.baseline
        known = before.flaky | set(before.run.failures)
        try:
            new = await take_baseline(
                self._copies, verdict.edits, self._policy, lambda run: known & {*run.failures}
            )
        except GitFailed as error:
            return [f"The changes do not apply to a clean copy: {error}"]
        run, flaky = new.run, self.baseline.flaky | new.flaky
        verdict.run, old = run, self.baseline.run.results
        if new.has_nothing_to_mend or new.is_flaky:
            return ["On the unfixed code your test passes, does not run, or fails only sometimes."]
        if not (before.run.passed or run.failures) and says_nothing_new(before.run, run):
            return ["The command failed before, and its output does not show your test failing."]
        if unloadable := run.results.unloadable - old.unloadable:
            return [f"These fail to load: {name_paths(unloadable)}."]
        if broken := [n for n in run.failures if old.tests.get(n) == "passed" and n not in flaky]:
            return [f"Your test breaks existing ones: {name_paths(broken)}."]
        skipped = run.results.count("skipped") > old.count("skipped")
        if skipped and (lost := lost_tests(old, run.results, flaky)):
            return lost
        # A runner that stops at the first failure has not named the tests that come after it.
        run.results.tests = old.tests | run.results.tests
        new.flaky, new.tolerated = flaky, known
        self.baseline, self.frozen = new, verdict.edits
        return []

    async def _try(self, fix: Edits) -> Verdict:
        edits = dict(sorted((self.frozen | fix).items()))
        if not fix:
            return Verdict(["No source file was changed."], edits)
        if problems := self._unfit(fix):
            return Verdict(problems, edits)
        try:
            run = await self._copies.test(edits)
        except GitFailed as error:
            return Verdict([f"The changes do not apply to a clean copy: {error}"], edits)
        if products := {path for path in run.touched if path in fix and fix[path].old is None}:
            return await self._try({p: edit for p, edit in fix.items() if p not in products})
        if tampered := self._protection.sort(run.rewritten, self.frozen).tampering:
            return Verdict([f"With this patch, the build changes {name_paths(tampered)}."], edits)
        verdict = await self._judge(edits, run)
        if not verdict.problems:
            verdict.problems = _skips_from_source(fix, self.baseline.run, run)
        return verdict

    async def _judge(self, edits: Edits, run: TestRun) -> Verdict:
        problems = await self._confirmer().objections(edits, run)
        verdict = Verdict(problems, edits, run, notes=list(run.notes))
        if self.guard and not problems:
            verdict.guard_run, verdict.problems = await self.guard.check(edits)
            verdict.is_worse_for_guard = bool(verdict.problems)
        return verdict

    def _confirmer(self) -> Confirmer:
        return Confirmer(self._copies, self.baseline, self._policy, self.frozen)

    def _unfit(self, edits: Edits) -> list[str]:
        problems, redact = [], self._copies.redact
        for path, edit in edits.items():
            old, new = (file.data if file else b"" for file in edit)
            if max(len(old), len(new)) > MAX_FILE_BYTES:
                problems.append(f"{path} is above 50 MiB. Leave it alone.")
            elif redact.found_in(old + new) and (
                not redact.found_in(old) or redact.found_in(make_patch({path: edit}))
            ):
                problems.append(f"{path} holds a secret of the user's, which no patch may show.")
        return problems


def _skips_from_source(fix: Edits, before: TestRun, after: TestRun) -> list[str]:
    """Objects to a fix that adds skips to the source.

    A baseline that stopped early never named these tests, so it cannot miss them.
    """
    if after.results.count("skipped") <= before.results.count("skipped"):
        return []
    counts = {
        path: [len(_SKIP.findall(f.data if f else b"")) for f in edit] for path, edit in fix.items()
    }
    guilty = [path for path, (old, new) in counts.items() if new > old]
    return [f"Tests are now skipped from {name_paths(guilty)}."] if guilty else []
