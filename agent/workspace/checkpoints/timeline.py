"""Moves a workspace's files back and forth over its turns."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from agent.errors import AgentError
from agent.text.wording import name_paths
from agent.workspace.checkpoints.coverage import worth_naming
from agent.workspace.checkpoints.entries import Changes, FileChange, is_folder, prefix_of, prefixed
from agent.workspace.checkpoints.plan import Planner
from agent.workspace.checkpoints.restore import (
    contents_needed,
    remove_staged_files,
    restore,
    set_aside,
)
from agent.workspace.checkpoints.store import CheckpointStore, SavedTurn


class Conflict(AgentError):
    """An undo or redo was refused, and nothing was changed."""

    exit_code = 1


class SomebodyElsesChange(Conflict):
    """Somebody else has changed some of the paths. The user can overwrite them, or leave them."""

    tag = "changed_by_others"

    def __init__(self, paths: Mapping[bytes, str], undo: bool) -> None:
        verb, reverse = ("undo", "redo") if undo else ("redo", "undo")
        by_reason: dict[str, list[bytes]] = {}
        for path, reason in paths.items():
            by_reason.setdefault(reason, []).append(path)
        self.summary = " ".join(f"{why}: {name_paths(names)}." for why, names in by_reason.items())
        super().__init__(
            f"Conflict, so nothing was changed. {self.summary}\n`{verb} --skip-conflicts` leaves "
            f"those files. `{verb} --force` overwrites them, and `{reverse}` then brings them back."
        )


class RepositoryMove(Protocol):
    """The same undo or redo, for git's index, stash and branches."""

    conflicts: dict[bytes, str]

    def apply(self, skip_conflicts: bool) -> None: ...


class TurnPart(NamedTuple):
    """A turn, as the store of one of its folders holds it."""

    store: CheckpointStore
    turn: SavedTurn
    repository: RepositoryMove | None = None


@dataclass
class Moved:
    """What an undo or redo did. Its paths start at the folder where it was asked for."""

    turn: SavedTurn
    changes: Changes = field(default_factory=dict)
    left: dict[bytes, str] = field(default_factory=dict)
    """What the turn changed and this could not move, with the reason."""
    unwatched: dict[bytes, str] = field(default_factory=dict)
    """What no checkpoint looks into."""
    set_aside: list[bytes] = field(default_factory=list)
    unreached: list[bytes] = field(default_factory=list)
    """The turn's other folders that are gone, or whose checkpoints of it are."""
    git_lines: list[str] = field(default_factory=list)
    git_note: str = ""
    reach: str = ""
    """How much further undo can go."""

    def files(self) -> list[str]:
        lines = []
        for path, (old, new) in self.changes.items():
            name = os.fsdecode(path)
            if is_folder(new or old):
                name += "/"
            lines.append(f"{'restored' if new else 'removed':<9}{name}".replace("\n", "\\n"))
        return lines + self.git_lines

    def notes(self) -> list[str]:
        notes = []
        if self.left:
            notes.append(f"The turn changed these too, but they stay: {name_paths(self.left)}.")
        if self.set_aside:
            names = name_paths(self.set_aside)
            notes.append(f"What was in the way, and is saved nowhere, is now {names}.")
        if self.unwatched:
            notes.append(f"Checkpoints do not cover {name_paths(self.unwatched)}.")
        if self.unreached:
            notes.append(
                f"The turn also worked in {name_paths(self.unreached)}, where no checkpoint of it "
                "was found. If that folder has moved, run the same command there."
            )
        if self.turn.killed:
            notes.append("The turn was cut short, so the list may hold edits made since.")
        if self.git_note:
            notes.append(self.git_note)
        return notes


def changes_of(store: CheckpointStore, turn: SavedTurn) -> Changes:
    """Returns what a turn changed. For one that has not ended, that is up to now."""
    if turn.before is None:
        return {}
    return store.objects.changes(turn.before, turn.after or store.take().checkpoint)


