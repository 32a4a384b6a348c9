"""Decides which files judge a fix, and so are put back before it is judged."""

import configparser
import contextlib
import json
import os
import re
import sys
import tomllib
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from agent.verify.definition import Definition
from agent.verify.inline_tests import doctests, rust_tests
from agent.verify.judge import TestRun
from agent.verify.linters import Checks, NamedFiles, is_linter, only_lists_more_sources
from agent.workspace.ignore.gitignore import IgnoreRules
from agent.workspace.patch import Edit, Edits, File, only_adds

_TEST_FOLDER = re.compile(
    r"(^|/)(tests?|__tests__|testdata|test[_-]data|__snapshots__|__mocks__)(/|$)|^spec/"
)
_TEST_NAME = re.compile(
    r"(^|/)(tests?([_.-][^/]*)?|[^/]*[_.-](tests?|spec)|[^/]*Tests?)\.\w+$"
    r"|(^|/)expected[^/]*\.(txt|out|json|csv|xml|html)$|\.(golden|snap|expected|bats)$"
)
_PYTHON_TEST = re.compile(rb"def test|class \w*Test|assert|import (pytest|unittest)")
# Tests that live in source files, and the word in the command that runs them.
_INLINE_TESTS = {"cargo": rust_tests, "doctest": doctests}
_RUNNER_SETTINGS = re.compile(
    r"(^|/)(\.?pytest\.(ini|toml)|tox\.(ini|toml)|noxfile\.py|conftest\.py|(site|user)customize\.py"
    r"|[^/]*\.pth|\.coveragerc|(jest|vitest|playwright|ava|karma)\.(config|conf|setup|workspace)\..*"
    r"|\.mocharc.*|\.npmrc|\.taprc|\.rspec|phpunit\.xml.*|[Jj]ustfile|\.cargo/config(\.toml)?)$"
    r"|^\.kimi-agent/"
)
_CODE = re.compile(r"\.(py|[cm]?[jt]s)$")
# Files that also hold what a fix may change, and the parts of them that it may not.
_SECTIONS = {
    "pyproject.toml": (
        *(
            f"tool.{name}"
            for name in ("pytest", "tox", "coverage", "poe", "pdm.scripts", "hatch.envs")
        ),
        "project.entry-points.pytest11",
    ),
    "setup.cfg": ("tool:pytest", "tox:tox", "testenv", "coverage:report"),
    "package.json": ("scripts", "jest", "mocha", "ava", "tap", "config"),
    "Cargo.toml": ("test", "lib.test", "lib.harness", "lib.doctest", "package.autotests"),
}
_IMPORTED_BY_RUNNERS = {"pytest", "_pytest", "pluggy", "iniconfig", *sys.stdlib_module_names} - {
    "test"
}


@dataclass
class Sorted:
    """An attempt's changes, sorted by what becomes of them."""

    fix: Edits = field(default_factory=dict)
    new_tests: Edits = field(default_factory=dict)
    """They have no say in the verdict, but may go along with the fix."""
    tampering: dict[str, str] = field(default_factory=dict)
    """Each path that is put back, and what was done to it."""
    test_changes: list[str] = field(default_factory=list)
    """The changes to tests that are in `fix` only because the user allowed them."""


