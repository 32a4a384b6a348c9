"""Takes the checkpoints before, during and after a turn."""

import asyncio
import contextlib
import logging
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from agent.config.layers import load_settings, own_settings
from agent.config.settings import Settings
from agent.core.cancellation import delaying_cancellation
from agent.errors import UsageError
from agent.protocol.events import Emit, FilesChanged, Notice
from agent.storage.paths import Home
from agent.storage.sessions import SessionStore
from agent.text.escaping import well_formed
from agent.text.wording import count, in_one_line, name_paths
from agent.workspace.checkpoints.coverage import holds_data, worth_naming
from agent.workspace.checkpoints.entries import Changes, is_folder, parents, prefix_of, prefixed
from agent.workspace.checkpoints.flags import flag
from agent.workspace.checkpoints.pauses import Pauses
from agent.workspace.checkpoints.plan import unsaved
from agent.workspace.checkpoints.scan import Cancelled
from agent.workspace.checkpoints.store import CheckpointLimits, CheckpointStore, SavedTurn, Taken
from agent.workspace.files import is_real
from agent.workspace.git.history import head_of
from agent.workspace.git.real import RealRepository
from agent.workspace.git.record import RecordFile
from agent.workspace.git.repository import find_repository

logger = logging.getLogger(__name__)

# The walk competes for the interpreter, so it waits until the first request is on its way.
_HEAD_START_SECONDS = 0.25


class TurnRecorder:
    """Records a turn in one folder.

    The first checkpoint is taken while the model thinks. Changes wait until it is done.
    """

    def __init__(
        self,
        store: CheckpointStore,
        sessions: SessionStore,
        turn: SavedTurn,
        emit: Emit,
        *,
        isolated: bool,
        workspace: Path,
    ) -> None:
        """The store is the workspace's, or that of a folder which was added to it."""
        self.folder = store.workspace
        self.prefix = prefix_of(store.workspace, workspace)
        self._is_added = store.workspace != workspace
        if self._is_added:
            turn.folders = [os.fsencode(workspace)]
        self._store = store
        self._sessions = sessions
        self._turn = turn
        self._emit = emit
        self._watches_git = not (isolated or self._is_added)
        self._needed = asyncio.Event()
        self._cancel = threading.Event()
        self._pauses = Pauses(store.workspace)
        self._taken: Taken | None = None
        self._first = asyncio.create_task(self._take_first())
        self.git_record = RecordFile(store.git_record(turn))
        self.unsaved_data: dict[bytes, str] = {}
        """What the turn found there, no checkpoint holds, and no tool can make again."""
        self.has_background_work = False
        """If so, a change between commands may be the turn's own."""

    @property
    def _is_gone(self) -> bool:
        return self._is_added and not is_real(self.folder)

    def note_unprotected_data(self) -> None:
        self._turn.unprotected = True

    async def before_change(self) -> None:
        self._needed.set()
        await asyncio.shield(self._first)
        self._pauses.end()
        if not (self._taken and self._pauses.is_worth_a_look):
            return
        if self._pauses.is_quicker_than_a_thread:
            edited = self._pauses.look(self._taken.skipped)
        else:
            edited = await asyncio.to_thread(self._pauses.look, self._taken.skipped)
        if edited:
            await asyncio.to_thread(self._save_others_edits, edited)

    async def name_folders(self, folders: list[Path]) -> None:
        """Notes the added folders in the workspace's journal, so that undo finds them."""
        if (names := [os.fsencode(folder) for folder in folders]) != self._turn.folders:
            self._turn.folders = names
            await asyncio.to_thread(self._save_turn)

    async def note_tested(self) -> None:
        """Saves the files as the tests met them, so that a report can say what changed later."""
        if self._taken and not self._is_gone:
            await delaying_cancellation(asyncio.to_thread(self._save_tested))

    def _save_tested(self) -> None:
        self._turn.tested = None
        try:
            with self._store.locked("take a checkpoint"):
                self._turn.tested = self._store.take().checkpoint
                self._store.put(self._turn)
        except UsageError as error:  # Undo does not need it, so the turn goes on.
            logger.warning("The report will not know what changed after the tests: %s", error)

    def _save_turn(self) -> None:
        with self._store.locked("take a checkpoint"):
            self._store.put(self._turn)

    def forget_if_unchanged(self, added: "TurnRecorder") -> None:
        """Takes an added folder out of the turn, if its own recorder has ended with no change."""
        if added._turn.before == added._turn.after:
            own = os.fsencode(added.folder)
            self._turn.folders = [name for name in self._turn.folders if name != own]

    def pause(self) -> None:
        """Notes that no command of the turn runs from now until `before_change`."""
        self._pauses.begin()

    async def changed_in_session(self) -> list[str]:
        """Lists the files that changed since the session's oldest checkpoint."""
        await asyncio.wait([self._first])  # A short turn may have ended it early.
        if self._is_gone:
            return []
        changes = await asyncio.to_thread(self._changes_in_session)
        return list(self._describe(changes).files)

    def _changes_in_session(self) -> Changes:
        store = self._store
        with store.locked("take a checkpoint"):
            own = (turn.before for turn in store.turns if turn.session == self._turn.session)
            first, now = next(filter(None, own), None), store.take().checkpoint
            return store.objects.changes(first, now) if first else {}

    async def finish(self) -> FilesChanged | None:
        """Takes the last checkpoint, and returns what changed, if anything did."""
        could_change = self._needed.is_set() and self._first.done()
        self._cancel.set()
        self._needed.set()
        with contextlib.suppress(Cancelled):
            await self._first
        if self._is_gone:  # Its turn stays open, as after a kill, in case the folder only moved.
            return None
        changes, dropped = await asyncio.to_thread(self._close_turn, could_change)
        if dropped:
            room = f"To make room, the checkpoints of {count(dropped, 'old turn')} were dropped."
            self._emit(Notice(f"{room} `kimi-agent undo --list` shows how far back undo goes."))
        return self._describe(changes) if changes else None

    async def _take_first(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._needed.wait(), _HEAD_START_SECONDS)
        if self._cancel.is_set() or self._is_gone:
            return
        self._pauses.begin()
        self._taken = taken = await asyncio.to_thread(self._open_turn)
        self._pauses.expect(taken.entries)
        self.unsaved_data = {path: why for path, why in taken.skipped.items() if holds_data(why)}
        if notice := uncovered_notice(self.prefix, taken):
            self._emit(notice)

    def _open_turn(self) -> Taken:
        store = self._store
        with store.locked("take a checkpoint"):
            taken = store.take(self._cancel)
            for turn in store.turns:
                ours = turn.session == self._turn.session
                if turn.is_open and (ours or not self._sessions.in_use(turn.session)):
                    end_killed_turn(store, turn, taken)
            self._turn.before, self._turn.began = taken.checkpoint, time.time()
            if self._watches_git and (repository := find_repository(store.workspace)):
                self.git_record.watch(RealRepository(repository))
            store.put(self._turn)
        return taken

    def _save_others_edits(self, edited: list[bytes]) -> None:
        """Saves what somebody changed since the last command, which the next may overwrite."""
        store, turn = self._store, self._turn
        with store.locked("take a checkpoint"):
            previous, now = [turn.before, *turn.between][-1], store.take()
            assert previous
            self._blame_others(store.objects.changes(previous, now.checkpoint).keys() & edited)
            turn.between.append(now.checkpoint)
            store.put(turn)
        if not self.has_background_work:
            touched = {name for path in edited for name in (path, *parents(path))}
            skipped = {path: now.skipped[path] for path in touched & now.skipped.keys()}
            self.unsaved_data |= {path: why for path, why in skipped.items() if holds_data(why)}

    def _blame_others(self, paths: set[bytes]) -> None:
        if not self.has_background_work:
            self._turn.foreign = sorted({*self._turn.foreign, *self._pauses.changed_in_one(paths)})

    def _close_turn(self, could_change: bool) -> tuple[Changes, int]:
        """Takes the last checkpoint. Returns the changes, and how many old turns were dropped."""
        store, turn = self._store, self._turn
        with store.locked("take a checkpoint"):
            # If nothing ran that could change a file, any change is the user's.
            turn.after = store.take().checkpoint if could_change and turn.before else turn.before
            turn.began, turn.ended = turn.began or time.time(), time.time()
            if turn.before and not self._is_added:
                turn.head = head_of(store.workspace)
            if could_change:
                settle_git_record(store, turn)
            else:
                store.git_record(turn).unlink(missing_ok=True)
            changes = store.objects.changes(turn.before, turn.after or "") if turn.before else {}
            self._pauses.end()
            self._blame_others({path for path, (_, new) in changes.items() if not is_folder(new)})
            if turn.before != turn.after or not self._is_added:
                store.put(turn)
            else:  # Or undo in that folder would take back a turn that left it alone.
                store.remove(turn)
            return changes, store.collect(turn.after) if turn.after else 0

    def _describe(self, changes: Changes) -> FilesChanged:
        def shown(path: bytes | str) -> str:
            return well_formed(os.fsdecode(self.prefix + os.fsencode(path)))

        files = {
            shown(path): change.letter
            for path, change in changes.items()
            if not change.skipped and not all(entry is None or is_folder(entry) for entry in change)
        }
        return FilesChanged(
            files,
            {shown(path): reason for path, reason in unsaved(changes).items()},
            {shown(path): reason for path, reason in flag(changes, self.folder).items()},
        )


