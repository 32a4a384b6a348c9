"""Undo and redo: a turn's files and its part of the conversation move together."""

import contextlib
from datetime import datetime
from pathlib import Path

from agent.checkpoints.entries import Changes, restorable
from agent.checkpoints.store import Limits, Store, Turn
from agent.checkpoints.timeline import Moved, changes_of, move
from agent.config.layers import load_settings, own_settings
from agent.config.settings import Settings
from agent.core.history import live_turns
from agent.core.prompt import harness_note
from agent.errors import UsageError
from agent.paths import Home, folder_key
from agent.sandbox.storage import unfinished_git_note
from agent.store.log import SessionLog
from agent.store.records import Note, Rewound, TurnStarted
from agent.store.sessions import SessionStore


class NothingToMove(UsageError):
    exit_code = 1


def checkpoint_store(home: Home, workspace: Path, settings: Settings) -> Store:
    return Store(home, workspace, Limits(settings.checkpoint_file_mb, settings.checkpoint_total_mb))


class Rewinder:
    def __init__(self, home: Home, workspace: Path, session: str | None = None) -> None:
        """With `session`, only that session's turns count."""
        try:
            settings = load_settings(home, workspace).settings
        except UsageError:  # The turn may be what broke them.
            settings = own_settings(home)
        self._store = checkpoint_store(home, workspace, settings)
        self._git_storage = home.environments / folder_key(workspace) / "git"
        self._sessions = SessionStore(home.sessions, workspace)
        self._session = None if session is None else self._sessions.find(session).stem

    def move(self, undo: bool, force: bool = False, files_only: bool = False) -> Moved:
        verb = "undo" if undo else "redo"
        with self._store.locked(verb), contextlib.ExitStack() as cleanup:
            turn = self._choose(undo, verb)
            self._refuse_during_a_turn(verb)
            log = self._sessions.open_if_stored(turn.session)
            if log:
                cleanup.callback(log.close)
            return self._move(turn, log, undo, force, files_only)

    def move_turn(self, log: SessionLog, id: str, undo: bool, force: bool) -> Moved | None:
        """For the process that has the log. None if only the conversation could move."""
        verb = "undo" if undo else "redo"
        with self._store.locked(verb):
            turns = [t for t in self._store.turns if (t.session, t.id) == (log.header.id, id)]
            if turns and turns[0].undone != undo:
                self._refuse_during_a_turn(verb, but=log.header.id)
                return self._move(turns[0], log, undo, force, files_only=False)
        log.append(Rewound(id, undo))
        return Moved(turns[0]) if turns else None

    def _move(
        self, turn: Turn, log: SessionLog | None, undo: bool, force: bool, files_only: bool
    ) -> Moved:
        def alongside() -> None:
            _tell(log, turn, undo, files_only)
            if log and undo:
                self._forget_unfinished_git(log, turn)

        return move(self._store, turn, undo, force, alongside)

    def diff(self) -> tuple[Turn, Changes, bytes]:
        with self._store.locked("show the diff"):
            turn = self._choose(True, "show")
            changes = changes_of(self._store, turn)
            return turn, changes, self._store.objects.patch(restorable(changes)) if changes else b""

    def _forget_unfinished_git(self, log: SessionLog, turn: Turn) -> None:
        """Finishing a merge whose files were undone would record it without its changes."""
        note = unfinished_git_note(self._git_storage, turn.session)
        began = [r.time for r in log.records if isinstance(r, TurnStarted) and r.id == turn.id]
        with contextlib.suppress(FileNotFoundError):
            if not began or note.stat().st_mtime > datetime.fromisoformat(began[0]).timestamp() - 1:
                note.unlink()

    def _choose(self, undo: bool, verb: str) -> Turn:
        turns = [turn for turn in self._store.turns if self._session in (None, turn.session)]
        if not turns:
            raise UsageError(
                f"Cannot {verb}: there is no checkpoint of {self._store.workspace}"
                f"{' for that session' if self._session else ''} in {self._store.folder.parent}. "
                "Run this in the folder where the agent worked."
            )
        candidates = [t for t in turns if t.moving] or [t for t in turns if t.undone != undo]
        if not candidates:
            state = "every turn that is still stored is undone" if undo else "no turn is undone"
            raise NothingToMove(f"Nothing to {verb}: {state}.")
        return candidates[-1]

    def _refuse_during_a_turn(self, verb: str, but: str | None = None) -> None:
        for turn in self._store.turns:
            if (
                turn.before
                and not turn.after
                and turn.session != but
                and self._sessions.in_use(turn.session)
            ):
                raise UsageError(
                    f"Cannot {verb} while session {turn.session} is working in this folder. "
                    "Wait for it, or interrupt it."
                )


def _tell(log: SessionLog | None, turn: Turn, undo: bool, files_only: bool) -> None:
    """Only the end of a conversation can be cut off or put back. Otherwise the model is told."""
    if log is None:
        return
    live = live_turns(log.records)
    started = [record.id for record in log.records if isinstance(record, TurnStarted)]
    at_the_end = turn.id in started and not set(live) & set(started[started.index(turn.id) + 1 :])
    if at_the_end and not files_only and (turn.id in live) == undo:
        log.append(Rewound(turn.id, undo))
    elif turn.before != turn.after and (turn.id in live or not undo):
        action = "undid" if undo else "restored"
        text = f"The user {action} the file changes made for: {turn.prompt}\nRead files again."
        log.append(Note(harness_note(text)))
    log.sync()
