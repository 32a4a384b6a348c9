"""Reads JUnit XML as a stream. Of each test only the name and the outcome are kept."""

import logging
from dataclasses import dataclass
from typing import Literal
from xml.parsers import expat

logger = logging.getLogger(__name__)

MOST_LEVELS = 1000
_LONGEST_REASON = 2000
# What Maven and Gradle call the failure of a class that ran none of its tests.
_WHOLE_CLASS = ("", "initializationError", "classMethod", "executionError")

Outcome = Literal["passed", "failed", "skipped", "unloadable", "empty"]
"""The last two are said of a file or a package: it did not load, or it holds no tests."""


@dataclass(slots=True)
class Case:
    """One test of a report."""

    name: str
    outcome: Outcome = "passed"
    reason: str = ""
    """Why the test was skipped."""


def read_cases(report: bytes) -> list[Case] | None:
    """Returns a report's tests, or None unless it is a whole report with a suite in it."""
    reader, parser = _ReportReader(), expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = reader.start, reader.end
    parser.CharacterDataHandler = reader.text
    try:
        parser.Parse(report, True)
    except (expat.ExpatError, LookupError, ValueError) as error:
        logger.info(
            "An XML file from the test run is not a whole JUnit report: %s", type(error).__name__
        )
        return None
    return reader.cases if reader.has_suite else None


class _ReportReader:
    """Handles expat's events for one report."""

    def __init__(self) -> None:
        self.cases: list[Case] = []
        self.has_suite = False
        self._open: list[str] = []
        self._group = ""
        self._is_whole_class = False

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        parent = self._open[-1] if self._open else None
        self._open.append(tag)
        if len(self._open) > MOST_LEVELS or not (parent or tag in ("testsuites", "testsuite")):
            raise ValueError("not JUnit")
        self.has_suite |= tag == "testsuite"
        if tag == "testcase":
            group, name = attributes.get("classname", ""), attributes.get("name", "")
            is_named_as_class = name == group and name.rpartition(".")[2][:1].isupper()
            self._group, self._is_whole_class = group, name in _WHOLE_CLASS or is_named_as_class
            self.cases.append(Case(f"{group}::{name}" if group and name else group or name))
        elif parent == "testcase":
            self._note(self.cases[-1], tag, attributes.get("message", ""))

    def end(self, tag: str) -> None:
        self._open.pop()

    def text(self, text: str) -> None:
        """Collects the reason for a skip. For a whole module, pytest gives it only in the text."""
        if self._open[-2:] == ["testcase", "skipped"]:
            case = self.cases[-1]
            case.reason = (case.reason + text)[:_LONGEST_REASON]

    def _note(self, case: Case, tag: str, message: str) -> None:
        if tag == "skipped" and case.outcome == "passed":
            case.outcome, case.reason = "skipped", f"{message[:_LONGEST_REASON]} "
        elif tag in ("failure", "error") and case.outcome in ("passed", "skipped"):
            case.outcome = "failed"
            if self._group and self._is_whole_class:
                case.name, case.outcome = self._group, "unloadable"
            elif not self._group and "collection" in message:
                case.outcome = "unloadable"