def uncovered_notice(prefix: bytes, taken: Taken) -> Notice | None:
    named = prefixed(prefix, worth_naming(taken.newly_skipped))
    return Notice(well_formed(f"Undo will not cover {name_paths(named)}.")) if named else None


def checkpoint_store(home: Home, workspace: Path, settings: Settings) -> CheckpointStore:
    limits = CheckpointLimits(
        settings.checkpoint_file_mb, settings.checkpoint_total_mb, settings.undo_exempt
    )
    return CheckpointStore(home, workspace, limits)


def store_of(home: Home, folder: Path) -> CheckpointStore:
    """Returns a folder's store, with the limits that a session in that folder would have."""
    try:
        settings = load_settings(home, folder).settings
    except UsageError:  # A turn may be what broke them.
        settings = own_settings(home)
    return checkpoint_store(home, folder, settings)


def new_turn(session: str, id: str, prompt: str) -> SavedTurn:
    return SavedTurn(session, id, in_one_line(prompt, 70))


@contextlib.contextmanager
def as_a_turn(store: CheckpointStore, prompt: str) -> Iterator[None]:
    """Records changes that are made outside any session, so that undo can take them back."""
    id = os.urandom(6).hex()
    turn = new_turn(f"applied-{id}", id, prompt)
    with store.locked("take a checkpoint"):
        turn.before, turn.began = store.take().checkpoint, time.time()
        store.put(turn)
        try:
            yield
        finally:
            turn.after, turn.ended = store.take().checkpoint, time.time()
            store.put(turn)


def end_killed_turn(store: CheckpointStore, turn: SavedTurn, now: Taken) -> None:
    turn.after, turn.ended, turn.killed = now.checkpoint, time.time(), True
    settle_git_record(store, turn)


def settle_git_record(store: CheckpointStore, turn: SavedTurn) -> None:
    if store.git_record(turn).exists() and (repository := find_repository(store.workspace)):
        RecordFile(store.git_record(turn)).settle(RealRepository(repository))
