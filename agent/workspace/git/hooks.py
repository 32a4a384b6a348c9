"""Finds the hooks that the user's own git would run. All of it blocks, and none of it runs one."""

import itertools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from agent.workspace.files import read_within
from agent.workspace.git.config import GitConfig
from agent.workspace.git.repository import Repository

_COMMITTING = ("pre-commit", "prepare-commit-msg", "commit-msg", "post-commit")
HOOKS_OF_COMMAND = {
    "commit": (*_COMMITTING, "post-rewrite"),
    "merge": (*_COMMITTING, "pre-merge-commit", "post-merge"),
    "rebase": (*_COMMITTING, "pre-rebase", "post-checkout", "post-rewrite"),
    "cherry-pick": _COMMITTING,
    "revert": _COMMITTING,
    "checkout": ("post-checkout",),
    "switch": ("post-checkout",),
    "push": ("pre-push",),
}
_NAMES = {name for names in HOOKS_OF_COMMAND.values() for name in names}
_MOST_ENTRIES, _LARGEST_SCRIPT_BYTES = 200, 16 * 2**20


class UsersHooks(NamedTuple):
    """The hooks of one repository."""

    names: set[str]
    scripts: dict[str, bytes]
    """What the sandbox needs a copy of, by its path in the folder of the hooks."""


def find_hooks(
    repository: Repository, config: GitConfig, visible: Iterable[Path] | None
) -> UsersHooks:
    """Lists the hooks, and reads them if their folder is outside the repository and `visible`.

    With them come the programs and shell scripts beside them, and no other file. If
    `visible` is None, nothing is read.
    """
    folder = repository.common_folder / "hooks"
    if named := config.get("core.hookspath"):
        folder = repository.root / os.path.expanduser(named)
    folder = Path(os.path.realpath(folder))
    names = {name for name in _NAMES if _is_program(folder / name)}
    inside = (repository.root, repository.common_folder, *(visible or ()))
    if not names or visible is None or any(map(folder.is_relative_to, inside)):
        return UsersHooks(names, {})
    scripts: dict[str, bytes] = {}
    beside = itertools.islice(folder.glob("*/*"), _MOST_ENTRIES)
    for path in (*(folder / name for name in names), *folder.glob("*"), *beside):
        name = str(path.relative_to(folder))
        if len(scripts) < _MOST_ENTRIES and (_is_program(path) or path.suffix == ".sh"):
            content = read_within(path, Path("/"), _LARGEST_SCRIPT_BYTES + 1)
            if content is not None and len(content) <= _LARGEST_SCRIPT_BYTES:
                scripts[name] = content
    return UsersHooks(names, scripts)


def _is_program(path: Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)
