"""Tells the model what changed in git and in the files since its last turn ended."""

import asyncio
import logging
import os
import threading
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile

from agent.context.request import live_turns
from agent.core.agent import Agent
from agent.core.runtime.recorder import checkpoint_store, uncovered_notice
from agent.errors import UsageError
from agent.protocol.events import Emit
from agent.storage.paths import Home
from agent.storage.records import Note, Record, TurnStarted
from agent.text.escaping import well_formed
from agent.text.harness_tags import defused
from agent.text.wording import count, in_one_line, name_paths
from agent.workspace.checkpoints.entries import Changes, is_folder
from agent.workspace.checkpoints.store import CheckpointStore, SavedTurn, Taken
from agent.workspace.git.history import commits_between, head_of

logger = logging.getLogger(__name__)

_HEADING = "Since your last turn:"
_MOST_NAMED = 10
_MOST_COMMITS = 5
_QUICK_ENTRIES = 5000
_VERBS = {"M": "Changed", "A": "Added", "D": "Deleted"}


class OutsideChanges:
    """The request waits for this, so a large tree gets one look each time a session opens."""

    def __init__(self, home: Home, emit: Emit) -> None:
        self._home = home
        self._emit = emit
        self._is_quick = True

    async def describe(self, agent: Agent) -> str:
        records = list(agent.conversation.live_records())
        live = live_turns(records)
        if not (live and agent.settings.checkpoints):
            return ""
        store = checkpoint_store(self._home, agent.runtime.project, agent.settings)
        cancel = threading.Event()
        try:
            turn, lines, taken = await asyncio.to_thread(self._look, store, live, cancel)
        except UsageError as error:  # The turn's own checkpoint reports it.
            logger.warning("Cannot tell what changed since the last turn: %s", error)
            return ""
        finally:
            cancel.set()
        if taken:
            self._is_quick = taken.entries <= _QUICK_ENTRIES
            if notice := uncovered_notice(b"", taken):  # Only the first walk to meet them knows.
                self._emit(notice)
        text = well_formed("\n".join([_HEADING, *lines]))
        return text if lines and not _was_told(records, turn, text) else ""

    def _look(
        self, store: CheckpointStore, live: list[str], cancel: threading.Event
    ) -> tuple[str, list[str], Taken | None]:
        with store.locked("take a checkpoint"):
            saved = {turn.id: turn for turn in store.turns if turn.before}
            last = next((saved[id] for id in reversed(live) if id in saved), None)
            # After a kill, the turn's own changes cannot be told from anybody else's.
            if last is None or last.after is None:
                return "", [], None
            lines = _about_git(store, last)
            if not (self._is_quick and store.objects.has(last.after)):
                return last.id, lines, None
            taken = store.take(cancel)
            changes = store.objects.changes(last.after, taken.checkpoint)
        return last.id, lines + _about_files(changes), taken


def _was_told(records: Sequence[Record], turn: str, text: str) -> bool:
    """A turn that ended at once has no checkpoint, so the next compares with the same one."""
    since = takewhile(lambda r: not (type(r) is TurnStarted and r.id == turn), reversed(records))
    return any(type(record) is Note and f"{defused(text)}\n<" in record.text for record in since)


def _about_git(store: CheckpointStore, last: SavedTurn) -> list[str]:
    head = None if last.head is None else head_of(store.workspace)
    if not head or head == last.head:
        return []
    was = f"from {last.head[:7]} " if last.head else ""
    commits = commits_between(store.workspace, last.head or "", head, _MOST_COMMITS + 1)
    lines = [f"Git's HEAD moved {was}to {head[:7]}.{' New commits:' if commits else ''}"]
    lines += [f"- {in_one_line(commit, 100)}" for commit in commits[:_MOST_COMMITS]]
    return [*lines, "- and more"] if len(commits) > _MOST_COMMITS else lines


def _about_files(changes: Changes) -> list[str]:
    files = {
        in_one_line(os.fsdecode(path), 200): change.letter
        for path, change in changes.items()
        if not change.skipped and not all(entry is None or is_folder(entry) for entry in change)
    }
    return [
        f"{verb}: {_in_brief(paths)}"
        for letter, verb in _VERBS.items()
        if (paths := [path for path in files if files[path] == letter])
    ]


def _in_brief(paths: list[str]) -> str:
    """Names a folder with many changes as one, so that an install hides no edit."""
    sizes = Counter(path.partition("/")[0] for path in paths)
    crowded = {top for top, size in sizes.items() if size > _MOST_NAMED}
    names = [path for path in paths if path.partition("/")[0] not in crowded]
    names += [f"{top}/ ({count(sizes[top], 'file')})" for top in crowded]
    return name_paths(names, _MOST_NAMED)
