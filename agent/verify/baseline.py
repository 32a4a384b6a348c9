"""Finds how the tests stand before any fix: passing, failing, flaky, or unable to run."""

from dataclasses import dataclass, field

from agent.verify.judge import TestRun
from agent.verify.results import EXIT_CODE
from agent.verify.workspace_copies import WorkspaceCopies
from agent.workspace.patch import Edits

_QUICK_SECONDS = 60


@dataclass
class Baseline:
    """The tests' results before any fix."""

    run: TestRun
    flaky: set[str] = field(default_factory=set)
    """Tests whose result, or whose very name, differs from run to run."""
    is_flaky: bool = False
    """The command failed, but no test failed in every run."""


async def take_baseline(copies: WorkspaceCopies, edits: Edits, reruns: int | None) -> Baseline:
    """Runs the tests, and repeats them if they fail.

    By default a quick command is repeated twice, and a slow one once.
    """

    def enough(runs: list[TestRun]) -> bool:
        wanted = reruns
        if wanted is None:
            wanted = 2 if runs[0].seconds < _QUICK_SECONDS else 1
        return len(runs) > wanted or runs[0].timed_out or runs[-1].passed

    runs = await copies.test_until(edits, enough)
    first = runs[0]
    copies.artefacts.made_by_tests |= {p for run in runs for p in run.touched if p not in edits}
    outcomes = first.results.tests.items()
    flaky = {name for run in runs[1:] for name, _ in outcomes ^ run.results.tests.items()}
    steady = set(first.failures) - flaky
    is_flaky = not first.passed and (runs[-1].passed or (bool(first.failures) and not steady))
    return Baseline(first, flaky, is_flaky)


def found_no_tests(run: TestRun) -> bool:
    return run.exit_code == 5 and run.results.evidence != EXIT_CODE and not run.results.total
