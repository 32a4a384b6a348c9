"""What a turn or a whole session changed: as one patch, or by file, of which one can go back."""

import asyncio
import codecs
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from msgspec import Struct

from agent.core.cancellation import uninterrupted
from agent.core.runtime.recorder import end_killed_turn
from agent.errors import UsageError
from agent.session.undo import UndoHistory
from agent.storage.records import Note
from agent.text.escaping import well_formed
from agent.text.harness_tags import harness_note
from agent.text.wording import shorten
from agent.workspace.checkpoints.entries import (
    Changes,
    FileChange,
    is_folder,
    prefix_of,
    prefixed,
    restorable,
    status_letter,
)
from agent.workspace.checkpoints.net_changes import net_changes
from agent.workspace.checkpoints.plan import unsaved
from agent.workspace.checkpoints.put_back import put_back

if TYPE_CHECKING:
    from agent.core.agent import Agent


@dataclass
class Difference:
    """Its paths start at the workspace."""

    prompt: str = ""
    """The last turn's."""
    changes: Changes = field(default_factory=dict)
    patch: bytes = b""
    too_large: set[bytes] = field(default_factory=set)
    put_back: set[bytes] = field(default_factory=set)


class ChangedFile(Struct):
    path: str
    status: str
    added: int
    removed: int
    put_back: bool
    note: str
    """Why it has no diff."""
    patch: str | None
    """None if it had no room beside the others."""
    cut: bool = False


def difference(
    history: UndoHistory, whole_session: bool, with_put_back: bool = False
) -> Difference:
    """Unless `with_put_back`, a file that was put back is only named."""
    found = Difference()
    with history.turns_by_folder("show the diff", whole_session) as folders:
        found.prompt = folders[history.store][-1].prompt
        for store, turns in folders.items():
            prefix, net = (
                prefix_of(store.workspace, history.store.workspace),
                net_changes(store, turns),
            )
            gone = {path for path, change in net.items() if change.is_put_back(whole_session)}
            own = {
                p: c.shown(whole_session) for p, c in net.items() if with_put_back or p not in gone
            }
            found.put_back |= {prefix + path for path in gone}
            if own:
                saved = restorable(own)
                found.changes |= prefixed(prefix, own)
                found.patch += store.objects.patch(saved, os.fsdecode(prefix))
                found.too_large |= {prefix + p for p in store.objects.too_large_to_show(saved)}
    return found


def by_file(
    found: Difference, only: str | None, most_bytes: int, mask: Callable[[str], str]
) -> list[ChangedFile]:
    """Lists the files, with as many diffs as fit. That of the `only` file is cut to fit."""
    files, patches, left_out = [], _patches(found.patch), unsaved(found.changes)
    for path, change in found.changes.items():
        old, new = (None if is_folder(entry) else entry for entry in change)
        is_listed = path in left_out if change.skipped else bool(old or new)
        if not is_listed or only not in (None, _name(path)):
            continue
        patch, is_binary, _ = patches.get(path, b"").partition(b"\nGIT binary patch\n")
        has_lines = b"\n@@ " in patch
        note = ""
        if path in left_out:
            note = f"It is not saved ({left_out[path]}), so it has no diff and cannot go back."
        elif path in found.too_large:
            note = "It is too large to show."
        elif not has_lines:
            note = "It is not text." if is_binary else _without_lines(FileChange(old, new))
        added, removed = _count_lines(patch)
        file = ChangedFile(
            path=_name(path),
            status=status_letter(old, new),
            added=added,
            removed=removed,
            put_back=path in found.put_back,
            note=note,
            patch=None if has_lines else "",
        )
        if has_lines and (only or len(patch) <= most_bytes):
            text = mask(patch.decode(errors="replace"))  # A cut could leave half of a key.
            file.patch, file.cut = text[:most_bytes], len(text) > most_bytes
            most_bytes -= len(patch)
        files.append(file)
    return files


async def put_file_back(
    agent: "Agent",
    history: UndoHistory,
    name: str,
    *,
    whole_session: bool,
    reverse: bool,
    force: bool,
) -> str:
    """Puts a file back or reverses that, tells the model, and returns a sentence for the user."""

    def move() -> str:
        with history.turns_by_folder("put a file back", whole_session, to_change=True) as folders:
            for store, turns in folders.items():
                prefix = prefix_of(store.workspace, history.store.workspace)
                for killed in (turn for turn in turns if turn.is_open):
                    end_killed_turn(store, killed, store.take())
                net = net_changes(store, turns)
                paths = [path for path in net if _name(prefix + path) == name]
                if len(paths) == 1 and net[paths[0]].is_put_back(whole_session) == reverse:
                    put_back(store, net, paths[0], reverse=reverse, force=force)
                    scope = "this session" if whole_session else f"the turn {turns[-1].prompt!r}"
                    return _tell(agent, name, scope, reverse, is_new=net[paths[0]].old is None)
        state = "was put back" if reverse else "is still changed"
        raise UsageError(f"{shorten(name, 200)} is no file that {state}. Open /diff again.")

    return await uninterrupted(asyncio.to_thread(move))


def _tell(agent: "Agent", name: str, scope: str, reverse: bool, is_new: bool) -> str:
    if reverse:
        told = f"The user brought the changes to {name} back after all. Read it before you edit it."
        said = f"Brought back the changes to {name}."
    else:
        state = "It is removed" if is_new else "It is as it was before"
        told = (
            f"The user took back the changes made to {name} in {scope}. {state}, and other files "
            "keep their changes. Do not make that change again unless you are asked to."
        )
        said = f"Removed {name}, which was new." if is_new else f"Put back {name}."
    agent.conversation.record(Note(harness_note(told)))
    agent.log.sync()
    return said


def _patches(patch: bytes) -> dict[bytes, bytes]:
    """Splits git's patch by path. A file that became a link has two parts."""
    parts: dict[bytes, bytes] = {}
    for part in re.split(rb"(?m)^(?=diff --git )", patch)[1:]:
        both = part.partition(b"\n")[0].removeprefix(b"diff --git ")
        name = both[: len(both) // 2]
        if name.startswith(b'"'):
            name = codecs.decode(name[1:-1], "unicode_escape").encode("latin-1")
        parts[name[2:]] = parts.get(name[2:], b"") + part
    return parts


def _count_lines(patch: bytes) -> tuple[int, int]:
    hunks = [part.partition(b"\n@@ ")[2] for part in patch.split(b"\ndiff --git ")]
    return sum(h.count(b"\n+") for h in hunks), sum(h.count(b"\n-") for h in hunks)


def _without_lines(change: FileChange) -> str:
    old, new = change
    return f"Its mode {old.mode:o} became {new.mode:o}." if old and new else "It is empty."


def _name(path: bytes) -> str:
    return well_formed(os.fsdecode(path))
