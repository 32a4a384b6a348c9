"""Represents changed files, as data and as a patch. All of it blocks."""

import contextlib
import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from agent.workspace.checkpoints.entries import Changes, FileChange, TreeEntry, status_letter
from agent.workspace.checkpoints.objects import Objects, Writer
from agent.workspace.files import read_within
from agent.workspace.git.command import HostGit
from agent.workspace.git.formats import blob_id

MAX_FILE_BYTES = 50 * 2**20
_LINK, _PROGRAM, _PLAIN = 0o120000, 0o100755, 0o100644


class File(NamedTuple):
    """A file's mode and content."""

    mode: int
    """The mode as git writes it."""
    data: bytes


class Edit(NamedTuple):
    """One path before and after. A side on which it does not exist is None."""

    old: File | None
    new: File | None

    @property
    def letter(self) -> str:
        return status_letter(self.old, self.new)


Edits = dict[str, Edit]


def read_file(folder: Path, path: str) -> File | None:
    full = folder / path
    if Path(os.path.realpath(full.parent)) != full.parent:  # A folder has become a link.
        return None
    if full.is_symlink():
        return File(_LINK, os.fsencode(os.readlink(full)))
    data = read_within(full, folder, MAX_FILE_BYTES + 1)
    return None if data is None else File(_PROGRAM if full.stat().st_mode & 0o100 else _PLAIN, data)


def edits_between(start: Path, copy: Path, paths: Iterable[str]) -> Edits:
    edits = {path: Edit(read_file(start, path), read_file(copy, path)) for path in sorted(paths)}
    return {path: edit for path, edit in edits.items() if edit.old != edit.new}


def as_changes(edits: Edits, prefix: str = "") -> Changes:
    def entry(file: File | None) -> TreeEntry | None:
        if file is None:
            return None
        return TreeEntry(
            "link" if file.mode == _LINK else "file", file.mode & 0o777, blob_id(file.data)
        )

    return {
        os.fsencode(prefix + path): FileChange(*map(entry, edit)) for path, edit in edits.items()
    }


def make_patch(edits: Edits, prefix: str = "") -> bytes:
    if not edits:
        return b""
    with _private_git() as objects, contextlib.closing(Writer(objects)) as writer:
        for file in (file for edit in edits.values() for file in edit if file):
            writer.add_blob(file.data)
        writer.commit(None)
        return objects.patch(as_changes(edits, prefix))


def patch_size(edits: Edits) -> int:
    """Counts the bytes in the lines that differ."""
    size = 0
    for edit in edits.values():
        old, new = (Counter(file.data.splitlines(keepends=True) if file else []) for file in edit)
        size += sum(map(len, ((old - new) + (new - old)).elements()))
    return size


def apply_patch(patch: bytes, folder: Path) -> None:
    """Applies a patch whole or not at all, and byte for byte.

    Nothing that the folder sets is run.
    """
    if patch:
        with _private_git() as objects:
            git: HostGit = replace(objects.git, env={"GIT_WORK_TREE": str(folder)})
            git.run("-C", str(folder), "apply", "--whitespace=nowarn", "-", stdin=patch)


@contextlib.contextmanager
def _private_git() -> Iterator[Objects]:
    with tempfile.TemporaryDirectory() as folder:
        objects = Objects(Path(folder))
        objects.create()
        Path(folder, "info").mkdir()
        Path(folder, "info/attributes").write_text(
            "* -text -filter -ident !working-tree-encoding\n"
        )
        yield objects


def only_adds(old: bytes | None, new: bytes | None) -> bool:
    """Whether `new` keeps every line of `old`.

    Import lines may change, since a new test often needs one more name.
    """
    lines = iter(line.rstrip() for line in (new or b"").splitlines())
    kept = [
        line.rstrip()
        for line in (old or b"").splitlines()
        if b"import " not in line and b"require(" not in line
    ]
    return new is not None and all(line in lines for line in kept)
