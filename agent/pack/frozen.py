"""Packs that were sent before. They are found by content and commit, whatever the path."""

import contextlib
from pathlib import Path

import msgspec

from agent.pack.ancestry import Ancestry
from agent.pack.layout import Entries, digest_of
from agent.pack.sources import Sources
from agent.paths import write_private

FORMAT_VERSION = 1
_MOST_KEPT = 16


class Frozen(msgspec.Struct):
    entries: Entries
    commit: str = ""
    """Where it was made, if in a repository."""
    version: int = FORMAT_VERSION


class Shelf:
    def __init__(self, root: Path, audience: str, budget: int) -> None:
        """A pack serves only the `audience` (endpoint and model) that has already seen it."""
        self._root = root
        self._prefix = digest_of(f"{audience} {budget}")

    def closest(self, sources: Sources, ancestry: Ancestry) -> Frozen | None:
        """The one with the most text still as it was; of equals, the last used.

        Its old text is sent too, so it must come from a commit that this checkout has.
        """
        digests = {path: digest_of(text) for path, text in sources.texts.items()}
        candidates = []
        for path in _by_last_use(self._root, f"{self._prefix}-*.json"):
            with contextlib.suppress(OSError, ValueError):  # It is only a cache.
                frozen = msgspec.json.decode(path.read_bytes(), type=Frozen)
                same = sum(
                    1 + len(entry.text) * (digests[name] == entry.digest)
                    for name, entry in frozen.entries.items()
                    if name in digests
                )
                if frozen.version == FORMAT_VERSION and same:
                    candidates.append((same, frozen))
        for _, frozen in sorted(candidates, key=lambda candidate: -candidate[0]):
            if not frozen.commit or ancestry.may_hold(frozen.commit):
                return frozen
        return None

    def discard(self, sources: Sources) -> None:
        """Every pack of this project, for any audience, so that no old text comes back."""
        for path in self._root.glob("*.json"):
            with contextlib.suppress(OSError, ValueError):
                names = msgspec.json.decode(path.read_bytes(), type=Frozen).entries.keys()
                if 2 * len(names & sources.texts.keys()) >= min(len(names), len(sources.texts)):
                    path.unlink()

    def put(self, frozen: Frozen) -> None:
        data = msgspec.json.encode(frozen, order="sorted")
        write_private(self._root / f"{self._prefix}-{digest_of(data.decode())}.json", data, False)
        for stale in _by_last_use(self._root, "*.json")[_MOST_KEPT:]:
            stale.unlink(missing_ok=True)


def _by_last_use(folder: Path, pattern: str) -> list[Path]:
    times = {}
    for path in folder.glob(pattern):
        with contextlib.suppress(OSError):
            times[path] = path.stat().st_mtime_ns
    return sorted(times, key=times.__getitem__, reverse=True)
