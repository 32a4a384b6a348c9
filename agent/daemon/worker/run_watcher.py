"""Shows a session that another process has open, such as `run`, by following its log."""

import asyncio
import contextlib
import itertools
import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from agent.errors import UsageError
from agent.protocol.events import Emit, Notice, Reset
from agent.session.replay import replay
from agent.storage.file_events import on_unlock, on_writes
from agent.storage.log import parse_record
from agent.storage.paths import is_locked
from agent.storage.records import Record, TurnEnded

logger = logging.getLogger(__name__)

_READ_ONLY = frozenset(
    f"session.{name}"
    for name in ("settings", "files", "export", "fork", "diff", "changes", "report", "unqueue")
)
_BEGAN = "Another kimi-agent has this session, so you can only watch. /diff and /fork work."
_ENDED = "The other kimi-agent has left. Your next message takes the session over."
_GATHER_SECONDS = 0.1


def stays_locked(log: Path) -> bool:
    """Waits for up to a second, since the holder may be the session's last worker, leaving."""
    for _ in range(20):
        if not is_locked(log):
            return False
        time.sleep(0.05)
    return True


class RunWatcher:
    """It never takes the log, so a script's next `run --continue` finds the session free."""

    def __init__(self, log: Path, show: Emit, on_change: Callable[[], None]) -> None:
        """`on_change` is called when the other process comes or goes."""
        self.is_watching = True
        self._log = log
        self._show = show
        self._on_change = on_change
        self._woken = asyncio.Event()
        self._awaits_unlock = False
        self._turn: list[Record] = []
        """The records since the last turn's end. A call's result is shown with their help."""
        self._events_shown = 0
        self._task = asyncio.create_task(self._follow())

    def stop(self) -> None:
        self._task.cancel()

    def refuse_changes(self, method: str) -> None:
        if method not in _READ_ONLY and is_locked(self._log):
            raise UsageError(
                "This session is in use by another kimi-agent, so you can only watch. "
                "Wait for that to end, or go on in a copy with /fork."
            )

    async def _follow(self) -> None:
        try:
            with open(self._log, "rb") as file, on_writes(self._log, self._woken.set) as patience:
                file.readline()
                self._show(Reset())
                self._catch_up(file, finished=False)
                self._announce()
                while True:
                    self._woken.clear()
                    self._look(file)
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(self._woken.wait(), patience)
                    await asyncio.sleep(_GATHER_SECONDS)
        except OSError as error:
            logger.warning("Cannot follow %s: %s", self._log, error)
            self._show(Notice(f"Cannot follow the session any more: {error.strerror}."))

    def _look(self, file: BinaryIO) -> None:
        is_held = is_locked(self._log)  # This comes first, so that no last record is missed.
        self._catch_up(file, finished=not is_held)
        if is_held and not self._awaits_unlock:
            self._awaits_unlock = True
            on_unlock(self._log, self._unlocked)
        if is_held != self.is_watching:
            self.is_watching = is_held
            self._announce()

    def _unlocked(self) -> None:
        self._awaits_unlock = False
        self._woken.set()

    def _announce(self) -> None:
        self._show(Notice(_BEGAN if self.is_watching else _ENDED))
        self._on_change()

    def _catch_up(self, file: BinaryIO, finished: bool) -> None:
        while line := file.readline():
            if not line.endswith(b"\n"):  # The rest of it is still being written.
                file.seek(-len(line), 1)
                break
            if record := parse_record(line):
                self._turn.append(record)
            if isinstance(record, TurnEnded):
                self._show_new_events(finished=True)
        self._show_new_events(finished)

    def _show_new_events(self, finished: bool) -> None:
        for event in itertools.islice(replay(self._turn, finished), self._events_shown, None):
            self._events_shown += 1
            self._show(event)
        if finished:
            self._turn, self._events_shown = [], 0
