"""The part of a report that the checkpoints hold: files, commits, and changes after the tests."""

import os
from pathlib import Path
from typing import NamedTuple

from agent.core.runtime.recorder import store_of
from agent.errors import UsageError
from agent.protocol.report import ReportedTask, SessionReport
from agent.session.report.commits import commits_of
from agent.session.report.from_log import Activity
from agent.storage.paths import Home
from agent.text.escaping import well_formed
from agent.workspace.checkpoints.entries import (
    Changes,
    FileChange,
    is_folder,
    prefix_of,
    prefixed,
    status_letter,
)
from agent.workspace.checkpoints.flags import flag
from agent.workspace.checkpoints.plan import unsaved
from agent.workspace.checkpoints.store import CheckpointStore, SavedTurn


class _TurnChanges(NamedTuple):
    saved: SavedTurn
    whole: Changes
    after_tests: Changes | None


def add_changes(report: SessionReport, activity: Activity, home: Home, workspace: Path) -> None:
    ids = [turn for task in report.tasks for turn in task.turns]
    turns: dict[str, _TurnChanges] = {}
    try:
        store = store_of(home, workspace)
        turns = _read(store, ids, workspace)
        added = {name for turn in turns.values() for name in turn.saved.folders}
        for folder in sorted(added):
            others = _read(store_of(home, Path(os.fsdecode(folder))), ids, workspace)
            for id in others.keys() & turns.keys():
                turns[id].whole.update(others[id].whole)
                if (own := turns[id].after_tests) is not None:
                    theirs = others[id].after_tests
                    own.update(others[id].whole if theirs is None else theirs)
        made = commits_of(store, [turn.saved for turn in turns.values()])
        for task in report.tasks:
            task.commits = [commit for turn in task.turns for commit in made.get(turn, ())]
    except UsageError as error:
        report.problems.append(well_formed(str(error)))
    for task in report.tasks:
        own_turns = [turns[id] for id in task.turns if id in turns]
        if own_turns:  # Files and conversation can be undone apart, and the files count here.
            task.undone = all(turn.saved.undone for turn in own_turns)
        if activity.changing_turns.intersection(task.turns) <= turns.keys():
            task.files = _letters(_added_up([turn.whole for turn in own_turns]))
    kept = [turns[id] for id in ids if id in turns and not turns[id].saved.undone]
    net = _added_up([changes for turn in kept for changes in (turn.whole, _put_back(turn))])
    report.files = _letters(net)
    report.flagged = {well_formed(path): why for path, why in flag(net, workspace).items()}
    tested = [task for task in report.tasks if task.tests and not task.undone]
    if tested:
        report.tests = tested[-1].tests
        report.changed_after_tests = _changed_after(tested[-1], report.tasks, activity, turns)


def _read(store: CheckpointStore, ids: list[str], workspace: Path) -> dict[str, _TurnChanges]:
    """Finds turns by their ids alone, since a fork has those of its origin."""
    if not store.folder.is_dir():
        return {}
    with store.locked("read the checkpoints"):
        wanted = set(ids)
        saved = [turn for turn in store.turns if turn.id in wanted]
        is_open = any(turn.is_open for turn in saved) and store.workspace.is_dir()
        now = store.take().checkpoint if is_open else None
        spans = {
            (start, end)
            for turn in saved
            for start in (turn.before, turn.tested)
            if start and (end := turn.after or now)
        }
        changes = store.objects.changes_of_each(spans)
    prefix, found = prefix_of(store.workspace, workspace), {}
    for turn in saved:
        end = turn.after or now or ""
        whole, later = (changes.get((start or "", end)) for start in (turn.before, turn.tested))
        if whole is not None or not turn.before:
            after_tests = None if later is None else prefixed(prefix, later)
            found[turn.id] = _TurnChanges(turn, prefixed(prefix, whole or {}), after_tests)
    return found


def _changed_after(
    task: ReportedTask,
    tasks: list[ReportedTask],
    activity: Activity,
    turns: dict[str, _TurnChanges],
) -> list[str] | None:
    assert task.tests
    ids = [turn for one in tasks if not one.undone for turn in one.turns]
    place = ids.index(activity.tested_in[task.number])
    own, later = turns.get(ids[place]), ids[place + 1 :]
    if task.tests.on_copy or (own and own.saved.undone):
        return None
    if own and own.after_tests is not None and task.tests.by != "goal":
        steps = [own.after_tests]
    elif task.number not in activity.changing_after_tests:
        steps = []
    else:
        return None
    if not activity.changing_turns.intersection(later) <= turns.keys():
        return None
    steps += [turns[id].whole for id in later if id in turns and not turns[id].saved.undone]
    put_back = {path for id in ids if id in turns for path in _letters(_put_back(turns[id]))}
    return sorted(_letters(_added_up(steps)).keys() | put_back)


def _put_back(turn: _TurnChanges) -> Changes:
    return {one.path: FileChange(one.was, one.to) for one in turn.saved.put_back}


def _added_up(steps: list[Changes]) -> Changes:
    net: Changes = {}
    for changes in steps:
        for path, change in changes.items():
            net[path] = FileChange(net.get(path, change).old, change.new)
    return {path: change for path, change in sorted(net.items()) if change.old != change.new}


def _letters(changes: Changes) -> dict[str, str]:
    """Leaves out folders, and what tools make again, such as a cache."""
    letters = {}
    for path, change in changes.items():
        old, new = (None if is_folder(entry) else entry for entry in change)
        if (old or new) and not (change.skipped and not unsaved({path: change})):
            letters[well_formed(os.fsdecode(path))] = status_letter(old, new)
    return letters
