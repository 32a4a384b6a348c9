"""Undo and redo: a turn's files and its part of the conversation move together."""

import contextlib
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from agent.context.request import live_turns
from agent.core.runtime.recorder import store_of
from agent.errors import UsageError
from agent.session.undo_git import git_undo, has_refs_left, submodule_pointers
from agent.storage.log import SessionLog
from agent.storage.paths import Home
from agent.storage.records import Note, TurnStarted, TurnUndone
from agent.storage.renames import follow_rename
from agent.storage.sessions import SessionStore
from agent.text.harness_tags import harness_note
from agent.text.wording import count
from agent.workspace.checkpoints.store import CheckpointStore, SavedTurn, one_at_a_time
from agent.workspace.checkpoints.timeline import Moved, TurnPart, move
from agent.workspace.files import is_real
from agent.workspace.git.undo import move_pointer

_REFS_STAY = "The turn also moved git's HEAD or branches, which stay: `undo --git` takes them back."
_OLD_REFS_STAY = "The turn also moved git's HEAD, which stays: see `git reflog`."


class NothingToMove(UsageError):
    exit_code = 1


@dataclass(frozen=True)
class UndoRequest:
    undo: bool
    force: bool = False
    skip_conflicts: bool = False
    files_only: bool = False
    git: bool = False
    """An undo also takes back commits and branch moves."""
    conversation_only: bool = False

    @property
    def verb(self) -> str:
        return "undo" if self.undo else "redo"


