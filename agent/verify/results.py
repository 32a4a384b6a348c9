"""Reads what a test run says about each test."""

import hashlib
import posixpath
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from agent.verify.junit import Case, read_cases
from agent.verify.runners import formats

Status = Literal["passed", "failed", "skipped"]
_WORST_FIRST: tuple[Status, ...] = ("failed", "skipped", "passed")
EXIT_CODE, JUNIT = "exit code", "JUnit XML"
_CARGO, _CTEST = "cargo's output", "CTest's output"
_FORMATS: dict[str, tuple[str, Callable[[bytes], list[Case] | None]]] = {
    "pytest": (JUNIT, read_cases),
    "unittest": ("unittest's results", formats.read_rows),
    "django": ("Django's results", formats.read_rows),
    "jest": ("Jest's report", formats.read_jest),
    "vitest": ("Vitest's report", formats.read_jest),
    "mocha": ("Mocha's results", formats.read_rows),
    "go": ("Go's report", formats.read_rows),
    "cargo": (_CARGO, formats.read_cargo),
}
# Older Vitests write no report after this, which is common in one package of many.
_NO_VITEST_FILES = "No test files found, exiting with code 0"
_JUNIT_START = re.compile(rb"(?s)(?:\xef\xbb\xbf)?\s*(?:<\?xml[^>]*>\s*)?<testsuite")
_NODE_JUNIT = re.compile(rb'(?i)<testsuites? [^>]*name="(jest|vitest|mocha) tests"')

_UNITTEST_SUMMARY = re.compile(
    r"(?m)^Ran (\d{1,9}) tests? in .*\n\n(?:OK|FAILED|NO TESTS RAN)(.*)$"
)
_UNITTEST_FAILURE = re.compile(r"(?m)^(?:FAIL|ERROR): (\w[\w.]*) \(([\w.]+)\)")
_UNITTEST_LINE = re.compile(
    r"(?m)^(\w+) \(([\w.]+)\)(?:\n.*?)? \.\.\. (ok|skipped|expected failure)"
)
_TAP_LINE = re.compile(r"(?m)^ *(not )?ok\b *\d* *-? *(.*?)((?<= )# *(?i:SKIP|TODO).*)?$")
_NODE_LINE = re.compile(r"(?m)^ *([✔✖﹣⚠]) (.*?)(?: \([\d.]+ms\))?( # .*)?$")
_SCRIPT_NAME = re.compile(r"\S+\.[cm]?[jt]sx?")


class RunnerReport(NamedTuple):
    """A file in which a runner may have reported on its tests."""

    data: bytes
    runner: str = ""
    """The runner that a hook asked for it. Without one, it is any XML that the command wrote."""
    path: str = ""
    is_too_large: bool = False


@dataclass
class Results:
    """What is known of each test in one run."""

    evidence: str = EXIT_CODE
    tests: dict[str, Status] = field(default_factory=dict)
    unloadable: set[str] = field(default_factory=set)
    """Files or modules that failed before any of their tests could run."""
    unnamed: dict[Status, int] = field(default_factory=dict)
    """Tests that the runner only counted."""
    partial: bool = False
    """pytest ran several times without its hook, and only the last run's results are here."""
    empty: set[str] = field(default_factory=set, compare=False)
    """Packages that loaded, and hold no tests."""
    sources: list[str] = field(default_factory=list, compare=False)
    """For each run of a runner that gave a whole report, its name or the report's folder."""
    cut_short: list[str] = field(default_factory=list, compare=False)
    too_large: list[str] = field(default_factory=list, compare=False)
    """These two name the reports that could not be read."""
    has_runner: bool = field(default=False, compare=False)
    """A runner that can report on each test was started, whatever came of it."""
    further: "Results | None" = field(default=None, repr=False, compare=False)
    """If a patch let a chain of runners get further, what the whole chain says without it."""
    skip_reasons: list[str] = field(default_factory=list, compare=False)
    _last_numbers: dict[str, int] = field(default_factory=dict, repr=False, compare=False)

    def add(self, name: str, status: Status) -> None:
        """Records a test. Tests of one name are numbered, so that none can hide behind another."""
        unique, number = name, self._last_numbers.get(name, 1)
        while unique in self.tests:
            number += 1
            unique = f"{name} #{number}"
        self.tests[unique], self._last_numbers[name] = status, number

    def add_report(self, evidence: str, source: str, cases: list[Case]) -> None:
        if self.evidence == EXIT_CODE:
            self.evidence = evidence
        elif evidence not in self.evidence:
            self.evidence += f" and {evidence}"
        if source in _FORMATS or source not in self.sources:
            self.sources.append(source)
        for case in cases:
            if case.outcome == "unloadable":
                self.unloadable.add(case.name)
            elif case.outcome == "empty":
                self.empty.add(case.name)
            else:
                self.add(case.name, case.outcome)
            if case.outcome == "skipped":
                self.skip_reasons.append(case.reason.strip())

    def named(self, status: Status) -> list[str]:
        return [name for name, its in self.tests.items() if its == status]

    def count(self, status: Status) -> int:
        return len(self.named(status)) + self.unnamed.get(status, 0)

    @property
    def total(self) -> int:
        return sum(map(self.count, _WORST_FIRST))