def move(
    store: CheckpointStore,
    turn: SavedTurn,
    undo: bool,
    force: bool,
    alongside: Callable[[], None],
    *,
    skip_conflicts: bool = False,
    repository: RepositoryMove | None = None,
    others: Sequence[TurnPart] = (),
) -> Moved:
    """Undoes or redoes a turn, in its `others` folders too. A conflict in one stops them all.

    `alongside` runs once the files are in place, and must be safe to repeat.
    """
    parts = [TurnPart(store, turn, repository)]
    parts += [part for part in others if part.turn.moving or part.turn.undone != undo]
    moves = [
        _FolderMove(part, prefix_of(part.store.workspace, store.workspace), undo, skip_conflicts)
        for part in parts
        if part.turn.before
    ]
    _check(moves, undo, heeds_conflicts=not (force or skip_conflicts))
    for one in moves:  # Only git's part can still be refused, so it goes before any file.
        one.move_repository()
    moved = Moved(turn)
    for one in moves:
        one.move_files(moved)
    alongside()
    for part in reversed(parts):  # This folder's is last, so that a killed move is taken up again.
        part.turn.undone, part.turn.moving = undo, False
        part.store.put(part.turn)
    return moved


class _FolderMove:
    """The undo or redo of a turn in one folder. Making one changes no file."""

    def __init__(self, part: TurnPart, prefix: bytes, undo: bool, skip_conflicts: bool) -> None:
        store, turn, repository = self._part = part
        self._prefix, self._undo, self._skip_conflicts = prefix, undo, skip_conflicts
        self._now = store.take()
        if turn.after is None:
            turn.after, turn.ended, turn.killed = self._now.checkpoint, time.time(), True
        self._planner = Planner(store, turn, undo, self._now)
        plan = self._planner.plan(turn.spared)
        staged = repository.conflicts if repository else {}
        self.conflicts = prefixed(prefix, staged | plan.conflicts)
        self._skipped = [*plan.conflicts] if skip_conflicts else []
        self._plan = self._planner.plan([*turn.spared, *self._skipped]) if self._skipped else plan
        self.blocked = [prefix + path for path in self._plan.blocked]

    def check_contents(self) -> None:
        """Raises if the store lacks a content that is needed."""
        self._part.store.objects.sizes(contents_needed(self._plan.changes))

    def move_repository(self) -> None:
        if self._part.repository:
            self._part.repository.apply(self._skip_conflicts)

    def move_files(self, moved: Moved) -> None:
        """Changes the files, and adds what it did to `moved`."""
        (store, turn, _), plan, now, prefix = self._part, self._plan, self._now, self._prefix
        if turn.moving:
            remove_staged_files(store.workspace, [*self._planner.own, *plan.changes])
        elif self._undo:
            turn.applied = now.checkpoint
        else:
            turn.without = now.checkpoint
        turn.between = list(dict.fromkeys([*turn.between, now.checkpoint]))
        turn.moving, turn.spared = True, [*turn.spared, *self._skipped]
        store.save()
        moved.set_aside += [prefix + set_aside(store.workspace, p) for p in sorted(plan.aside)]
        changes = plan.changes | {p: FileChange(None, plan.changes[p].new) for p in plan.aside}
        kept = restore(store.workspace, store.objects, changes)
        turn.spared = self._skipped
        left = plan.left | dict.fromkeys(kept, "holds other files")
        unwatched, named = worth_naming(now.skipped), {*left, *plan.aside}
        moved.changes |= {prefix + p: change for p, change in changes.items() if p not in kept}
        moved.left |= prefixed(prefix, left)
        moved.unwatched |= {prefix + p: why for p, why in unwatched.items() if p not in named}


def _check(moves: list[_FolderMove], undo: bool, heeds_conflicts: bool) -> None:
    if blocked := [path for one in moves for path in one.blocked]:
        raise Conflict(
            f"Cannot {'undo' if undo else 'redo'}, and nothing was changed: "
            f"{name_paths(blocked)} is in the way, and no checkpoint could bring it back. "
            "Move it elsewhere, then try again."
        )
    conflicts = {path: why for one in moves for path, why in one.conflicts.items()}
    if conflicts and heeds_conflicts:
        raise SomebodyElsesChange(conflicts, undo)
    for one in moves:
        one.check_contents()
