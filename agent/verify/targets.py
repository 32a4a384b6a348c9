"""Finds the failures that `--target` names."""

import fnmatch
import re
from collections.abc import Collection

from agent.errors import UsageError
from agent.text.wording import name_paths, shorten
from agent.verify.judge import TestRun

EVERYTHING = "*"
_SEPARATOR = re.compile(r"(\.py)?::|\.py$|/")


def untargeted(run: TestRun, patterns: Collection[str]) -> set[str]:
    """Returns the failures that may remain. Raises UsageError for a pattern that names no test."""
    if run.passed or EVERYTHING in patterns:
        return set()
    if not run.failures:
        raise UsageError(
            "--target needs the names of the failing tests, and this run gave none. "
            "Leave it out, and give --test a command that runs only the tests to mend."
        )
    known, others = {*run.results.tests, *run.failures}, set(run.failures)
    for pattern in patterns:
        if not (found := matching(pattern, known)):
            raise UsageError(
                f"--target {shorten(pattern, 200)!r} matches no test. "
                f"These fail: {name_paths(run.failures)}."
            )
        if all(run.results.tests.get(name) == "skipped" for name in found):
            raise UsageError(
                f"--target names only tests that are skipped: {name_paths(found)}. Make them run."
            )
        others -= found
    return others


def matching(pattern: str, names: Collection[str]) -> set[str]:
    """Prefers whole words, so that `test_1` does not also name `test_10`."""
    wanted = _dotted(pattern.removeprefix("./"))
    dotted = {name: _dotted(name) for name in names}
    if "*" in wanted or "?" in wanted:
        glob = f"*{wanted.replace('[', '[[]')}*"
        return {name for name, text in dotted.items() if fnmatch.fnmatchcase(text, glob)}
    whole = re.compile(rf"(?<!\w){re.escape(wanted)}(?!\w)")
    found = {name for name, text in dotted.items() if whole.search(text)}
    return found or {name for name, text in dotted.items() if wanted in text}


def _dotted(name: str) -> str:
    """pytest prints `tests/test_a.py::test_b`, and reports it as `tests.test_a::test_b`."""
    return _SEPARATOR.sub(".", name).rstrip(".")
