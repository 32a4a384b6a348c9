"""Reads the runners' own formats. Each reader gives None for a report that is not whole."""

import re
from collections import Counter
from typing import Literal

import msgspec

from agent.verify.junit import Case, Outcome

_Status = Literal["passed", "failed", "skipped"]
_CARGO_LINE = re.compile(
    r"(?m)^test (.+?)(?: \(line \d+\))?(?: - [a-z ]+)? \.\.\. (ok|FAILED|ignored)"
)
# With --nocapture on one thread, what a test prints stands between its name and its result.
_CARGO_START = re.compile(r"(?m)^test (.+?)(?: \(line \d+\))?(?: - [a-z ]+)? \.\.\. (ignored)?")
_CARGO_OUTCOMES: dict[str, _Status] = {"ok": "passed", "FAILED": "failed", "ignored": "skipped"}
_CTEST_LINE = re.compile(r"(?m)^ *(\d{1,9})/(\d{1,9}) Test +#\d+: (.{1,1000}?) \.+ *\**([A-Z].*)")
_COLOUR = re.compile(r"\x1b(\[[\d;]*m|\(B)")


class _Row(msgspec.Struct, array_like=True):
    name: str
    outcome: Outcome
    reason: str = ""


class _JestTest(msgspec.Struct, rename="camel"):
    full_name: str
    status: str


class _JestFile(msgspec.Struct, rename="camel"):
    name: str
    status: str
    assertion_results: list[_JestTest]


class _JestReport(msgspec.Struct, rename="camel"):
    test_results: list[_JestFile]


def read_rows(report: bytes) -> list[Case] | None:
    """Reads what the hooks of Go, Mocha and unittest write."""
    try:
        rows = msgspec.json.decode(_without_surrogates(report), type=list[_Row])
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    return [Case(row.name, row.outcome, row.reason) for row in rows]


def read_jest(report: bytes) -> list[Case] | None:
    """Reads Jest's JSON, which Vitest writes too."""
    try:
        files = msgspec.json.decode(_without_surrogates(report), type=_JestReport).test_results
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    outcomes: dict[str, Outcome] = {"passed": "passed", "failed": "failed"}
    cases = []
    for file in files:
        tests = file.assertion_results
        cases += [
            Case(f"{file.name}::{test.full_name.strip()}", outcomes.get(test.status, "skipped"))
            for test in tests
        ]
        if file.status == "failed" and all(test.status != "failed" for test in tests):
            cases.append(Case(file.name, "unloadable"))
    return cases


def _without_surrogates(report: bytes) -> bytes:
    """A test's name may hold half a character, which JSON escapes and msgspec refuses."""
    return re.sub(rb"\\u(?=[dD][89a-fA-F])", b"u", report) if b"\\u" in report else report


def cargo_lines(output: str) -> list[tuple[str, _Status]]:
    """Reads the output of a cargo that no hook reached."""
    return [(name, _CARGO_OUTCOMES[word]) for name, word in _CARGO_LINE.findall(output)]


def read_cargo(report: bytes) -> list[Case] | None:
    """Reads each test program's part of cargo's output, which must end with its summary."""
    cases = []
    text = _COLOUR.sub("", report.decode(errors="replace"))
    for part in re.split(r"(?m)^running \d+ tests?$", text)[1:]:
        listing, summary, _ = part.rpartition("\ntest result: ")
        if not summary:
            return None
        failed = set()
        if "\nfailures:\n" in listing:
            names = listing.rpartition("\nfailures:\n")[2].splitlines()
            failed = {re.sub(r" \(line \d+\)$", "", name.strip()) for name in names}
        for name, ignored in _CARGO_START.findall(listing.partition("\nfailures:\n")[0]):
            outcome: Outcome = "failed" if name in failed else "passed"
            cases.append(Case(name, "skipped" if ignored else outcome))
    return cases if report else None


def read_ctest(output: str) -> list[Case] | None:
    """Reads the line that CTest prints for each test. Each says how many there are in all."""
    cases = []
    ends: Counter[str] = Counter()
    for number, total, name, result in _CTEST_LINE.findall(_COLOUR.sub("", output)):
        ends.update(first=number == "1", last=number == total)
        outcome: Outcome = "passed" if result.startswith("Passed") else "failed"
        is_skipped = result.startswith(("Skipped", "Not Run (Disabled)"))
        cases.append(Case(name, "skipped" if is_skipped else outcome))
    return cases if ends["first"] <= ends["last"] else None
