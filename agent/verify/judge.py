"""Judges a test run, given how the tests stood before."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from agent.text.wording import name_paths
from agent.verify.results import EXIT_CODE, JUNIT, Results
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
    if old.evidence == EXIT_CODE:
        nothing_ran = new.evidence != EXIT_CODE and not new.count("passed")
        return ["No test passed."] if nothing_ran else []
    if new.evidence == EXIT_CODE:
        return ["The run gave no results for its tests, so they probably never ran."]
    if old.partial or new.partial:
        old = Results(old.evidence, {n: was for n, was in old.tests.items() if n in new.tests})
    expected = [name for name, was in old.tests.items() if was != "skipped" and name not in flaky]
    skipped = [name for name in expected if new.tests.get(name) == "skipped"]
    skipped += [name for name in old.unloadable if new.tests.get(name) == "skipped"]
    gone = [] if new.unnamed.get("passed") else [name for name in expected if name not in new.tests]
    # A fix to the source can rename the cases that are made from it.
    had, has = (Counter(name.partition("[")[0] for name in side.tests) for side in (old, new))
    gone = [n for n in gone if "[" not in n or has[n.partition("[")[0]] < had[n.partition("[")[0]]]
    if old.evidence == JUNIT:
        passing = new.named("passed")
        gone += [
            module for module in old.unloadable if not any(n.startswith(module) for n in passing)
        ]
    problems = [("These are now skipped", skipped), ("These no longer run", gone)]
    found = [f"{label}: {name_paths(names)}." for label, names in problems if names]
    needed, ran = old.total - old.count("skipped"), new.total - new.count("skipped")
    needed += len(old.unloadable) - sum(
        name not in new.tests for name in flaky if name in old.tests
    )
    if not found and ran < needed:
        found.append(f"Only {ran} tests ran, of at least {needed}: the rest are skipped or gone.")
    return found
