"""Checks what a git command did before it goes into the user's repository. All of it blocks."""

import os
from collections.abc import Iterable
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from agent.text.wording import name_paths
from agent.workspace.git.operation import rebase_fact, why_unsafe
from agent.workspace.git.real import RealRepository
from agent.workspace.git.repository import find_repository
from agent.workspace.git.state import SUBMODULE, Index, Rejected, State
from agent.workspace.git.update import Update

CHANGED_MEANWHILE = "the user changed the repository meanwhile. Look at it again"


class LossKind(Enum):
    DELETED_REF = auto()
    REWRITTEN_REF = auto()
    DROPPED_STASH = auto()


class Loss(NamedTuple):
    """Something of the user's that an update takes away."""

    kind: LossKind
    name: str
    """The ref, or the stash's message."""

    def describe(self) -> str:
        if self.kind is LossKind.DELETED_REF:
            return f"deletes {self.name}"
        if self.kind is LossKind.REWRITTEN_REF:
            return f"rewrites {self.name}"
        return f"drops the stash {self.name!r}"


def review(
    real: RealRepository,
    start: tuple[State, Index],
    end: tuple[State, Index],
    workspace: Path,
    hidden: list[Path],
) -> Update:
    (old, old_index), (new, index) = start, end
    now, current = real.state(), real.index()
    changed = {
        path: index.get(path, [])
        for path in index.keys() | old_index.keys()
        if index.get(path) not in (old_index.get(path), current.get(path))
    }
    update = Update(old, new, changed, {path: current.get(path, []) for path in changed})
    names = update.refs
    watched = [*names, old.head]
    restaged = any(current.get(path) != old_index.get(path) for path in changed)
    refs_moved = any(now.refs.get(name) != old.refs.get(name) for name in watched)
    is_same = (now.head, now.stash, now.operation) == (old.head, old.stash, old.operation)
    if restaged or refs_moved or not is_same:
        raise Rejected(CHANGED_MEANWHILE)
    moved = names if new.head == old.head else [*names, new.head]
    if new.operation != old.operation:
        moved = [*moved, _checked_rebase_branch(new)]
    if busy := real.branches_in_other_worktrees().intersection(moved):
        raise Rejected(f"{name_paths(busy)} is checked out in another worktree")
    check_reach(real.paths.root, map(os.fsdecode, changed), workspace, hidden)
    for path, rows in changed.items():
        is_new = _has_submodule(rows) and not _has_submodule(current.get(path, []))
        if is_new and not _is_safe_submodule(real, os.fsdecode(path), rows):
            raise Rejected(
                f"it adds the nested repository {os.fsdecode(path)}. Leave that out, or use "
                "`submodule add`"
            )
    return update


def _checked_rebase_branch(new: State) -> str:
    """Checks an operation that has stopped, and returns the branch that it will move, if any."""
    if problem := why_unsafe(new.operation):
        raise Rejected(problem)
    branch = rebase_fact(new.operation, "head-name")
    if branch.startswith("refs/") and new.refs.get(branch) != rebase_fact(
        new.operation, "orig-head"
    ):
        raise Rejected(f"{branch} has moved since its rebase began. Abort that")
    return branch


def _is_safe_submodule(real: RealRepository, path: str, rows: list[bytes]) -> bool:
    """Whether the index may name a submodule. The user's `git status` obeys the config there.

    So its git folder must be one that the host made, or the history must name it already.
    """
    folder = real.paths.root / path
    if os.path.lexists(folder / ".git"):
        inner = find_repository(folder)
        return bool(inner and inner.git_folder.is_relative_to(real.paths.git_folder / "modules"))
    commit = next(row for row in rows if row.startswith(SUBMODULE)).split()[1].decode()
    search = ("log", "-1", "--format=%H", "--no-show-signature", f"--find-object={commit}")
    tips = ("--ignore-missing", "--all", "FETCH_HEAD")
    return bool(real.git.attempt(*search, *tips, "--", f":(top,literal){path}")[1])


def check_reach(root: Path, paths: Iterable[str], workspace: Path, hidden: list[Path]) -> None:
    for path in paths:
        full = Path(os.path.normpath(root / path))
        if not full.is_relative_to(workspace) or any(map(full.is_relative_to, hidden)):
            raise Rejected(f"it changes {path}, which is secret or outside the workspace")


def losses(
    real: RealRepository, update: Update, users: dict[str, str], users_stash: set[str]
) -> list[Loss]:
    """Lists what the update takes away from the refs and stashes that the agent did not make."""
    found = []
    for name in (name for name in update.refs if name in users):
        now = update.new.refs.get(name)
        if now is None:
            found.append(Loss(LossKind.DELETED_REF, name))
        elif name.startswith("refs/tags/") or not real.contains(now, users[name]):
            found.append(Loss(LossKind.REWRITTEN_REF, name))
    dropped = [entry for entry in update.old.stash if entry not in update.new.stash]
    return found + [Loss(LossKind.DROPPED_STASH, text) for id, text in dropped if id in users_stash]


def _has_submodule(rows: list[bytes]) -> bool:
    return any(row.startswith(SUBMODULE) for row in rows)
