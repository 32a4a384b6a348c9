"""Reads JUnit XML as a stream. Of each test only the name and the outcome are kept."""

import logging
from dataclasses import dataclass
from typing import Literal
from xml.parsers import expat

logger = logging.getLogger(__name__)

MOST_LEVELS = 1000
_LONGEST_REASON = 2000


@dataclass(slots=True)
class JunitCase:
    """One test of a report."""

    name: str
    outcome: Literal["passed", "failed", "skipped", "unloadable"] = "passed"
    reason: str = ""
    """Why the test was skipped."""


def read_cases(report: bytes) -> list[JunitCase] | None:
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
        self.cases: list[JunitCase] = []
        self.has_suite = False
        self._open: list[str] = []
        self._in_class = False

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        parent = self._open[-1] if self._open else None
        self._open.append(tag)
        if len(self._open) > MOST_LEVELS or not (parent or tag in ("testsuites", "testsuite")):
            raise ValueError("not JUnit")
        self.has_suite |= tag == "testsuite"
        if tag == "testcase":
            group, name = attributes.get("classname", ""), attributes.get("name", "")
            self._in_class = bool(group)
            self.cases.append(JunitCase(f"{group}::{name}" if group and name else group or name))
        elif parent == "testcase":
            self._note(self.cases[-1], tag, attributes.get("message", ""))

    def end(self, tag: str) -> None:
        self._open.pop()

    def text(self, text: str) -> None:
        """Collects the reason for a skip. For a whole module, pytest gives it only in the text."""
        if self._open[-2:] == ["testcase", "skipped"]:
            case = self.cases[-1]
            case.reason = (case.reason + text)[:_LONGEST_REASON]

    def _note(self, case: JunitCase, tag: str, message: str) -> None:
        if tag == "skipped" and case.outcome == "passed":
            case.outcome, case.reason = "skipped", f"{message[:_LONGEST_REASON]} "
        elif tag in ("failure", "error") and case.outcome in ("passed", "skipped"):
            case.outcome = (
                "unloadable" if "collection" in message and not self._in_class else "failed"
            )
