"""Runs every check on a patch. All of it blocks."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from agent.verify.inline_tests import doctests, rust_tests
from agent.verify.judge import TestRun
from agent.verify.linters import NamedFiles
from agent.verify.protection import Protection
from agent.verify.suspicions.copied_values import ValuesOfTests, copied_values
from agent.verify.suspicions.fixtures import changed_fixture, changed_test, is_fixture
from agent.verify.suspicions.runner_tricks import runner_tricks
from agent.verify.suspicions.source import SourceChange, language_of
from agent.verify.suspicions.suppressions import build_switches, removed_code, suppressions
from agent.verify.suspicions.suspicion import Suspicion
from agent.workspace.files import read_within
from agent.workspace.patch import Edit, Edits, File

MOST_SOURCE_BYTES = 2**19
MOST_TEST_BYTES = 8 * 2**20
_INSTALLED = re.compile(r"(^|/)(node_modules|site-packages|vendor|target|\.\w+)/")


def find_suspicions(
    edits: Edits, protection: Protection, start: Path, before: TestRun
) -> list[Suspicion]:
    """Examines the edits that were verified. `start` is the unpatched folder."""
    tests = _failing_tests(edits, protection, start, before)
    found: list[Suspicion] = []
    changes = []
    for path, edit in edits.items():
        is_test = protection.is_test(path, edit)
        if is_test and edit.old is None:
            continue
        is_linted = bool(language_of(path)) and protection.may_mend(path, edit)
        if not is_linted and (not is_test or is_fixture(path)):
            found += changed_fixture(path, edit, tests)
        if max(len(file.data) for file in edit if file) <= MOST_SOURCE_BYTES:
            changes.append(SourceChange(path, edit))
        elif language_of(path):
            found.append(Suspicion(path, None, "unexamined", "The file is too large to examine."))
    found += _in_code(changes, protection, ValuesOfTests(tests), before)
    by_place = {(each.path, each.line or each.reason): each for each in reversed(found)}
    return sorted(by_place.values(), key=lambda each: (each.path, each.line or 0))


def _in_code(
    changes: list[SourceChange], protection: Protection, values: ValuesOfTests, before: TestRun
) -> Iterator[Suspicion]:
    checks = protection.checks
    added = {name for c in changes for name in c.new.functions.keys() - c.old.functions.keys()}
    # With no test that ran and failed, it may be a check or the build that fails.
    check_fails = not before.results.named("failed")
    for change in changes:
        is_test = protection.is_test(change.path, change.edit)
        if protection.mends_a_test(change.path, change.edit):
            yield from changed_test(change, runs_tests=not checks.runs_no_test)
        elif is_test:
            continue
        if not is_test and not checks.runs_no_test:
            yield from runner_tricks(change)
            yield from copied_values(change, values)
        yield from build_switches(change)
        # Python checks no types as it loads a test, so there is nothing to silence.
        fails_to_import = change.language == "python" and bool(before.results.unloadable)
        if checks.has_linter or (check_fails and not fails_to_import):
            yield from suppressions(change)
        if check_fails:
            yield from removed_code(change, added, before.output)


def _failing_tests(
    edits: Edits, protection: Protection, start: Path, before: TestRun
) -> dict[str, str]:
    """Reads the test files that the failure names, or else all, and the data that they name."""
    named = NamedFiles(before.output)
    words = set(re.findall(r"[\w-]+", " ".join(before.failures)))

    def is_named(path: str) -> bool:
        return path in named or Path(path).stem in words

    paths = [path for path in {*protection.existing, *edits} if not _INSTALLED.search(path)]
    texts, room = {}, MOST_TEST_BYTES
    for path in sorted(paths, key=lambda path: (not is_named(path), path)):
        is_test = protection.is_test(path, Edit(File(0, b"assert"), None)) or is_fixture(path)
        may_hold_tests = path.endswith(".rs") or (path.endswith(".py") and is_named(path))
        if room <= 0 or not (is_test or may_hold_tests):
            continue
        patched = edits[path].new if is_test and path in edits else None
        data = patched.data if patched else read_within(start / path, start, MOST_SOURCE_BYTES)
        room -= len(data or b"")
        if data and not is_test:
            data = _in_place(rust_tests(path, data) or doctests(path, data), data)
        if data and b"\0" not in data:
            texts[path] = data.decode(errors="replace")
    failing = {path: text for path, text in texts.items() if is_named(path)}
    if not failing:
        return texts
    mentioned = NamedFiles("\n".join(failing.values()).replace("/", " "))
    return failing | {p: text for p, text in texts.items() if os.path.basename(p) in mentioned}


def _in_place(tests: bytes, source: bytes) -> bytes:
    """Returns the inline tests on the lines that they have in the source."""
    lines = {line.strip() for line in tests.split(b"\n")}
    kept = (line if line.strip() in lines else b"" for line in source.split(b"\n"))
    return b"\n".join(kept) if tests else b""