class UndoHistory:
    def __init__(self, home: Home, workspace: Path, session: str | None = None) -> None:
        """With `session`, only that session's turns count."""
        self._home = home
        self.store = store_of(home, workspace)
        self._sessions = SessionStore(home.sessions, workspace)
        self._session = None if session is None else self._sessions.find(session).stem

    def move(self, how: UndoRequest) -> Moved:
        with self._locked(how.verb), contextlib.ExitStack() as cleanup:
            self._refuse_during_a_turn(self.store, how.verb)
            if moved := self._take_back_refs_left(how):
                return moved
            turn = self._choose(how.undo, how.verb)
            log = self._sessions.open_if_stored(turn.session)
            if log:
                cleanup.callback(log.close)
            return self._move(turn, log, how)

    def take_back_refs_left(self, how: UndoRequest) -> Moved | None:
        """Completes a plain undo when `undo --git` comes straight after it."""
        with self.store.locked(how.verb):
            return self._take_back_refs_left(how)

    def move_turn(self, log: SessionLog, id: str, how: UndoRequest) -> Moved | None:
        """Moves a turn of an open log. Returns None if only the conversation could move."""
        with self._locked(how.verb):
            turns = [t for t in self.store.turns if (t.session, t.id) == (log.header.id, id)]
            if turns and turns[0].undone != how.undo and not how.conversation_only:
                self._refuse_during_a_turn(self.store, how.verb, but=log.header.id)
                return self._move(turns[0], log, how)
        if not how.files_only:
            log.append(TurnUndone(id, how.undo))
        return Moved(turns[0]) if turns else None

    def last_undone(self) -> SavedTurn | None:
        """Returns the turn whose files were last taken back, unless a later turn's still stand."""
        with self.store.locked("redo"):
            turns = self._own_turns()
        last = next((turn for turn in reversed(turns) if turn.undone), None)
        is_passed = last and any(has_changes(turn) and turn.began > last.began for turn in turns)
        return None if is_passed else last

    def turns(self) -> tuple[list[SavedTurn], int]:
        """Returns the stored turns, oldest first, and how many were dropped."""
        with self.store.locked("list the turns"):
            return sorted(self._own_turns(), key=lambda turn: turn.began), self.store.dropped

    @contextlib.contextmanager
    def turns_by_folder(
        self, action: str, whole_session: bool, to_change: bool = False
    ) -> Iterator[dict[CheckpointStore, list[SavedTurn]]]:
        """Gives the last turn, or its session's that are not undone, with their stores locked."""
        with self._locked(action), contextlib.ExitStack() as locks:
            last = self._choose(True, action if to_change else "show")
            others = [t for t in self.store.turns if t.session == last.session and not t.undone]
            turns = {turn.id: turn for turn in [*(others if whole_session else ()), last]}
            folders: dict[CheckpointStore, list[SavedTurn]] = {}
            locked: dict[Path, CheckpointStore] = {}
            for turn in sorted(turns.values(), key=lambda turn: turn.began):
                for store, part, _ in self._parts(turn, action, locks, locked)[0]:
                    folders.setdefault(store, []).append(part)
            for store in folders if to_change else ():
                self._refuse_during_a_turn(store, action, but=last.session)
            yield folders

    @contextlib.contextmanager
    def _locked(self, action: str) -> Iterator[None]:
        with one_at_a_time(self._home), self.store.locked(action):
            yield

    def _parts(
        self,
        turn: SavedTurn,
        action: str,
        locks: contextlib.ExitStack,
        locked: dict[Path, CheckpointStore],
    ) -> tuple[list[TurnPart], list[bytes]]:
        """Finds the turn in each of its folders, and locks their stores. This folder's is first.

        It also returns the folders in which the turn cannot be found. `locked` has the stores
        that are locked already, and gets the new ones.
        """
        parts, unreached = [TurnPart(self.store, turn)], []
        seen = {os.fsencode(self.store.workspace)}
        for part in parts:  # It grows.
            for name in [name for name in part.turn.folders if name not in seen]:
                seen.add(name)
                folder, found = Path(os.fsdecode(name)), []
                if is_real(folder):
                    if folder not in locked:
                        follow_rename(self._home.state, folder)
                        locked[folder] = store_of(self._home, folder)
                        locks.enter_context(locked[folder].locked(action))
                    store = locked[folder]
                    found = [TurnPart(store, own) for own in store.turns if own.id == turn.id]
                parts += found
                if not found:
                    unreached.append(name)
        return parts, unreached

    def _move(self, turn: SavedTurn, log: SessionLog | None, how: UndoRequest) -> Moved:
        with contextlib.ExitStack() as locks:
            parts, unreached = self._parts(turn, how.verb, locks, {})
            for part in parts[1:]:
                self._refuse_during_a_turn(part.store, how.verb, but=turn.session)

            def alongside() -> None:
                _tell(log, turn, how.undo, how.files_only)
                for folder, text in pointers.items():
                    move_pointer(folder, text, how.undo)

            gits = [git_undo(p.store, p.turn, undo=how.undo, with_refs=how.git) for p in parts]
            pointers: dict[Path, str] = {}
            for part in parts:
                pointers |= submodule_pointers(part.store, part.turn)
            parts = [part._replace(repository=git) for part, git in zip(parts, gits, strict=True)]
            moved = move(
                self.store,
                turn,
                how.undo,
                how.force,
                alongside,
                skip_conflicts=how.skip_conflicts,
                repository=gits[0],
                others=parts[1:],
            )
        for notes in (moved.left, moved.unwatched):
            for path in list(notes):
                full = Path(os.path.normpath(self.store.workspace / os.fsdecode(path)))
                if any(map(full.is_relative_to, pointers)) and not full.exists():
                    del notes[path]
        if git := next(filter(None, gits), None):  # Only the session's workspace has a record.
            moved.git_lines, moved.git_note = git.lines, _REFS_STAY if git.leaves_refs else ""
        elif turn.git_moved:
            moved.git_note = _OLD_REFS_STAY
        moved.reach, moved.unreached = self._reach(), unreached
        return moved

    def _take_back_refs_left(self, how: UndoRequest) -> Moved | None:
        just_undone = takewhile(lambda t: t.undone and not t.moving, reversed(self._own_turns()))
        for turn in sorted(just_undone if how.git else (), key=lambda turn: -turn.began):
            is_left = has_refs_left(self.store, turn)
            if is_left and (git := git_undo(self.store, turn, undo=how.undo, with_refs=True)):
                git.apply_refs_only()
                return Moved(turn, git_lines=git.lines, reach=self._reach())
        return None

    def _own_turns(self) -> list[SavedTurn]:
        return [turn for turn in self.store.turns if self._session in (None, turn.session)]

    def _reach(self) -> str:
        done = [turn.began for turn in self._own_turns() if not turn.undone]
        if not done:
            dropped = self.store.dropped
            why = f", since {count(dropped, 'older turn')} had to make room" if dropped else ""
            return f"Undo goes no further{why}."
        since = time.strftime(", to %Y-%m-%d %H:%M", time.localtime(min(done))) if min(done) else ""
        return f"Undo goes back {count(len(done), 'more turn')}{since}."

    def _choose(self, undo: bool, verb: str) -> SavedTurn:
        turns = self._own_turns()
        if not turns:
            raise UsageError(
                f"Cannot {verb}: there is no checkpoint of {self.store.workspace}"
                f"{' for that session' if self._session else ''} in {self.store.folder.parent}. "
                "Run this in the folder where the agent worked."
            )
        candidates = [t for t in turns if t.moving] or [t for t in turns if t.undone != undo]
        if not candidates:
            state = "every turn that is still stored is undone" if undo else "no turn is undone"
            reach = f" {self._reach()}" if undo and self.store.dropped else ""
            raise NothingToMove(f"Nothing to {verb}: {state}.{reach}")
        return candidates[-1]

    def _refuse_during_a_turn(
        self, store: CheckpointStore, verb: str, but: str | None = None
    ) -> None:
        place = "this folder" if store is self.store else store.workspace
        for turn in store.turns:
            if turn.is_open and turn.session != but and self._sessions.in_use(turn.session):
                raise UsageError(
                    f"Cannot {verb} while session {turn.session} is working in {place}. "
                    "Wait for it, or interrupt it."
                )


def has_changes(turn: SavedTurn) -> bool:
    """Says whether the turn may have changed files, and those changes still stand."""
    return not turn.undone and (turn.before != turn.after or bool(turn.folders))


def _tell(log: SessionLog | None, turn: SavedTurn, undo: bool, files_only: bool) -> None:
    """Cuts a last turn out of the conversation, or puts it back. For others, adds a note."""
    if log is None:
        return
    live = live_turns(log.records)
    started = [record.id for record in log.records if isinstance(record, TurnStarted)]
    at_the_end = turn.id in started and not set(live) & set(started[started.index(turn.id) + 1 :])
    if at_the_end and not files_only and (turn.id in live) == undo:
        log.append(TurnUndone(turn.id, undo))
    elif (turn.before != turn.after or turn.folders) and (turn.id in live or not undo):
        action = "undid" if undo else "restored"
        text = f"The user {action} the file changes made for: {turn.prompt}\nRead files again."
        log.append(Note(harness_note(text)))
    log.sync()
