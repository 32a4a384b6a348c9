"""Judging an attempt's changes, away from the agent."""

from dataclasses import dataclass, field

from agent.fix.baseline import Baseline, take_baseline
from agent.fix.judge import TestRun, lost_tests, objections
from agent.fix.lab import Lab
from agent.fix.patch import MAX_FILE_BYTES, Edits
from agent.fix.protection import Protection
from agent.hostgit import GitFailed
from agent.text import name_paths


@dataclass
class Verdict:
    problems: list[str]
    """Empty if it is verified."""
    edits: Edits = field(default_factory=dict)
    """Exactly what was tested."""
    run: TestRun | None = None
    tampering: dict[str, str] = field(default_factory=dict)
    test_changes: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Verifier:
    def __init__(
        self, lab: Lab, protection: Protection, baseline: Baseline, reruns: int | None
    ) -> None:
        self.baseline = baseline
        self.frozen: Edits = {}
        """The agent's own failing test, once it has written one."""
        self._lab = lab
        self._protection = protection
        self._reruns = reruns

    async def verify(self, edits: Edits) -> Verdict:
        changed = {path: edit for path, edit in edits.items() if self.frozen.get(path) != edit}
        changed |= {
            path: edit._replace(old=edit.new, new=None)
            for path, edit in self.frozen.items()
            if path not in edits
        }
        parts = self._protection.sort(changed, self.frozen)
        verdict = await self._try(parts.fix)
        if parts.new_tests and not verdict.problems:
            # Only now: a new test file could otherwise patch the code under test as it loads.
            with_them = await self._try(parts.fix | parts.new_tests)
            left_out = f"Left out new tests that do not pass: {name_paths(list(parts.new_tests))}."
            verdict.notes.append(left_out)
            verdict = verdict if with_them.problems else with_them
        verdict.tampering, verdict.test_changes = parts.tampering, parts.test_changes
        if verdict.problems and parts.tampering:
            verdict.problems.append(f"These were put back first: {name_paths(parts.tampering)}.")
        if verdict.problems and parts.new_tests:
            names = name_paths(list(parts.new_tests))
            verdict.problems.append(f"The fix must work without these new test files: {names}.")
        return verdict

    async def freeze(self, edits: Edits) -> Verdict:
        """If the agent's tests fail on the untouched code, they become the baseline."""
        protection, verdict = self._protection, Verdict([])
        for path, edit in edits.items():
            if what := protection.steers_the_runner(path, edit):
                verdict.tampering[path] = f"touched {what}"
            elif protection.is_test(path) and _only_adds(
                edit.old and edit.old.data, edit.new and edit.new.data
            ):
                verdict.edits[path] = edit
            elif protection.is_test(path):
                verdict.tampering[path] = "changed or removed lines of a test"
        verdict.problems = self._unfit(verdict.edits) or await self._check_reproduction(verdict)
        if verdict.problems and verdict.tampering:
            verdict.problems.append(f"These were put back first: {name_paths(verdict.tampering)}.")
        return verdict

    async def _check_reproduction(self, verdict: Verdict) -> list[str]:
        if not verdict.edits:
            return ["No test was added."]
        try:
            new = await take_baseline(self._lab, verdict.edits, self._reruns)
        except GitFailed as error:
            return [f"The changes do not apply to a clean copy: {error}"]
        run, flaky = new.run, self.baseline.flaky | new.flaky
        verdict.run, old = run, self.baseline.run.results
        if run.passed_but_for(flaky) or new.is_flaky:
            return ["On the unfixed code your test passes, does not run, or fails only sometimes."]
        if run.results.unloadable:
            return [f"These fail to load: {name_paths(run.results.unloadable)}."]
        if broken := [n for n in run.failures if old.tests.get(n) == "passed" and n not in flaky]:
            return [f"Your test breaks existing ones: {name_paths(broken)}."]
        skipped = run.results.count("skipped") > old.count("skipped")
        if skipped and (lost := lost_tests(old, run.results, flaky)):
            return lost
        # A runner that stops at the first failure has not named the tests that come after it.
        run.results.tests = old.tests | run.results.tests
        self.baseline, self.frozen = Baseline(run, flaky), verdict.edits
        return []

    async def _try(self, fix: Edits) -> Verdict:
        edits = dict(sorted((self.frozen | fix).items()))
        if problems := self._unfit(fix) or ([] if fix else ["No source file was changed."]):
            return Verdict(problems, edits)
        try:
            run = await self._lab.test(edits)
        except GitFailed as error:
            return Verdict([f"The changes do not apply to a clean copy: {error}"], edits)
        if products := {path for path in run.touched if path in fix and fix[path].old is None}:
            return await self._try({p: edit for p, edit in fix.items() if p not in products})
        return Verdict(objections(self.baseline.run, run, self.baseline.flaky), edits, run)

    def _unfit(self, edits: Edits) -> list[str]:
        problems = []
        for path, edit in edits.items():
            for file in filter(None, edit):
                if len(file.data) > MAX_FILE_BYTES:
                    problems.append(f"{path} is above 50 MiB. Leave it alone.")
                elif self._lab.redact.data(file.data) != file.data:
                    problems.append(
                        f"{path} holds a secret from the environment, so it cannot be in a patch."
                    )
        return list(dict.fromkeys(problems))


def _only_adds(old: bytes | None, new: bytes | None) -> bool:
    """Import lines may change, since a new test often needs one more name."""
    lines = iter(line.rstrip() for line in (new or b"").splitlines())
    kept = [
        line.rstrip()
        for line in (old or b"").splitlines()
        if b"import " not in line and b"require(" not in line
    ]
    return new is not None and all(line in lines for line in kept)
