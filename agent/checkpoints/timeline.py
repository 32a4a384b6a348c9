"""Moving a workspace's files back and forth over its turns."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from agent.checkpoints.coverage import CACHE
from agent.checkpoints.entries import Change, Changes, is_folder, parents, restorable
from agent.checkpoints.restore import contents_needed, remove_staged_files, restore
from agent.checkpoints.store import Store, Turn
from agent.errors import AgentError
from agent.text import name_paths


class Conflict(AgentError):
    exit_code = 1


@dataclass(frozen=True)
class Moved:
    turn: Turn
    changes: Changes = field(default_factory=dict)
    left: dict[bytes, str] = field(default_factory=dict)
    """What the turn changed and this could not move, with the reason."""
    unwatched: dict[bytes, str] = field(default_factory=dict)
    """What no checkpoint looks into."""

    def files(self) -> list[str]:
        lines = []
        for path, (old, new) in self.changes.items():
            name = os.fsdecode(path) + "/" * is_folder(new or old)
            lines.append(f"{'restored' if new else 'removed':<9}{name}".replace("\n", "\\n"))
        return lines

    def notes(self) -> list[str]:
        notes = [
            self.left and f"The turn changed these too, but they stay: {name_paths(self.left)}.",
            self.unwatched and f"Checkpoints do not cover {name_paths(self.unwatched)}.",
            self.turn.killed and "The turn was cut short, so the list may hold edits made since.",
            self.turn.git_moved
            and "The turn also moved git's HEAD, which stays: see `git reflog`.",
        ]
        return [note for note in notes if isinstance(note, str)]


def changes_of(store: Store, turn: Turn) -> Changes:
    """For a turn that has not ended, up to now."""
    if turn.before is None:
        return {}
    return store.objects.changes(turn.before, turn.after or store.take().checkpoint)


def unsaved(changes: Changes) -> dict[bytes, str]:
    reasons = {path: change.skipped.reason for path, change in changes.items() if change.skipped}
    return {path: reason for path, reason in reasons.items() if reason != CACHE}


def move(store: Store, turn: Turn, undo: bool, force: bool, alongside: Callable[[], None]) -> Moved:
    """Undo or redo. `alongside` runs once the files are in place, and must be safe to repeat."""
    moved = _move_files(store, turn, undo, force) if turn.before else Moved(turn)
    alongside()
    turn.undone, turn.moving = undo, False
    store.turns.remove(turn)
    store.turns.append(turn)
    store.save()
    return moved


def _move_files(store: Store, turn: Turn, undo: bool, force: bool) -> Moved:
    assert turn.before
    now = store.take()
    if turn.after is None:
        turn.after, turn.killed = now.checkpoint, True
    applied, without = turn.applied or turn.after, turn.without or turn.before
    expected, target = (applied, without) if undo else (without, applied)
    own = store.objects.changes(turn.before, turn.after)
    to_target = store.objects.changes(now.checkpoint, target)
    drift = store.objects.changes(expected, now.checkpoint)
    plan = {path: to_target[path] for path in restorable(own) if path in to_target}
    _check(plan, to_target, drift, turn.moving, force, "undo" if undo else "redo")
    if undo:
        plan |= _vacated(store.workspace, own)
    store.objects.sizes(contents_needed(plan))
    if turn.moving:
        remove_staged_files(store.workspace, own)
    else:
        turn.applied, turn.without = (
            (now.checkpoint, without) if undo else (applied, now.checkpoint)
        )
    turn.moving = True
    store.save()
    kept = restore(store.workspace, store.objects, plan)
    left = {p: why for p, why in unsaved(own).items() if p not in plan} | dict.fromkeys(
        kept, "holds other files"
    )
    unwatched = {p: why for p, why in now.skipped.items() if why != CACHE and p != b".git"}
    return Moved(
        turn,
        {path: change for path, change in plan.items() if path not in kept},
        left,
        {path: why for path, why in unwatched.items() if path not in left},
    )


def _vacated(workspace: Path, own: Changes) -> Changes:
    """Saved files that the turn replaced with unsaved ones, which have since gone."""
    return {
        path: Change(None, old)
        for path, (old, new) in own.items()
        if old and old.kind == "file" and new and new.kind == "skipped"
        if not os.path.lexists(full := workspace / os.fsdecode(path)) and full.parent.is_dir()
    }


def _check(
    plan: Changes, to_target: Changes, drift: Changes, resuming: bool, force: bool, verb: str
) -> None:
    """Raise Conflict unless the plan overwrites only what the turn itself left."""

    def half_moved(change: Change) -> bool:
        return resuming and (change.old is None or is_folder(change.old))

    edited = {path for path, change in plan.items() if path in drift and not half_moved(change)}
    blocked = {path for path, change in plan.items() if change.skipped}
    needed = {parent for path, change in plan.items() if change.new for parent in parents(path)}
    for folder in (needed & to_target.keys()) - plan.keys():
        if to_target[folder].old is None:
            edited.add(folder)
            plan[folder] = to_target[folder]
        elif not is_folder(to_target[folder].old):
            blocked.add(folder)
    # A folder that must give way to a file has to be empty by then.
    displaced = {
        p for p, (old, new) in plan.items() if is_folder(old) and new and not is_folder(new)
    }
    if displaced:
        blocked |= {
            path
            for path, change in to_target.items()
            if change.old and path not in plan and not displaced.isdisjoint(parents(path))
        }
    if blocked:
        raise Conflict(
            f"Cannot {verb}, and nothing was changed: {name_paths(blocked)} is in the way, and no "
            "checkpoint could bring it back. Move it elsewhere, then try again."
        )
    if edited and not force:
        other = "redo" if verb == "undo" else "undo"
        raise Conflict(
            f"Conflict, so nothing was changed. Changed since: {name_paths(edited)}.\n"
            f"`{verb} --force` overwrites that, and `{other}` then brings it back."
        )
