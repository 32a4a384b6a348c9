"""Decides what an undo or redo does to the files. Nothing here changes one."""

import os
from collections.abc import Collection
from dataclasses import dataclass, field

from agent.workspace.checkpoints.coverage import SkipReason, holds_data
from agent.workspace.checkpoints.entries import (
    Changes,
    FileChange,
    is_folder,
    is_skipped,
    is_within,
    parents,
    restorable,
)
from agent.workspace.checkpoints.groups import Groups
from agent.workspace.checkpoints.store import CheckpointStore, SavedTurn, Taken

ONLY_COPY = "may be the only copy of data that was not saved"
_SINCE = "Changed since"
_BY_THE_USER = "Changed by you or another program during the turn"


@dataclass
class RestorePlan:
    """What an undo or redo will change, and what stands in its way."""

    changes: Changes = field(default_factory=dict)
    aside: set[bytes] = field(default_factory=set)
    """What is in the way and must not be lost, and so gets another name first."""
    left: dict[bytes, str] = field(default_factory=dict)
    """What the turn changed and stays as it is, with the reason."""
    conflicts: dict[bytes, str] = field(default_factory=dict)
    """Paths among the changes that somebody else has touched, with what is known of that."""
    blocked: set[bytes] = field(default_factory=set)
    """What somebody else has put in the way, and no checkpoint could bring back."""
    spared: list[bytes] = field(default_factory=list)


def unsaved(changes: Changes) -> dict[bytes, str]:
    reasons = {path: change.skipped.reason for path, change in changes.items() if change.skipped}
    return {path: reason for path, reason in reasons.items() if reason != SkipReason.CACHE}


class Planner:
    """Plans the undo or redo of one turn, from the workspace as it is now."""

    def __init__(self, store: CheckpointStore, turn: SavedTurn, undo: bool, now: Taken) -> None:
        assert turn.before and turn.after
        self._store, self._turn, self._undo, self._now = store, turn, undo, now
        applied, without = turn.applied or turn.after, turn.without or turn.before
        expected, target = (applied, without) if undo else (without, applied)
        self.own = store.objects.changes(turn.before, turn.after)
        self._to_target = store.objects.changes(now.checkpoint, target)
        self._drift = store.objects.changes(expected, now.checkpoint)
        self._group = Groups(store.workspace).of

    def plan(self, spare: Collection[bytes] = ()) -> RestorePlan:
        """Returns the plan. The paths in `spare` stay, with all that belongs to them."""
        plan = RestorePlan(left=unsaved(self.own), spared=list(spare))
        own, to_target = self.own, self._to_target
        paths = set(restorable(own))
        if self._undo:
            replaced = {p for p, (old, new) in own.items() if old and is_skipped(new)}
            replaced -= {path for path in replaced if is_skipped(own[path].old)}
            paths |= {path for path in own if is_within(path, replaced)}
            plan.aside = {path for path in replaced if path in self._now.skipped}
        groups = set(map(self._group, paths))
        unsaved_there = {path for path, change in to_target.items() if is_skipped(change.new)}
        plan.changes = {
            path: change
            for path, change in to_target.items()
            if self._group(path) in groups and not is_within(path, unsaved_there)
        }
        self._keep_groups_whole(plan, unsaved_there)
        self._leave(plan, set(spare), "somebody else's change")
        if self._undo:
            self._keep_only_copies(plan)
        plan.aside &= plan.changes.keys()
        plan.left = {path: why for path, why in plan.left.items() if path not in plan.changes}
        self._find_conflicts(plan)
        return plan

    def _leave(self, plan: RestorePlan, paths: set[bytes], reason: str) -> None:
        if not paths:
            return
        groups = set(map(self._group, paths))
        for path in list(plan.changes):
            if self._group(path) in groups or is_within(path, paths):
                del plan.changes[path]
                plan.left.setdefault(path, reason)

    def _keep_groups_whole(self, plan: RestorePlan, unsaved_there: set[bytes]) -> None:
        """Leaves a whole group of files as it is, if one of them is not saved."""
        reasons = self._now.skipped | unsaved(self._to_target)
        lacking = {
            p for p in (*self._now.skipped, *unsaved_there) if holds_data(reasons.get(p, ""))
        }
        groups = set(map(self._group, lacking))
        rest = {path for path in plan.changes if self._group(path) in groups} - lacking
        self._leave(plan, rest, "belongs with a file that is not saved")

    def _keep_only_copies(self, plan: RestorePlan) -> None:
        """Keeps new files that may have been moved, or made, from data that no checkpoint holds."""
        vanished = any(
            old and new is None and is_skipped(old) and holds_data(old.reason)
            for old, new in self.own.values()
        )
        if not (vanished or self._turn.unprotected):
            return
        returning = {new.blob for _, new in plan.changes.values() if new}
        for path, (old, new) in list(plan.changes.items()):
            if not old or old.kind != "file" or old.blob in returning:
                continue
            moved = os.lstat(self._store.workspace / os.fsdecode(path)).st_mtime < self._turn.began
            if new is None and (vanished or moved):
                del plan.changes[path]
                plan.left[path] = ONLY_COPY
            elif moved:
                plan.aside.add(path)

    def _find_conflicts(self, plan: RestorePlan) -> None:
        changes, to_target, turn = plan.changes, self._to_target, self._turn

        def nothing_to_lose(path: bytes, change: FileChange) -> bool:
            half_moved = turn.moving and (change.old is None or is_folder(change.old))
            vacated = change.old is None and path in self._drift and self._drift[path].skipped
            return bool(half_moved or vacated or path in plan.aside)

        if self._undo and not turn.moving:
            touched = touched_by_others(self._store, turn)
            plan.conflicts = {path: touched[path] for path in changes.keys() & touched.keys()}
        for path, change in changes.items():
            if path in self._drift and not nothing_to_lose(path, change):
                plan.conflicts[path] = _SINCE
        plan.blocked = {path for path, change in changes.items() if change.skipped} - plan.aside
        needed = {name for path, change in changes.items() if change.new for name in parents(path)}
        for folder in (needed & to_target.keys()) - changes.keys():
            if to_target[folder].old is None:
                plan.conflicts[folder] = _SINCE
                changes[folder] = to_target[folder]
            elif not is_folder(to_target[folder].old):
                plan.blocked.add(folder)
        # A folder that must give way to a file has to be empty by then.
        displaced = {
            p for p, (old, new) in changes.items() if is_folder(old) and new and not is_folder(new)
        }
        plan.blocked |= {
            path
            for path, change in to_target.items()
            if change.old and path not in changes and is_within(path, displaced)
        }


def touched_by_others(store: CheckpointStore, turn: SavedTurn) -> dict[bytes, str]:
    """Returns the paths that somebody else changed while the turn ran, with what is known."""
    touched = dict.fromkeys(turn.foreign, _BY_THE_USER)
    for other in store.turns:
        overlaps = other.began < turn.ended and turn.began < other.ended
        if other.id != turn.id and overlaps and other.before and other.after:
            theirs = store.objects.changes(other.before, other.after)
            paths = {path for path, (_, new) in theirs.items() if not is_folder(new)}
            touched |= dict.fromkeys(
                paths - set(other.foreign), f"Changed by session {other.session}"
            )
    return touched
