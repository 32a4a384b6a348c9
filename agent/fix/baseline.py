"""How the tests stand before any fix: passing, failing, flaky, or unable to run."""

import re
from dataclasses import dataclass, field

from agent.errors import SandboxError
from agent.fix.definition import Definition
from agent.fix.judge import TestRun
from agent.fix.lab import Lab
from agent.fix.patch import Edits
from agent.fix.prompts import excerpt

_QUICK_SECONDS = 60
_MISSING = re.compile(
    r"(?m)([^\s:'\"]+): (?:command )?not found$|([^\s:'\"]+): (?:No such file|Permission denied)"
    r"|No module named '?([\w.]+)'?$"
)
_MISUSED = re.compile(
    r"(?m)^(ERROR: (file or directory )?not found: .*|.*: error: unrecognized arguments: .*"
    r"|npm (error|ERR!) Missing script: .*|make: \*\*\* No rule to make target '[^']*'\. +Stop\."
    r"|make: \*\*\* No targets specified.*|.*python[\d.]*: can't open file .*|Could not find '.*"
    r"|bash: -c: line \d+: (syntax error|unexpected EOF).*)"
)


@dataclass
class Baseline:
    run: TestRun
    flaky: set[str] = field(default_factory=set)
    """Tests whose result, or whose very name, differs from run to run."""
    is_flaky: bool = False
    """It failed, but nothing failed every time."""


async def take_baseline(lab: Lab, edits: Edits, reruns: int | None) -> Baseline:
    """A failing command is run again. By default twice if it is quick, and otherwise once."""
    async with lab.workplace(edits) as place:
        runs = [first := await lab.test_in(place)]
        wanted = (2 if first.seconds < _QUICK_SECONDS else 1) if reruns is None else reruns
        while len(runs) <= wanted and not (first.timed_out or runs[-1].passed):
            runs.append(await lab.test_in(place))
    lab.litter.made_by_tests |= {p for run in runs for p in run.touched if p not in edits}
    names = {name for run in runs for name in run.results.tests}
    flaky = {name for name in names if len({run.results.tests.get(name) for run in runs}) > 1}
    steady = set(first.failures) - flaky
    is_flaky = not first.passed and (runs[-1].passed or (bool(first.failures) and not steady))
    return Baseline(first, flaky, is_flaky)


def check_environment(run: TestRun, definition: Definition, lab: Lab) -> None:
    """Raise if the tests never got to run. A program that only the code calls may be the bug."""
    if run.passed or run.timed_out or run.results.named("failed"):
        return
    names = [next(filter(None, found)) for found in _MISSING.findall(run.output)]
    missing = [name for name in names if name.rpartition("/")[2] in definition.programs]
    # A file in the project may be missing because its build failed.
    if missing and ("/" not in missing[0] or missing[0] in lab.command):
        remedy = lab.site.backend.missing_program(missing[0])
        remedy = "Correct --test." if "/" in missing[0] else f"{remedy} Or install it with --setup."
    elif _MISUSED.search(run.output):
        remedy = "Correct --test."
    else:
        return
    raise SandboxError(
        f"The test command cannot run, so there is nothing to judge a fix by. {remedy}\n"
        + excerpt(run.output, 1000)
    )


def found_no_tests(run: TestRun) -> bool:
    return run.exit_code == 5 and run.results.evidence != "exit code" and not run.results.total
