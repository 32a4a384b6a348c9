"""Finds a checkout's worktrees, which lie beside it in CHECKOUT.kimi-worktrees/NAME.

Nothing is recorded about them. A folder is one if it lies there and shares the checkout's
repository, which no file in that folder can claim by itself.
"""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from agent.workspace.files import read_within
from agent.workspace.git.repository import find_repository

_SUFFIX = ".kimi-worktrees"


@dataclass(frozen=True)
class Worktree:
    checkout: Path
    """The root of the user's own checkout."""
    name: str
    below: Path
    """The way from the root to the workspace."""

    @property
    def root(self) -> Path:
        return Path(f"{self.checkout}{_SUFFIX}", self.name)

    @property
    def workspace(self) -> Path:
        return self.root / self.below

    @property
    def project(self) -> Path:
        """The same folder in the user's checkout, whose settings and answers hold here."""
        return self.checkout / self.below

    @property
    def exists(self) -> bool:
        return worktree_at(self.root) == replace(self, below=Path())


def worktree_at(workspace: Path) -> Worktree | None:
    holder = next((folder for folder in workspace.parents if folder.suffix == _SUFFIX), None)
    if holder is None:
        return None
    own, main = find_repository(workspace), find_repository(holder.with_suffix(""))
    if not (own and main and holder in own.root.parents and main.root == holder.with_suffix("")):
        return None
    if own.common_folder != main.common_folder:
        return None
    return Worktree(main.root, str(own.root.relative_to(holder)), workspace.relative_to(own.root))


def worktrees_of(project: Path) -> list[Worktree]:
    repository = find_repository(project)
    if repository is None:
        return []
    pointers = sorted(repository.common_folder.glob("worktrees/*/gitdir"))
    markers = (os.fsdecode(read_within(p, p.parent, 4096) or b"").strip() for p in pointers)
    found = filter(None, (worktree_at(Path(marker).parent) for marker in markers))
    below = project.relative_to(repository.root)
    return [replace(each, below=below) for each in found if each.checkout == repository.root]


def project_of(workspace: Path) -> Path:
    """Returns the folder whose settings, trust and answers hold in a workspace."""
    worktree = worktree_at(workspace)
    return worktree.project if worktree else workspace
