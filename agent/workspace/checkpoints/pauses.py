"""Tells when a file changed, and so whether one of the turn's commands can have done it."""

import contextlib
import os
import time
from collections.abc import Collection, Iterable
from pathlib import Path

from agent.workspace.ignore.folders import GIT, can_be_rebuilt

# A look through the whole workspace may take this long, and this share of the pauses besides.
_FREE_SECONDS, _SHARE_OF_PAUSES = 0.003, 0.02
_SECONDS_PER_ENTRY, _THREAD_SECONDS = 3e-6, 5e-4
# Files are stamped by a clock that lags, so a command's first change may seem to come before it.
_LAG_NS = 20_000_000


class Pauses:
    """The times in a turn at which none of its commands ran."""

    def __init__(self, workspace: Path) -> None:
        self._workspace = os.fsencode(workspace) + b"/"
        self._spans: list[range] = []
        self._unseen: list[range] = []
        self._since: int | None = None
        self._cost = 0.0

    def begin(self) -> None:
        self._since = self._since or time.time_ns()

    def end(self) -> None:
        if self._since:
            now = time.time_ns()
            self._spans.append(range(self._since, now - _LAG_NS))
            self._unseen.append(range(self._since, now))
        self._since = None

    def expect(self, entries: int) -> None:
        self._cost = entries * _SECONDS_PER_ENTRY

    @property
    def is_worth_a_look(self) -> bool:
        paused = sum(map(len, self._unseen)) / 1e9
        return bool(self._unseen) and self._cost <= _FREE_SECONDS + paused * _SHARE_OF_PAUSES

    @property
    def is_quicker_than_a_thread(self) -> bool:
        return self._cost <= _THREAD_SECONDS

    def look(self, skipped: Collection[bytes]) -> list[bytes]:
        """Returns the files that changed in a pause since the last look."""
        spans, self._unseen = self._unseen, []
        found, pending, seen = [], [b""], 0
        while pending:
            folder = pending.pop()
            with contextlib.suppress(OSError), os.scandir(self._workspace + folder) as scan:
                entries = {os.fsdecode(entry.name): entry for entry in scan}
                if folder and can_be_rebuilt(os.fsdecode(folder.split(b"/")[-2]), entries):
                    continue
                seen += len(entries)
                entries.pop(GIT, None)
                for entry in entries.values():
                    path = folder + entry.name
                    if path in skipped:
                        continue
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(path + b"/")
                    elif _is_in(entry.stat(follow_symlinks=False).st_ctime_ns, spans):
                        found.append(path)
        self.expect(seen)
        return found

    def changed_in_one(self, paths: Iterable[bytes]) -> list[bytes]:
        """Returns those of the paths that certainly changed in a pause.

        Stamps in whole seconds prove nothing.
        """
        found = []
        for path in paths:
            with contextlib.suppress(OSError):
                changed = os.lstat(self._workspace + path).st_ctime_ns
                if changed % 10**9 and _is_in(changed, self._spans):
                    found.append(path)
        return found


def _is_in(moment: int, spans: list[range]) -> bool:
    return bool(spans) and moment >= spans[0].start and any(moment in span for span in spans)
