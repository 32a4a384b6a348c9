"""Remembers which merges and rebases a session began, so that it finishes none of the user's."""

import logging

import msgspec

from agent.sandbox.storage import unfinished_git_note
from agent.storage.paths import write_private
from agent.tools.git.target import GitScope
from agent.workspace.git.operation import OperationFiles, identity_of
from agent.workspace.git.state import Index, State

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2
_MOST_KEPT = 100


class _StoredOperations(msgspec.Struct):
    version: int = 1
    begun: list[bytes] = []
    start: State | None = None
    """In format 1 an operation stayed in the sandbox. It began from this state and `index`."""
    index: Index = {}


class OperationNote:
    """The file that holds this for one session."""

    def __init__(self, scope: GitScope) -> None:
        assert scope.sandbox.spec.storage
        self._path = unfinished_git_note(scope.sandbox.spec.storage.git, scope.session)

    def holds(self, operation: OperationFiles) -> bool:
        return bool(operation) and identity_of(operation) in self._load().begun

    def add(self, operation: OperationFiles) -> None:
        self._save([*self._load().begun, identity_of(operation)][-_MOST_KEPT:])

    def take_kept(self) -> tuple[State, Index] | None:
        """Returns what an operation in format 1 began from, and forgets it."""
        stored = self._load()
        if stored.start is None:
            return None
        self._save([])
        return stored.start, stored.index

    def _load(self) -> _StoredOperations:
        try:
            return msgspec.msgpack.decode(self._path.read_bytes(), type=_StoredOperations)
        except FileNotFoundError:
            return _StoredOperations()
        except (OSError, ValueError) as error:
            logger.warning("Cannot read the note of unfinished git operations: %s", error)
            return _StoredOperations()

    def _save(self, begun: list[bytes]) -> None:
        write_private(self._path, msgspec.msgpack.encode(_StoredOperations(FORMAT_VERSION, begun)))
