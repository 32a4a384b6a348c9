"""Reads, checks and writes the files that git keeps while a merge or rebase is under way."""

import os
import re
from enum import StrEnum
from pathlib import Path

from agent.workspace.files import read_within
from agent.workspace.owner import other_owner

OperationFiles = dict[str, bytes]
"""Each file's content, by its path in the git folder. It is empty if nothing is under way."""


class GitOperation(StrEnum):
    """An operation that can stop part of the way, at a conflict."""

    REBASE = "rebase"
    MERGE = "merge"
    CHERRY_PICK = "cherry-pick"
    REVERT = "revert"
    SEQUENCE = "cherry-pick or revert"


_MARKERS = {
    "rebase-merge": GitOperation.REBASE,
    "rebase-apply": GitOperation.REBASE,
    "MERGE_HEAD": GitOperation.MERGE,
    "CHERRY_PICK_HEAD": GitOperation.CHERRY_PICK,
    "REVERT_HEAD": GitOperation.REVERT,
    "sequencer": GitOperation.SEQUENCE,
}
_FOLDERS = ("rebase-merge", "rebase-apply", "sequencer", "refs/rewritten")
_SINGLE_FILES = (
    *("MERGE_HEAD", "MERGE_MSG", "MERGE_MODE", "MERGE_AUTOSTASH"),
    *("CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD"),
)
OPERATION_ENTRIES = (*_FOLDERS, *_SINGLE_FILES)
_LARGEST_FILE_BYTES = 72 * 2**20
_IN_A_FOLDER = re.compile(r"(rebase-merge|sequencer|refs/rewritten)/\w[^/]*")
_STRATEGY = rb"(ort|recursive|resolve|octopus|ours|subtree)"
_STEPS = rb"pick|reword|edit|squash|fixup|break|drop|label|reset|merge|noop|[presfbdltm]"
# The user's git obeys these files, so each line must be one that runs no program.
_HARMLESS_LINES = {
    "rebase-merge/git-rebase-todo": rb"\s*([^\w\s].*|(%s)(\s.*)?)" % _STEPS,
    "rebase-merge/strategy": _STRATEGY,
    "rebase-merge/refs-to-delete": rb"refs/rewritten/[^/]+",
    "rebase-merge/head-name": rb"refs/heads/\S+|detached HEAD",
    "rebase-merge/update-refs": rb"",
    "sequencer/todo": rb"(pick|revert) .*",
    "sequencer/opts": rb"\[options]|\tstrategy = %s|\t(?!strategy )[a-z-]+ = [\w=+-]*" % _STRATEGY,
}


def kind_of(files: OperationFiles) -> GitOperation | None:
    entries = {name.partition("/")[0] for name in files}
    return next((kind for marker, kind in _MARKERS.items() if marker in entries), None)


def identity_of(files: OperationFiles) -> bytes:
    """Returns what tells an operation from others, and stays the same from stop to stop."""
    rebase = [f"rebase-merge/{name}" for name in ("head-name", "orig-head", "onto")]
    for names in (rebase, ["sequencer/head"], ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD"]):
        if found := b"".join(files.get(name, b"") for name in names):
            return found
    return b""


def rebase_fact(files: OperationFiles, name: str) -> str:
    """Returns a rebase's `head-name`, `orig-head` or `onto`, or nothing if none is under way."""
    return os.fsdecode(files.get(f"rebase-merge/{name}", b"")).strip()


def labelled_commits(files: OperationFiles) -> set[str]:
    """Returns the commits that `rebase --rebase-merges` has made and will come back to."""
    labels = (data for name, data in files.items() if name.startswith("refs/"))
    return {id.decode() for data in labels for id in re.findall(rb"[0-9a-f]{40,64}", data)}


def why_unsafe(files: OperationFiles) -> str | None:
    """Returns why the user's git must not take over these files from the sandbox, or None."""
    if any(name.lower().endswith("autostash") for name in files):
        return "it stops at a conflict with work in an autostash. Stash that first"
    if all(_is_harmless(name, content) for name, content in files.items()):
        return None
    return (
        "it stops part of the way, and leaves steps that the user's git must not take. "
        "Do without --exec, --apply, --update-refs and custom strategies"
    )


def _is_harmless(name: str, content: bytes) -> bool:
    if not (name in _SINGLE_FILES or (name.isascii() and _IN_A_FOLDER.fullmatch(name))):
        return False
    pattern = rb"[0-9a-f]+" if name.startswith("refs/") else _HARMLESS_LINES.get(name.lower())
    lines = filter(bytes.strip, content.split(b"\n"))
    return pattern is None or all(re.fullmatch(pattern, line) for line in lines)


def read_operation(git_folder: Path) -> OperationFiles:
    if not any(os.path.lexists(git_folder / marker) for marker in _MARKERS):
        return {}
    paths = [git_folder / name for name in _SINGLE_FILES]
    paths += [path for folder in _FOLDERS for path in (git_folder / folder).glob("*")]
    contents = ((path, read_within(path, git_folder, _LARGEST_FILE_BYTES)) for path in paths)
    return {str(path.relative_to(git_folder)): data for path, data in contents if data is not None}


def write_operation(git_folder: Path, old: OperationFiles, new: OperationFiles) -> None:
    owner = other_owner(git_folder)
    for name, content in new.items():
        path = git_folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        if owner:
            os.chown(path, *owner)
            os.chown(path.parent, *owner)
    for name in old.keys() - new.keys():
        (git_folder / name).unlink(missing_ok=True)
    for folder in (git_folder / name for name in _FOLDERS):
        if folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()
