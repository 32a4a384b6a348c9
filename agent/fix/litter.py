"""Telling build products and caches from a fix."""

import functools
import re
from collections.abc import Collection
from pathlib import Path

from agent.fix.patch import Edit
from agent.workspace.files import read_within
from agent.workspace.ignore import IgnoreRules
from agent.workspace.repository import find_repository, inherited_files

_ALWAYS = (
    *("*.py[cod]", "*.egg-info/", "*.dist-info/", ".coverage", ".coverage.*", "htmlcov/"),
    *(".hypothesis/", ".nyc_output/", ".eslintcache", "*.tsbuildinfo", ".cache/", "nohup.out"),
    *(
        "*.o",
        "*.class",
        "*.gcda",
        "*.gcno",
        "*.dSYM/",
        "*.bak",
        "*.log",
        "*.orig",
        "*.rej",
        "*.swp",
        "*~",
        ".DS_Store",
    ),
)
SOURCE = re.compile(r"\.(pyi?|[cm]?[jt]sx?|[ch](pp)?|cc|go|rs|rb|java|kt|cs|php|sh|swift)$")
_PROGRAM_MARKS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"!<arch>\n")


class Litter:
    def __init__(self, checkout: Path, start: Path, tracked: Collection[str]) -> None:
        """The ignore rules are those of `start`, which the agent cannot change."""
        self.made_by_tests: set[str] = set()
        self._start = start
        self._tracked = tracked
        rules = IgnoreRules().extended("\n".join(_ALWAYS).encode())
        if repository := find_repository(checkout):
            above = (
                "" if repository.root == checkout else f"{checkout.relative_to(repository.root)}/"
            )
            rules = rules.extended(_content(repository.common_folder / "info/exclude"), above=above)
        for path in inherited_files(checkout, ".gitignore"):
            rules = rules.extended(_content(path), above=f"{checkout.relative_to(path.parent)}/")
        self._outer_rules = rules
        self._rules_in = functools.cache(self._read_rules)

    def holds(self, path: str, edit: Edit) -> bool:
        # A test command may run a formatter, and that makes no litter of the source.
        made = path in self.made_by_tests and not (edit.old and SOURCE.search(path))
        if made or path in self._tracked:
            return made
        if edit.old is None and edit.new and edit.new.data.startswith(_PROGRAM_MARKS):
            return True
        return self.ignores(path)

    def ignores(self, path: str) -> bool:
        return path not in self._tracked and self._rules_in(path.rpartition("/")[0]).ignores(path)

    def _read_rules(self, folder: str) -> IgnoreRules:
        outer = self._rules_in(folder.rpartition("/")[0]) if folder else self._outer_rules
        below = f"{folder}/" if folder else ""
        return outer.extended(_content(self._start / folder / ".gitignore"), below=below)


def _content(path: Path) -> bytes:
    return read_within(path, path.parent, 2**20) or b""
