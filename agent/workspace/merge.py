"""Works out how the edits that were made in a copy join a folder that may have changed too.

All of it blocks, and none of it writes to the folder.
"""

import itertools
import os
import re
import stat
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from agent.workspace.git.command import HostGit
from agent.workspace.patch import Edit, Edits, File, read_file

_MOST_CONFLICTS = 127  # `git merge-file` exits with their number, and above this on an error.


class MergeConflict(NamedTuple):
    why: str
    kept: File | None
    """What is saved beside the file, so that the copy's side is not lost."""


@dataclass
class Merge:
    edits: Edits = field(default_factory=dict)
    """The changes to make, each from what the folder holds now."""
    conflicts: dict[str, MergeConflict] = field(default_factory=dict)


def plan_merge(folder: Path, edits: Edits) -> Merge:
    merge = Merge()
    for path, edit in edits.items():
        present = read_file(folder, path)
        result = _three_way(present, edit)
        if isinstance(result, MergeConflict):
            merge.conflicts[path] = result
        elif result != present:
            merge.edits[path] = Edit(present, result)
    return merge


def name_beside(folder: Path, path: str) -> str:
    """Returns a free name for the other side of a conflict."""
    names = (f"{path}.conflict{number if number > 1 else ''}" for number in itertools.count(1))
    return next(name for name in names if not os.path.lexists(folder / name))


def is_beside_a_conflict(path: str) -> bool:
    return bool(re.search(r"\.conflict\d*$", path))


def _three_way(present: File | None, edit: Edit) -> File | MergeConflict | None:
    old, new = edit
    if present in (old, new):
        return new
    if new is None:
        return MergeConflict("the subagent deleted it, but it has changed here", None)
    if present is None:
        return MergeConflict("the subagent changed it, but it was deleted or moved here", new)
    if any(stat.S_ISLNK(file.mode) for file in (old, new, present) if file):
        return MergeConflict("both sides changed it, and it is a link", new)
    mode = present.mode if old and old.mode == new.mode else new.mode
    if old and old.data in (new.data, present.data):
        return File(mode, new.data if old.data == present.data else present.data)
    status, merged = _merge_text(present.data, old.data if old else b"", new.data)
    if status == 0:
        return File(mode, merged)
    if 0 < status <= _MOST_CONFLICTS:
        return MergeConflict("both sides changed the same lines", File(mode, merged))
    return MergeConflict("both sides changed it, and it is not text", new)


def _merge_text(present: bytes, old: bytes, new: bytes) -> tuple[int, bytes]:
    with tempfile.TemporaryDirectory() as folder:
        sides = {"workspace": present, "before": old, "subagent": new}
        for name, data in sides.items():
            Path(folder, name).write_bytes(data)
        git = HostGit(Path(folder), private=True)
        status, merged, _ = git.attempt("merge-file", "--stdout", "--diff3", *sides)
        return status, merged
