"""Checking what a git command did before it goes into the user's repository. All of it blocks."""

import os
from dataclasses import dataclass
from pathlib import Path

from agent.commits.real import RealRepository
from agent.commits.state import IMPORTED_REFS, Index, Rejected, State
from agent.text import name_paths

_SUBMODULE = b"160000"


@dataclass(frozen=True)
class Update:
    old: State
    new: State
    refs: list[str]
    index: Index
    """Only the paths that differ. One with no rows is removed."""
    replaced: Index
    """What the index holds for those paths now."""

    @property
    def objects(self) -> set[str]:
        """Those that the update makes the repository point at."""
        ids = {self.new.refs.get(name) for name in self.refs} | {self.new.commit}
        ids |= {commit for commit, _ in self.new.stash}
        rows = [row.split() for rows in self.index.values() for row in rows]
        ids |= {id.decode() for mode, id, _ in rows if mode != _SUBMODULE}
        return set(filter(None, ids))

    @property
    def is_empty(self) -> bool:
        same = (self.old.head, self.old.stash) == (self.new.head, self.new.stash)
        return same and not self.refs and not self.index


def review(
    real: RealRepository,
    start: tuple[State, Index],
    end: tuple[State, Index],
    workspace: Path,
    hidden: list[Path],
) -> Update:
    (old, old_index), (new, index) = start, end
    names = sorted(
        name
        for name in old.refs.keys() | new.refs.keys()
        if name.startswith(IMPORTED_REFS) and old.refs.get(name) != new.refs.get(name)
    )
    now, current = real.state(), real.index()
    watched = [*names, old.head]
    changed = {
        path: index.get(path, [])
        for path in index.keys() | old_index.keys()
        if index.get(path) not in (old_index.get(path), current.get(path))
    }
    restaged = any(current.get(path) != old_index.get(path) for path in changed)
    if restaged or (now.head, now.stash, *map(now.refs.get, watched)) != (
        old.head,
        old.stash,
        *map(old.refs.get, watched),
    ):
        raise Rejected("the user changed the repository meanwhile. Look at it again")
    moved = [*names, *([new.head] if new.head != old.head else [])]
    if moved and real.is_mid_operation():
        raise Rejected("the user has a merge or rebase under way. Only stage; they will finish it")
    if busy := real.branches_in_other_worktrees().intersection(moved):
        raise Rejected(f"{name_paths(busy)} is checked out in another worktree")
    for path, rows in changed.items():
        full = Path(os.path.normpath(real.paths.root / os.fsdecode(path)))
        if not full.is_relative_to(workspace) or any(map(full.is_relative_to, hidden)):
            raise Rejected(
                f"it changes {os.fsdecode(path)}, which is secret or outside the workspace"
            )
        # The user's `git status` would look into it, and obey the config that it finds there.
        if _has_submodule(rows) and not _has_submodule(current.get(path, [])):
            raise Rejected(f"it adds the nested repository {os.fsdecode(path)}. Leave that out")
    return Update(old, new, names, changed, {path: current.get(path, []) for path in changed})


def losses(
    real: RealRepository, update: Update, users: dict[str, str], users_stash: set[str]
) -> list[str]:
    """What the update takes away from the refs and stashes that the agent did not make."""
    found = []
    for name in (name for name in update.refs if name in users):
        now = update.new.refs.get(name)
        if now is None:
            found.append(f"deletes {name}")
        elif name.startswith("refs/tags/") or not real.contains(now, users[name]):
            found.append(f"rewrites {name}")
    dropped = [entry for entry in update.old.stash if entry not in update.new.stash]
    return found + [f"drops the stash {text!r}" for id, text in dropped if id in users_stash]


def _has_submodule(rows: list[bytes]) -> bool:
    return any(row.startswith(_SUBMODULE) for row in rows)
