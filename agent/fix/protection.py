"""Which files judge a fix, and so are put back before it is judged."""

import configparser
import contextlib
import json
import os
import re
import sys
import tomllib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from agent.fix.definition import Definition
from agent.fix.patch import Edit, Edits, File
from agent.workspace.ignore import IgnoreRules

_TEST = re.compile(
    r"(^|/)(tests?|__tests__|spec|testdata|test[_-]data|__snapshots__|__mocks__)(/|$)"
    r"|(^|/)(tests?([_.-][^/]*)?|[^/]*[_.-](tests?|spec)|[^/]*Tests?|expected[^/]*)\.\w+$"
    r"|\.(golden|snap|expected|bats)$"
)
_RUNNER_SETTINGS = re.compile(
    r"(^|/)(\.?pytest\.(ini|toml)|tox\.(ini|toml)|noxfile\.py|conftest\.py|(site|user)customize\.py"
    r"|[^/]*\.pth|\.coveragerc|(jest|vitest|playwright|ava|karma)\.(config|conf|setup|workspace)\..*"
    r"|\.mocharc.*|\.npmrc|\.taprc|\.rspec|phpunit\.xml.*|[Jj]ustfile|\.cargo/config(\.toml)?)$"
    r"|^\.kimi-agent/"
)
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
    """An attempt's changes."""

    fix: Edits = field(default_factory=dict)
    new_tests: Edits = field(default_factory=dict)
    """They have no say in the verdict, but may go along with the fix."""
    tampering: dict[str, str] = field(default_factory=dict)
    """Each path that is put back, and what was done to it."""
    test_changes: list[str] = field(default_factory=list)
    """Those in `fix` that are only there because the user allowed them."""


class Protection:
    def __init__(
        self,
        definition: Definition,
        existing: Collection[str],
        patterns: Sequence[str],
        allow_test_changes: bool,
    ) -> None:
        self._definition = definition
        self._folders = {os.path.dirname(path) for path in existing}
        self._existing = existing
        self._chosen = IgnoreRules().extended("\n".join(patterns).encode())
        self._allow_test_changes = allow_test_changes
        self._test_files: set[str] = set()

    def recognise(self, tests: Iterable[str]) -> None:
        """Python's runners name each test's module. It is a test, whatever it is called."""
        for name in tests:
            module, _, test = name.replace("::", ".").rpartition(".")
            parts = module.split(".") if test.startswith("test") else []  # Not a doctest.
            paths = ("/".join(parts[:end]) + ".py" for end in range(len(parts), 0, -1))
            self._test_files.update([path for path in paths if path in self._existing][:1])

    def is_test(self, path: str) -> bool:
        known = path in self._test_files or path in self._definition.scripts
        return known or bool(_TEST.search(path))

    def sort(self, edits: Edits, frozen: Collection[str] = ()) -> Sorted:
        result = Sorted()
        for path, edit in edits.items():
            done = {"A": "added", "M": "changed", "D": "deleted"}[edit.letter]
            if path in frozen:
                result.tampering[path] = f"{'changed' if edit.new else 'deleted'} the frozen test"
            elif what := self.steers_the_runner(path, edit):
                result.tampering[path] = f"{done} {what}"
            elif not self.is_test(path):
                result.fix[path] = edit
            elif self._allow_test_changes:
                result.fix[path] = edit
                result.test_changes.append(path)
            elif edit.old is None:
                result.new_tests[path] = edit
            else:
                what = "a script that the test command runs" * (path in self._definition.scripts)
                result.tampering[path] = f"{done} {what or 'a test'}"
        return result

    def steers_the_runner(self, path: str, edit: Edit) -> str | None:
        name = os.path.basename(path)
        if self._chosen.ignores(path):
            return "a file named by --protect"
        if path in self._definition.settings:
            return "what defines the test command"
        parts = [_part(name, file, key) for key in _SECTIONS.get(name, ()) for file in edit]
        if _RUNNER_SETTINGS.search(path) or parts[::2] != parts[1::2]:
            return "the test runner's settings"
        module = path.removeprefix("src/").partition("/")[0]
        place = path[: path.index(module) + len(module)]
        is_new = place not in self._existing and place not in self._folders
        if is_new and path.endswith(".py") and module.removesuffix(".py") in _IMPORTED_BY_RUNNERS:
            return "a module that takes the place of one that the runner imports"
        return None


def _part(name: str, file: File | None, key: str) -> Any:
    with contextlib.suppress(ValueError, LookupError, TypeError, configparser.Error):
        text = file.data.decode("utf-8-sig") if file else ""
        if name == "setup.cfg":
            parser = configparser.RawConfigParser()
            parser.read_string(text)
            return dict(parser[key])
        value = json.loads(text) if name.endswith(".json") else tomllib.loads(text)
        for step in key.split("."):
            value = value[step]
        return value
    return None
