"""Tells build products and caches from a fix."""

import re
from collections.abc import Collection
from pathlib import Path

from agent.workspace.ignore.excludes import Excludes
from agent.workspace.ignore.generated import BUILD_ARTEFACTS
from agent.workspace.patch import Edit

SOURCE = re.compile(r"\.(pyi?|[cm]?[jt]sx?|[ch](pp)?|cc|go|rs|rb|java|kt|cs|php|sh|swift)$")
_PROGRAM_MARKS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"!<arch>\n")


class BuildArtefacts:
    """Decides which changed files are left out of a patch."""

    def __init__(self, checkout: Path, start: Path, tracked: Collection[str]) -> None:
        """The ignore rules are those of `start`, which the agent cannot change."""
        self.made_by_tests: set[str] = set()
        self._tracked = tracked
        self._excludes = Excludes(checkout, start, "\n".join(BUILD_ARTEFACTS).encode())

    def holds(self, path: str, edit: Edit) -> bool:
        # A test command may run a formatter, and that makes no artefacts of the source.
        made = path in self.made_by_tests and not (edit.old and SOURCE.search(path))
        if made or path in self._tracked:
            return made
        if edit.old is None and edit.new and edit.new.data.startswith(_PROGRAM_MARKS):
            return True
        return self.ignores(path)

    def ignores(self, path: str) -> bool:
        return path not in self._tracked and self._excludes.ignores(path)
