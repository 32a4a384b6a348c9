"""Finds what a turn did to each repository, for undo and redo."""

import os
from pathlib import Path

from agent.core.runtime.recorder import settle_git_record
from agent.workspace.checkpoints.store import CheckpointStore, SavedTurn
from agent.workspace.git.real import RealRepository
from agent.workspace.git.record import GitRecord, RecordFile
from agent.workspace.git.repository import find_repository, link_out_of
from agent.workspace.git.undo import GitUndo, GitUndoGroup


def git_undo(
    store: CheckpointStore, turn: SavedTurn, *, undo: bool, with_refs: bool
) -> GitUndoGroup | None:
    settle_git_record(store, turn)
    if not store.git_record(turn).exists():
        return None
    turns = store.turns if with_refs else []
    pushed = [id for each in turns for part in _records(store, each).values() for id in part.pushed]
    file, parts = RecordFile(store.git_record(turn)), {}
    for name in _records(store, turn):
        repository = find_repository(folder := _folder(store, name))
        if not repository or (name and (repository.root != folder or link_out_of(repository))):
            continue  # It is no longer the one that the turn worked on.
        real, part = RealRepository(repository), file.for_repository(name)
        parts[name] = GitUndo(real, part, undo=undo, with_refs=with_refs, pushed=pushed)
    return GitUndoGroup(parts)


def has_refs_left(store: CheckpointStore, turn: SavedTurn) -> bool:
    return any(part.moved_refs and not part.refs_undone for part in _records(store, turn).values())


def submodule_pointers(store: CheckpointStore, turn: SavedTurn) -> dict[Path, str]:
    """Returns the submodules that a turn checked out, with the innermost first."""
    others = sorted(RecordFile(store.git_record(turn)).load().others.items(), reverse=True)
    return {_folder(store, name): part.pointer for name, part in others if part.pointer}


def _records(store: CheckpointStore, turn: SavedTurn) -> dict[str, GitRecord]:
    """Returns a turn's records by their repositories' paths, without those of new submodules."""
    record = RecordFile(store.git_record(turn)).load()
    return {"": record} | {name: part for name, part in record.others.items() if not part.pointer}


def _folder(store: CheckpointStore, name: str) -> Path:
    return Path(os.path.normpath(store.workspace / name))