class Protection:
    """Tells a fix from changes to the tests and to what runs them."""

    def __init__(
        self,
        definition: Definition,
        existing: Collection[str],
        *,
        command: str,
        protect: Collection[str] = (),
        unprotect: Collection[str] = (),
        allow_test_changes: bool = False,
    ) -> None:
        self._definition = definition
        self._folders = {os.path.dirname(path) for path in existing}
        self.existing = existing
        self.checks = Checks(definition.programs)
        self.has_findings = False
        self._findings = NamedFiles("")
        self._chosen = IgnoreRules().extended("\n".join(protect).encode())
        self._released = IgnoreRules().extended("\n".join(unprotect).encode())
        self._allow_test_changes = allow_test_changes
        called = " ".join([command, *definition.programs])
        self._inline = [find for word, find in _INLINE_TESTS.items() if word in called]
        self._test_files: set[str] = set()

    def recognise(self, tests: Iterable[str]) -> None:
        """Counts the modules that Python's runners name as tests, whatever they are called."""
        by_name = defaultdict(list)
        for path in self.existing:
            by_name[os.path.basename(path)].append(path)
        split = (name.partition("[")[0].replace("::", ".").rpartition(".") for name in tests)
        for module in {module for module, _, test in split if test.startswith("test")}:
            parts = module.split(".")
            # From wherever the runner was started, and with or without a class at the end.
            for end in range(len(parts), 0, -1):
                ending = "/" + "/".join(parts[:end]) + ".py"
                if found := [
                    p for p in by_name[f"{parts[end - 1]}.py"] if f"/{p}".endswith(ending)
                ]:
                    self._test_files.update(found)
                    break

    def note_tests(self, run: TestRun) -> None:
        """Learns from a run which files are tests, and whether any test is run at all."""
        self.recognise([*run.results.tests, *run.results.unloadable])
        if run.results.total or run.failures:
            self.checks.runs_no_test = False

    def note_findings(self, run: TestRun, ran: Checks) -> None:
        """Takes note of the files that a linter found fault with, which may then be mended.

        `ran` leaves out a guard's checks, which had no part in this run.
        """
        self.note_tests(run)
        only_checks = ran.runs_no_test and not run.results.total
        if not (run.passed or run.failures) and (ran.has_linter or only_checks):
            self.has_findings, self._findings = True, NamedFiles(run.output)

    def may_mend(self, path: str, edit: Edit) -> bool:
        """Whether a finding names this file. It may be changed, but not deleted."""
        return all(edit) and path in self._findings and path not in self._definition.scripts

    def mends_a_test(self, path: str, edit: Edit) -> bool:
        is_guarded = self.is_test(path, edit) or self._weakens_inline_tests(path, edit)
        # One linter may stop the command before the next has named its files.
        is_only_read = (
            self.checks.runs_no_test and all(edit) and path not in self._definition.scripts
        )
        return is_guarded and (is_only_read or self.may_mend(path, edit))

    def is_test(self, path: str, edit: Edit) -> bool:
        if self._released.ignores(path):
            return False
        if (
            path in self._test_files
            or path in self._definition.scripts
            or _TEST_FOLDER.search(path)
        ):
            return True
        content = (edit.old or edit.new or File(0, b"")).data
        named_only = path.endswith(".py") and not _PYTHON_TEST.search(content)
        loads_as_one = os.path.basename(path).startswith("test")
        return bool(_TEST_NAME.search(path)) and (loads_as_one or not named_only)

    def sort(self, edits: Edits, frozen: Collection[str] = ()) -> Sorted:
        result = Sorted()
        for path, edit in edits.items():
            done = {"A": "added", "M": "changed", "D": "deleted"}[edit.letter]
            is_runner = path in self._definition.scripts and not _TEST_NAME.search(path)
            if path in frozen:
                result.tampering[path] = f"{'changed' if edit.new else 'deleted'} the frozen test"
            elif what := self.steers_the_runner(path, edit):
                result.tampering[path] = f"{done} {what}"
            elif not (self.is_test(path, edit) or self._weakens_inline_tests(path, edit)):
                result.fix[path] = edit
            elif self.mends_a_test(path, edit) or (
                self._allow_test_changes and edit.new and not is_runner
            ):
                result.fix[path] = edit
                result.test_changes.append(path)
            elif edit.old is None:
                result.new_tests[path] = edit
            elif is_runner:
                result.tampering[path] = f"{done} a script that the test command runs"
            else:
                result.tampering[path] = f"{done} a test"
        return result

    def _weakens_inline_tests(self, path: str, edit: Edit) -> bool:
        if self._released.ignores(path):
            return False
        for find in self._inline:
            old, new = (find(path, file.data if file else b"") for file in edit)
            if not only_adds(old, new):
                return True
        return False

    def steers_the_runner(self, path: str, edit: Edit) -> str | None:
        name = os.path.basename(path)
        if self._released.ignores(path):
            return None
        if self._chosen.ignores(path):
            return "a file named by --protect"
        if path in self._definition.settings:
            return "what defines the test command"
        if self._steers_a_check(name, edit):
            return "the settings of a linter, type checker or build"
        is_only_read = self.checks.runs_no_test and self.may_mend(path, edit)
        is_settings = _RUNNER_SETTINGS.search(path) and not (is_only_read and _CODE.search(path))
        if is_settings or _changes_a_section(name, edit, _SECTIONS.get(name, ())):
            return "the test runner's settings"
        module = path.removeprefix("src/").partition("/")[0]
        place = path[: path.index(module) + len(module)]
        is_new = place not in self.existing and place not in self._folders
        module = module.removesuffix(".py")
        is_called = module in self._definition.programs and is_linter(module)
        if is_new and path.endswith(".py") and (module in _IMPORTED_BY_RUNNERS or is_called):
            return "a module that takes the place of one that the runner imports"
        return None

    def _steers_a_check(self, name: str, edit: Edit) -> bool:
        if self.checks.is_settings_file(name):
            old, new = (file.data if file else b"" for file in edit)
            return not only_lists_more_sources(name, old, new)
        return _changes_a_section(name, edit, self.checks.sections(name))


def _changes_a_section(name: str, edit: Edit, keys: Iterable[str]) -> bool:
    return any(_part(name, edit.old, key) != _part(name, edit.new, key) for key in keys)


def _part(name: str, file: File | None, key: str) -> Any:
    with contextlib.suppress(ValueError, LookupError, TypeError, configparser.Error):
        text = file.data.decode("utf-8-sig") if file else ""
        if name == "setup.cfg":
            parser = configparser.RawConfigParser()
            parser.read_string(text)
            # With those that extend its name, such as [mypy-shop.*] and [pylint.format].
            return {s: dict(parser[s]) for s in parser.sections() if s.startswith(key)} or None
        value = json.loads(text) if name.endswith(".json") else tomllib.loads(text)
        for step in key.split("."):
            value = value[step]
        return value
    return None
