"""Puts one file back as it was before some turns, and reverses that."""

import os

from agent.workspace.checkpoints.entries import Changes, FileChange, TreeEntry, is_folder, parents
from agent.workspace.checkpoints.groups import Groups
from agent.workspace.checkpoints.net_changes import NetChange
from agent.workspace.checkpoints.plan import ONLY_COPY, Planner
from agent.workspace.checkpoints.restore import contents_needed, restore
from agent.workspace.checkpoints.store import CheckpointStore, PutBackFile, SavedTurn, Taken
from agent.workspace.checkpoints.timeline import Conflict, SomebodyElsesChange

_NEW_FOLDER = TreeEntry("folder", 0o755)


class FileChangedByOthers(Conflict):
    tag = SomebodyElsesChange.tag


def put_back(
    store: CheckpointStore, net: dict[bytes, NetChange], path: bytes, *, reverse: bool, force: bool
) -> None:
    """What it overwrites is in a checkpoint first. The store is locked, and the turns ended."""
    change, name, now = net[path], os.fsdecode(path), store.take()
    turn, earlier = change.turns[-1], change.put_back
    assert turn.after
    since = store.objects.changes(turn.after, now.checkpoint)
    current = since[path].new if path in since else change.made
    target = earlier.was if earlier and reverse else change.old
    if any(entry and entry.kind not in ("file", "link") for entry in (current, target)):
        raise Conflict(f"{name} is or was a folder, or is not saved, so it cannot go back alone.")
    if any(folder in now.skipped for folder in parents(path)):
        raise Conflict(f"{name} stays as it is, since checkpoints no longer cover its folder.")
    group = Groups(store.workspace).of
    if group(path) != path or any(group(p) == path for p in (*net, *since) if p != path):
        raise Conflict(f"{name} is part of a database, whose files move together. Use /undo.")
    if not reverse and any(_undo_keeps(store, each, path, now) for each in change.turns):
        raise Conflict(f"{name} stays as it is, since it {ONLY_COPY}.")
    is_others = current != change.expected or (change.is_mixed and not reverse)
    if is_others and current != target and not force:
        raise FileChangedByOthers(f"{name} also has changes by you or another program.")
    plan = {path: FileChange(current, target)} | _folders(store, net, path, target)
    store.objects.sizes(contents_needed(plan))
    turn.between = list(dict.fromkeys([*turn.between, now.checkpoint]))
    store.save()
    if current != target:
        restore(store.workspace, store.objects, plan)
    if earlier and reverse:
        turn.put_back = [one for one in turn.put_back if one is not earlier]
    else:
        turn.put_back = [*turn.put_back, PutBackFile(path, was=current, to=target)]
    # This keeps the content that came back, after the turn that it came from has made room.
    turn.between = list(dict.fromkeys([*turn.between, store.take().checkpoint]))
    store.save()


def _undo_keeps(store: CheckpointStore, turn: SavedTurn, path: bytes, now: Taken) -> bool:
    plan = Planner(store, turn, True, now).plan()
    return path in plan.aside or plan.left.get(path) == ONLY_COPY


def _folders(
    store: CheckpointStore, net: dict[bytes, NetChange], path: bytes, target: TreeEntry | None
) -> Changes:
    """Plans the folders that the file needs, or that came with it and go if they are empty."""
    plan: Changes = {}
    for folder in parents(path):
        full, change = store.workspace / os.fsdecode(folder), net.get(folder)
        if full.is_symlink() or full.is_file():
            raise Conflict(f"{os.fsdecode(folder)} is no longer a folder. Move it, or use /undo.")
        if target and not full.exists():
            saved = (change.old, change.made) if change else ()
            plan[folder] = FileChange(None, next(filter(is_folder, saved), _NEW_FOLDER))
        elif not target and change and None in (change.old, change.made) and full.exists():
            plan[folder] = FileChange(_NEW_FOLDER, None)
    return plan
