"""Checkpoints round a turn."""

import asyncio
import contextlib
import os
import threading

from agent.checkpoints.coverage import CACHE
from agent.checkpoints.entries import Changes, is_folder
from agent.checkpoints.flags import flag
from agent.checkpoints.scan import Cancelled
from agent.checkpoints.store import Store, Taken, Turn
from agent.checkpoints.timeline import unsaved
from agent.protocol import Emit, FilesChanged, Notice
from agent.store.sessions import SessionStore
from agent.text import name_paths, shorten, well_formed
from agent.workspace.repository import find_repository

# The walk competes for the interpreter, so it waits until the first request is on its way.
_HEAD_START_SECONDS = 0.25


class TurnRecorder:
    """The first checkpoint is taken while the model thinks. Changes wait until it is done."""

    def __init__(
        self, store: Store, sessions: SessionStore, session: str, turn: str, prompt: str, emit: Emit
    ) -> None:
        self._store = store
        self._sessions = sessions
        self._turn = Turn(session, turn, shorten(" ".join(prompt.split()), 70))
        self._emit = emit
        self._needed = asyncio.Event()
        self._cancel = threading.Event()
        self._git_history = self._git_history_stamp()
        self._first = asyncio.create_task(self._take_first())

    async def before_change(self) -> None:
        self._needed.set()
        await asyncio.shield(self._first)

    async def changed_in_session(self) -> list[str]:
        """By any means, since the first of its turns that still has a checkpoint."""
        await asyncio.wait([self._first])  # A short turn may have ended it early.
        return list(_describe(await asyncio.to_thread(self._changes_in_session)).files)

    def _changes_in_session(self) -> Changes:
        store = self._store
        with store.locked("take a checkpoint"):
            own = (turn.before for turn in store.turns if turn.session == self._turn.session)
            first, now = next(filter(None, own), None), store.take().checkpoint
            return store.objects.changes(first, now) if first else {}

    async def finish(self) -> None:
        could_change = self._needed.is_set() and self._first.done()
        self._cancel.set()
        self._needed.set()
        with contextlib.suppress(Cancelled):
            await self._first
        changes = await asyncio.to_thread(self._close_turn, could_change)
        if changes:
            self._emit(_describe(changes))

    async def _take_first(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._needed.wait(), _HEAD_START_SECONDS)
        if self._cancel.is_set():
            return
        taken = await asyncio.to_thread(self._open_turn)
        named = {p: why for p, why in taken.newly_skipped.items() if why != CACHE and p != b".git"}
        if named:
            self._emit(Notice(well_formed(f"Undo will not cover {name_paths(named)}.")))

    def _open_turn(self) -> Taken:
        store = self._store
        with store.locked("take a checkpoint"):
            taken = store.take(self._cancel)
            for turn in store.turns:
                ours = turn.session == self._turn.session
                if (
                    turn.before
                    and not turn.after
                    and (ours or not self._sessions.in_use(turn.session))
                ):
                    turn.after, turn.killed = taken.checkpoint, True
            self._turn.before = taken.checkpoint
            store.turns.append(self._turn)
            store.save()
        return taken

    def _close_turn(self, could_change: bool) -> Changes:
        store, turn = self._store, self._turn
        with store.locked("take a checkpoint"):
            # If nothing ran that could change a file, any change is the user's.
            turn.after = store.take().checkpoint if could_change and turn.before else turn.before
            turn.git_moved = could_change and self._git_history != self._git_history_stamp()
            store.turns = [*(other for other in store.turns if other.id != turn.id), turn]
            store.save()
            if not (turn.before and turn.after):
                return {}
            changes = store.objects.changes(turn.before, turn.after)
            store.collect(turn.after)
            return changes

    def _git_history_stamp(self) -> int | None:
        repository = find_repository(self._store.workspace)
        with contextlib.suppress(OSError):
            return os.stat(repository.git_folder / "logs/HEAD").st_size if repository else None
        return None


def _describe(changes: Changes) -> FilesChanged:
    def shown(path: bytes | str) -> str:
        return well_formed(os.fsdecode(path))

    files = {
        shown(path): change.letter
        for path, change in changes.items()
        if not change.skipped and not all(entry is None or is_folder(entry) for entry in change)
    }
    return FilesChanged(
        files,
        {shown(path): reason for path, reason in unsaved(changes).items()},
        {shown(path): reason for path, reason in flag(changes).items()},
    )
