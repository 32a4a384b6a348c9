"""Judges a test run, given how the tests stood before."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from agent.text.wording import name_paths
from agent.verify.results import EXIT_CODE, Results
from agent.workspace.patch import Edits


@dataclass
class TestRun:
    """One run of the test command."""

    __test__ = False

    exit_code: int
    output: str
    results: Results
    seconds: float
    timed_out: bool = False
    touched: set[str] = field(default_factory=set)
    """The files that the command wrote or removed."""
    blocked: list[str] = field(default_factory=list)
    """Why connections were refused."""
    services_down: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    rewritten: Edits = field(default_factory=dict)
    """What the build changed, beside the patch, among files that git does not ignore."""
    built: bool = True
    """False if it is the build that failed, so that no test ran."""

    @property
    def passed(self) -> bool:
        return not (self.exit_code or self.timed_out or self.failures)

    @property
    def failures(self) -> list[str]:
        return [*self.results.named("failed"), *sorted(self.results.unloadable)]

    def passed_but_for(self, flaky: Collection[str]) -> bool:
        excused = bool(self.failures) and set(self.failures) <= set(flaky) and not self.timed_out
        return self.passed or excused


def objections(
    before: TestRun, after: TestRun, flaky: Collection[str], tolerated: Collection[str] = ()
) -> list[str]:
    """Lists the faults of a run.

    There are none if what failed now passes or is `tolerated`, and the rest still passes.
    """
    if after.timed_out:
        return [f"The tests did not end within {after.seconds:.0f} s."]
    if not after.built:
        return ["The project does not build."]
    old, new = before.results, after.results
    excused = {*flaky, *tolerated}
    failing = [name for name in after.failures if name not in excused]
    broken = new.unloadable - old.unloadable
    problems = [
        ("These no longer load", sorted(broken)),
        (
            "These still fail",
            [n for n in failing if old.tests.get(n) != "passed" and n not in broken],
        ),
        ("These passed before, and now fail", [n for n in failing if old.tests.get(n) == "passed"]),
    ]
    found = [f"{label}: {name_paths(names)}." for label, names in problems if names]
    # If no test was to blame for the exit code before, a flaky one cannot explain it now.
    is_explained = after.passed_but_for(excused if before.passed or before.failures else ())
    if not found and not is_explained:
        found.append(f"The test command exits with {after.exit_code}.")
    old = replace(old, unloadable=old.unloadable - (new.unloadable & excused))
    return found or lost_tests(old, new, flaky)


def lost_tests(old: Results, new: Results, flaky: Collection[str]) -> list[str]:
    """Lists the reasons why the tests of the old run were not all seen in the new one."""
    found = _unread_reports(old, new) or _unseen_tests(old, new, flaky)
    if not found and new.further:
        # What failed there may have failed only because the chain went on after a failure.
        passed = Results(new.further.evidence, dict.fromkeys(new.further.named("passed"), "passed"))
        found = _unseen_tests(passed, new, flaky)
    return found


def _unread_reports(old: Results, new: Results) -> list[str]:
    """The old run's report may be cut short, since a crash can be the bug."""
    if large := [*old.too_large, *new.too_large]:
        return [f"Too large to be read, so the tests were not seen to pass: {large[0]}."]
    if new.cut_short:
        names = name_paths(list(dict.fromkeys(new.cut_short)))
        return [f"Cut short, so the tests were not seen to pass, and probably never ran: {names}."]
    if new.evidence != EXIT_CODE and (missing := set(old.sources) - set(new.sources)):
        return [f"These gave a report before, and now give none: {name_paths(sorted(missing))}."]
    return []


def _unseen_tests(old: Results, new: Results, flaky: Collection[str]) -> list[str]:
    if new.evidence == EXIT_CODE:
        if old.evidence == EXIT_CODE and not old.has_runner:
            return []
        return ["The run gave no results for its tests, so they probably never ran."]
    if old.evidence == EXIT_CODE:
        return [] if new.count("passed") else ["No test passed."]
    if old.partial or new.partial:
        old = Results(old.evidence, {n: was for n, was in old.tests.items() if n in new.tests})
    expected = [name for name, was in old.tests.items() if was != "skipped" and name not in flaky]
    skipped = [name for name in expected if new.tests.get(name) == "skipped"]
    skipped += [name for name in old.unloadable if new.tests.get(name) == "skipped"]
    gone = [] if new.unnamed.get("passed") else [name for name in expected if name not in new.tests]
    # A fix to the source can rename the cases that are made from it.
    had, has = (Counter(name.partition("[")[0] for name in side.tests) for side in (old, new))
    gone = [n for n in gone if "[" not in n or has[n.partition("[")[0]] < had[n.partition("[")[0]]]
    unloadable = old.unloadable - new.empty - set(flaky)
    if old.sources:
        passing = new.named("passed")
        gone += [module for module in sorted(unloadable) if not any(module in n for n in passing)]
    problems = [("These are now skipped", skipped), ("These no longer run", gone)]
    found = [f"{label}: {name_paths(names)}." for label, names in problems if names]
    needed, ran = old.total - old.count("skipped"), new.total - new.count("skipped")
    needed += sum(not any(module in name for name in old.tests) for module in unloadable)
    needed -= sum(name not in new.tests for name in flaky if name in old.tests)
    if not found and ran < needed:
        found.append(f"Only {ran} tests ran, of at least {needed}: the rest are skipped or gone.")
    return found
