"""Finds a workspace's git metadata, without running git on it."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from agent.workspace.files import read_within

_WRITTEN = (
    *("*", "objects/*", "refs/**/*", "logs/**/*", "reftable/*", "modules/*"),
    *("rebase-merge/*", "rebase-apply/*", "sequencer/*", "lfs/*", "lfs/*/*", "lfs/*/*/*"),
)


@dataclass(frozen=True)
class Repository:
    """The folders of one git repository."""

    root: Path
    git_folder: Path
    common_folder: Path
    """It differs from `git_folder` in a linked worktree."""

    def branch(self) -> str:
        head = _read_text(self.git_folder / "HEAD")
        if head.startswith("ref: "):
            name = head.removeprefix("ref: ").removeprefix("refs/heads/")
            return "unknown" if name == ".invalid" else name[:200]  # A reftable hides it.
        return f"none (detached at {head[:12]})"


def find_repository(workspace: Path) -> Repository | None:
    for root in (workspace, *workspace.parents):
        # A repository of dotfiles has nothing to do with a project below it.
        if root != workspace and root == Path.home():
            return None
        marker = root / ".git"
        if os.path.islink(marker):
            return None
        if os.path.isfile(marker):
            return _follow_pointer(root)
        if os.path.isfile(marker / "HEAD"):
            return Repository(root, marker, marker)
    return None


def link_out_of(repository: Repository) -> Path | None:
    """Returns an entry of the git folder through which git would reach somewhere else.

    A command can make a repository, with any links and pipes in it.
    """
    folders = {repository.git_folder, repository.common_folder}
    for name in ("commondir", "objects/info/alternates"):
        if os.path.lexists(pointer := repository.common_folder / name):
            return pointer
    for folder in folders:
        for path in (path for pattern in _WRITTEN for path in folder.glob(pattern)):
            is_only_read = path.parent == folder and path.name in ("hooks", "info")
            if path.is_fifo() or (path.is_symlink() and not is_only_read):
                return path
    return None


def uses_filters(repository: Repository) -> bool:
    """Whether the attributes for the whole repository name a filter, such as Git LFS."""
    files = (repository.root / ".gitattributes", repository.common_folder / "info/attributes")
    return any("filter=" in _read_text(path) for path in files)


def folders_from_root(workspace: Path) -> list[Path]:
    """Returns the folders from the repository's root down to the workspace, which is the last."""
    repository = find_repository(workspace)
    root = repository.root if repository else workspace
    return [path for path in (*reversed(workspace.parents), workspace) if path.is_relative_to(root)]


def inherited_files(workspace: Path, name: str) -> list[Path]:
    """Returns the files of that name above the workspace in its repository, from the root down."""
    paths = (folder / name for folder in folders_from_root(workspace)[:-1])
    return [path for path in paths if os.path.isfile(path) and not path.is_symlink()]


def _follow_pointer(root: Path) -> Repository | None:
    """Follows a `.git` file. That can name any folder, so the folder must point back."""
    git_folder = _resolve(root, _read_text(root / ".git").removeprefix("gitdir: "))
    if git_folder.is_relative_to(root) or not os.path.isfile(git_folder / "HEAD"):
        return None
    if _resolve(git_folder, _read_text(git_folder / "gitdir")) == root / ".git":
        common_folder = _resolve(git_folder, _read_text(git_folder / "commondir"))
        if git_folder.parent == common_folder / "worktrees":
            return Repository(root, git_folder, common_folder)
    submodule = re.search(r"(?m)^\s*worktree\s*=\s*(.+?)\s*$", _read_text(git_folder / "config"))
    if submodule and _resolve(git_folder, submodule[1].strip('"')) == root:
        return Repository(root, git_folder, git_folder)
    return None


def _resolve(base: Path, relative: str) -> Path:
    return Path(os.path.realpath(base / relative))


def _read_text(path: Path) -> str:
    data = read_within(path, path.parent, 2**16) or b""
    return os.fsdecode(data.replace(b"\0", b"")).strip()
