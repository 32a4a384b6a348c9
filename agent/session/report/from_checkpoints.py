"""The part of a report that the checkpoints hold: files, commits, and changes after the tests."""

import os
from pathlib import Path
from typing import NamedTuple

from agent.core.evidence.scripts import Script
from agent.core.runtime.recorder import store_of
from agent.errors import UsageError
from agent.protocol.report import ReportedTask, ReportedTests, SessionReport
from agent.session.report.commits import commits_of
from agent.session.report.from_log import TurnFacts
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
    before_turn: Changes
    """What the user or a job changed since the turn before."""


def add_changes(report: SessionReport, facts: TurnFacts, home: Home, workspace: Path) -> None:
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
        if facts.changing_turns.intersection(task.turns) <= turns.keys():
            task.files = _letters(_added_up([turn.whole for turn in own_turns]))
    kept = [turns[id] for id in ids if id in turns and not turns[id].saved.undone]
    net = _added_up([changes for turn in kept for changes in (turn.whole, _put_back(turn))])
    report.files = _letters(net)
    report.flagged = {well_formed(path): why for path, why in flag(net, workspace).items()}
    for task in report.tasks:
        if task.tests and not task.undone:
            report.tests, last = task.tests, task
            if (changed := _changed_after(task, task.turns, facts, turns)) is not None:
                task.tests.changed_in_task = len(changed)
    if report.tests:
        live = [turn for task in report.tasks if not task.undone for turn in task.turns]
        changed = _changed_after(last, live, facts, turns)
        report.changed_after_tests = changed if changed or not facts.ends_with_command else None


def _read(store: CheckpointStore, ids: list[str], workspace: Path) -> dict[str, _TurnChanges]:
    """Finds turns by their ids alone, since a fork has those of its origin."""
    if not store.folder.is_dir():
        return {}
    with store.locked("read the checkpoints"):
        stored = {turn.id: turn for turn in store.turns}
        saved = [stored[id] for id in ids if id in stored]
        is_open = any(turn.is_open for turn in saved) and store.workspace.is_dir()
        now, previous, spans = store.take().checkpoint if is_open else None, None, {}
        for turn in saved:
            end = turn.after or now
            spans[turn.id] = [(turn.before, end), (turn.tested, end), (previous, turn.before)]
            if turn.before and not turn.undone:
                previous = end
        wanted = {(old, new) for own in spans.values() for old, new in own if old and new}
        changes = store.objects.changes_of_each(wanted)
    prefix, found = prefix_of(store.workspace, workspace), {}
    for turn in saved:
        whole, later, gap = (changes.get((old or "", new or "")) for old, new in spans[turn.id])
        if whole is not None or not turn.before:
            found[turn.id] = _TurnChanges(
                saved=turn,
                whole=prefixed(prefix, whole or {}),
                after_tests=None if later is None else prefixed(prefix, later),
                before_turn=prefixed(prefix, gap or {}),
            )
    return found


def _changed_after(
    task: ReportedTask, ids: list[str], facts: TurnFacts, turns: dict[str, _TurnChanges]
) -> list[str] | None:
    """Lists what changed from a task's last test run to the end of the turns with those ids."""
    tests, place = task.tests, ids.index(facts.tested_in[task.number])
    assert tests
    own, later = turns.get(ids[place]), ids[place + 1 :]
    was_cut_short = tests.result == "unfinished" and not tests.as_job
    if tests.on_copy or was_cut_short or (own and own.saved.undone):
        return None
    if own and own.after_tests is not None and tests.by != "goal":
        steps = [own.after_tests]
    elif _was_the_last_act(tests, facts):
        steps = []
    else:
        return None
    if not facts.changing_turns.intersection(later) <= turns.keys():
        return None
    for turn in (turns[id] for id in later if id in turns and not turns[id].saved.undone):
        steps += [turn.before_turn, turn.whole]
    put_back = {path for id in ids if id in turns for path in _letters(_put_back(turns[id]))}
    return sorted(_letters(_added_up(steps)).keys() | put_back)


def _was_the_last_act(tests: ReportedTests, facts: TurnFacts) -> bool:
    """Whether the log alone shows that its task changed nothing after a test run."""
    if tests.by == "subagent" or tests.task in facts.changing_after_tests:
        return False
    return tests.by == "goal" or not Script(tests.command).may_change_files_after_tests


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
