"""Changes the user's refs, HEAD, stash and index, whole or not at all. All of it blocks."""

import contextlib
from dataclasses import dataclass

from agent.workspace.git.operation import labelled_commits
from agent.workspace.git.real import RealRepository
from agent.workspace.git.state import IMPORTED_REFS, SUBMODULE, Index, State


@dataclass(frozen=True)
class Update:
    """One change from an old state of the repository to a new one."""

    old: State
    new: State
    index: Index
    """The new rows of the paths that differ. A path with no rows is removed."""
    replaced: Index
    """What the index holds for those paths now."""

    @property
    def refs(self) -> list[str]:
        """The branches and tags that it makes, moves or deletes."""
        old, new = self.old.refs, self.new.refs
        names = (name for name in old.keys() | new.keys() if name.startswith(IMPORTED_REFS))
        return sorted(name for name in names if old.get(name) != new.get(name))

    @property
    def objects(self) -> set[str]:
        """The objects that the update makes the repository point at."""
        ids = {self.new.refs.get(name) for name in self.refs} | {self.new.commit}
        ids |= {commit for commit, _ in self.new.stash} | labelled_commits(self.new.operation)
        rows = [row.split() for rows in self.index.values() for row in rows]
        ids |= {id.decode() for mode, id, _ in rows if mode != SUBMODULE}
        return set(filter(None, ids))

    @property
    def is_empty(self) -> bool:
        old, new = self.old, self.new
        same = (old.head, old.stash, old.operation) == (new.head, new.stash, new.operation)
        return same and not self.refs and not self.index

    def reversed(self) -> "Update":
        return Update(self.new, self.old, self.replaced, self.index)

    def apply(self, real: RealRepository, message: str) -> None:
        """Makes the change. If a step fails, as on a lock, the earlier ones are taken back."""
        old, new, refs = self.old, self.new, self.refs
        with contextlib.ExitStack() as undo:
            if self.index:
                real.update_index(self.index)
                undo.callback(real.update_index, self.replaced)
            real.update_refs(old, new, refs, message)
            undo.callback(real.update_refs, new, old, refs, f"{message} (taken back)")
            if new.head != old.head:
                command = "rebase" if old.operation or new.operation else "checkout"
                real.move_head(old.head, new.head, command)
                undo.callback(real.move_head, new.head, old.head, command)
            if new.operation != old.operation:
                undo.callback(real.update_operation, new.operation, old.operation)
                real.update_operation(old.operation, new.operation)
            real.update_stash(old.stash, new.stash)
            undo.pop_all()
