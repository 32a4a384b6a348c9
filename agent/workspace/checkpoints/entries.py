"""Defines what a checkpoint records about each name in a folder."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

import msgspec

FORMAT_VERSION = 2

T = TypeVar("T")


class TreeEntry(msgspec.Struct, array_like=True, frozen=True):
    """One file, link or folder in a checkpoint."""

    kind: Literal["file", "link", "folder", "skipped"]
    mode: int = 0
    blob: str = ""
    """The id of the content or the link's target. What is skipped has a stamp here instead."""
    reason: str = ""
    """Why it was skipped."""


class TreeListing(msgspec.Struct, array_like=True):
    """The entries of one folder."""

    folder: bytes
    """The folder's path in the workspace, with a final slash.

    It is empty for the workspace itself.
    """
    entries: dict[bytes, TreeEntry]


class FileChange(NamedTuple):
    """One path in two checkpoints. A side on which it does not exist is None."""

    old: TreeEntry | None
    new: TreeEntry | None

    @property
    def skipped(self) -> TreeEntry | None:
        return next((entry for entry in self if entry and entry.kind == "skipped"), None)

    @property
    def letter(self) -> str:
        return status_letter(self.old, self.new)


Changes = dict[bytes, FileChange]


def status_letter(old: object, new: object) -> str:
    """Returns git's letter for a change, in which None stands for a side that does not exist."""
    if old is None:
        return "A"
    return "D" if new is None else "M"


def parents(path: bytes) -> list[bytes]:
    parts = path.split(b"/")
    return [b"/".join(parts[:depth]) for depth in range(1, len(parts))]


def prefix_of(folder: Path, workspace: Path) -> bytes:
    """Returns what comes before a path in a folder, to name it from the workspace."""
    return b"" if folder == workspace else os.fsencode(os.path.relpath(folder, workspace)) + b"/"


def prefixed(prefix: bytes, paths: Mapping[bytes, T]) -> dict[bytes, T]:
    return {prefix + path: value for path, value in paths.items()}


def is_folder(entry: TreeEntry | None) -> bool:
    return entry is not None and entry.kind == "folder"


def is_skipped(entry: TreeEntry | None) -> bool:
    return entry is not None and entry.kind == "skipped"


def is_within(path: bytes, others: Collection[bytes]) -> bool:
    """Whether a path is one of the others, or lies below one."""
    return bool(others) and any(name in others for name in (path, *parents(path)))


def restorable(changes: Changes) -> Changes:
    """Returns the changes of which both sides were saved."""
    skipped = {path for path, change in changes.items() if change.skipped}
    return {path: change for path, change in changes.items() if not is_within(path, skipped)}
