"""Git's ignore rules, without git."""

import contextlib
from dataclasses import dataclass

from pathspec import GitIgnoreSpec

from agent.text import decode


@dataclass(frozen=True)
class IgnoreRules:
    """Paths are relative to the workspace; a folder's ends in a slash."""

    _layers: tuple[tuple[str, str, GitIgnoreSpec], ...] = ()

    def extended(self, content: bytes, below: str = "", above: str = "") -> "IgnoreRules":
        """Add the file of the folder `below`, or of the one that sees the workspace as `above`."""
        decoded, spec = decode(content), GitIgnoreSpec([])
        for line in decoded.text.splitlines() if decoded else []:
            with contextlib.suppress(ValueError):  # Git, too, passes over a malformed line.
                spec += GitIgnoreSpec.from_lines([line])
        return IgnoreRules((*self._layers, (below, above, spec)))

    def ignores(self, path: str) -> bool:
        for below, above, spec in reversed(self._layers):  # The nearest file has the last word.
            verdict = spec.check_file(above + path.removeprefix(below)).include
            if verdict is not None:
                return verdict
        return False