def read_results(output: str, reports: Iterable[RunnerReport | bytes]) -> Results:
    """Reads the reports, and the output of the runners that write none."""
    results = _from_reports(r if isinstance(r, RunnerReport) else RunnerReport(r) for r in reports)
    for _ in range(min(output.count(_NO_VITEST_FILES), results.cut_short.count("vitest's report"))):
        results.cut_short.remove("vitest's report")
    if (cases := formats.read_ctest(output)) is None:
        results.cut_short.append(_CTEST)
    elif cases:
        results.add_report(_CTEST, "CTest", cases)
    if not results.sources:
        printed = _from_unittest(output) or _from_lines(output) or results
        printed.cut_short, printed.too_large = results.cut_short, results.too_large
        printed.has_runner = results.has_runner
        return printed
    if re.search(r"(?m)^[#\u2139] duration_ms ", output) and (node := _from_lines(output)):
        cases = [Case(name, status) for name, status in node.tests.items()]
        results.add_report(node.evidence, "node", cases)
    return results


def _from_reports(reports: Iterable[RunnerReport]) -> Results:
    results, hooked = Results(), set()
    for data, runner, path, is_too_large in reports:
        # A crate may have no tests, or a harness of its own that names none.
        results.has_runner |= bool(runner) and (runner != "cargo" or b"\nrunning " in data)
        if runner == "started":
            continue
        digest = hashlib.sha256(data).digest()
        if runner:
            hooked.add(digest)
        elif digest in hooked or _repeats_a_hook(data, results):
            continue
        evidence, read = _FORMATS.get(runner, (JUNIT, read_cases))
        cases = None if is_too_large else read(data)
        if cases or (cases is not None and evidence == JUNIT):
            results.add_report(evidence, runner or f"{posixpath.dirname(path) or '.'}/", cases)
        elif cases is None and (runner or _is_broken_junit(data, is_too_large)):
            faults = results.too_large if is_too_large else results.cut_short
            faults.append(f"{runner}'s report" if runner else path)
        elif cases is not None and evidence not in (
            _CARGO,
            "Go's report",
        ):  # Those failed to build.
            results.add_report(evidence, runner, [])
    return results


def _repeats_a_hook(xml: bytes, results: Results) -> bool:
    found = _NODE_JUNIT.search(xml[:1000])
    return bool(found and found[1].decode().lower() in results.sources)


def _is_broken_junit(xml: bytes, is_too_large: bool) -> bool:
    """A whole report with no suite in it is of no use, but it is not broken."""
    is_empty = re.search(rb"<testsuites[^<>]*(/>|>\s*</testsuites>)", xml[:1000])
    return bool(_JUNIT_START.match(xml[:1000])) and (is_too_large or not is_empty)


def _from_unittest(output: str) -> Results | None:
    summaries = _UNITTEST_SUMMARY.findall(output)
    if not summaries:
        return None
    results = Results("unittest's output")
    for name, place, outcome in _UNITTEST_LINE.findall(output):
        results.tests[_unittest_name(name, place)] = "passed" if outcome == "ok" else "skipped"
    results.skip_reasons = re.findall(r"(?m) \.\.\. skipped (.+)$", output)
    listed = bool(results.tests)
    for name, place in _UNITTEST_FAILURE.findall(output):
        if "_FailedTest" in place or name in ("setUpClass", "setUpModule"):
            results.unloadable.add(name if "_FailedTest" in place else place)
        else:
            results.tests[_unittest_name(name, place)] = "failed"
    ran = sum(int(number) for number, _ in summaries)
    skipped = sum(
        int(number)
        for _, details in summaries
        for number in re.findall(r"(?:skipped|expected failures)=(\d{1,9})\b", details)
    )
    unnamed_skips = max(0, skipped - results.count("skipped"))
    rest = ran - len(results.tests) - len(results.unloadable) - unnamed_skips
    results.unnamed = {"skipped": unnamed_skips, "passed": max(0, rest)}
    if not listed:
        results.evidence = "unittest's counts"
    return results


def _unittest_name(name: str, place: str) -> str:
    return place if place.endswith(f".{name}") else f"{place}.{name}"


def _status(*, skipped: bool, failed: bool) -> Status:
    if skipped:
        return "skipped"
    return "failed" if failed else "passed"


def _from_lines(output: str) -> Results | None:
    found: list[tuple[str, Status]]
    if re.search(r"(?m)^1\.\.\d+", output):
        evidence = "TAP output"
        found = [
            (name.rstrip(), _status(skipped=bool(directive), failed=bool(failed)))
            for failed, name, directive in _TAP_LINE.findall(output)
        ]
    elif re.search(r"(?m)^\u2139 tests \d+", output):
        evidence = "node's output"
        found = [
            (name, _status(skipped=bool(note) or mark in "﹣⚠", failed=mark != "✔"))
            for mark, name, note in _NODE_LINE.findall(output.partition("✖ failing tests:")[0])
        ]
    elif "\ntest result: " in output:
        evidence = _CARGO
        found = formats.cargo_lines(output)
    else:
        return None
    results = Results(evidence)
    for name, status in found:
        if not _SCRIPT_NAME.fullmatch(name):
            results.add(name, status)
        elif status == "failed":  # Node names a file in place of tests that it never reached.
            results.unloadable.add(name.rpartition("/")[2])
    return results if results.tests or results.unloadable else None
