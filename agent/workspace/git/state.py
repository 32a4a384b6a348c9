"""Defines the part of a repository that crosses from the sandbox: HEAD, refs, stash and index."""

import os
import re

import msgspec

from agent.workspace.git.operation import OperationFiles

IMPORTED_REFS = ("refs/heads/", "refs/tags/")
SUBMODULE = b"160000"
REF_FORMAT = "--format=%(objectname) %(refname)"
STASH_LISTING = (
    "log",
    "--walk-reflogs",
    "--no-show-signature",
    "--format=%H %gs",
    "refs/stash",
    "--",
)

_OBJECT = re.compile("[0-9a-f]{40}|[0-9a-f]{64}")
_INDEX_ROW = re.compile(rb"(100644|100755|120000|160000) [0-9a-f]{40,64} [0-3]")

Index = dict[bytes, list[bytes]]
"""Each path's rows, as MODE OBJECT STAGE."""
Stash = list[tuple[str, str]]
"""Commit and message, newest first."""


class Rejected(Exception):
    """What a command did cannot go into the user's repository. The message says why."""


class State(msgspec.Struct):
    """A repository's HEAD, refs and stash, and the merge or rebase that is under way."""

    head: str
    """A ref's name, or a commit when detached."""
    refs: dict[str, str]
    stash: Stash
    operation: OperationFiles = {}

    @classmethod
    def parse(cls, head: bytes, refs: bytes, stash: bytes) -> "State":
        state = cls(
            os.fsdecode(head).strip(), {name: id for id, name in _pairs(refs)}, _pairs(stash)
        )
        if not (state.head.startswith("refs/heads/") or _OBJECT.fullmatch(state.head)):
            raise Rejected("HEAD is neither a branch nor a commit")
        return state

    @property
    def commit(self) -> str | None:
        return self.refs.get(self.head) if self.head.startswith("refs/") else self.head


def parse_index(listing: bytes) -> Index:
    index: Index = {}
    for line in listing.split(b"\0")[:-1]:
        row, _, path = line.partition(b"\t")
        if not _INDEX_ROW.fullmatch(row):
            raise Rejected("the index has an entry of an unknown kind")
        index.setdefault(path, []).append(row)
    return index


def _pairs(listing: bytes) -> list[tuple[str, str]]:
    rows = [line.partition(" ") for line in os.fsdecode(listing).split("\n") if line]
    if not all(_OBJECT.fullmatch(id) for id, _, _ in rows):
        raise Rejected("git's list of refs is malformed")
    return [(id, rest) for id, _, rest in rows]
