"""Lists the files that git tracks."""

import logging
import os
from collections.abc import Set
from pathlib import Path

from agent.errors import UsageError
from agent.workspace.files import is_real, seen_from
from agent.workspace.git.command import GitFailed, HostGit
from agent.workspace.git.repository import find_repository

logger = logging.getLogger(__name__)

_SECONDS = 10


def tracked_in(folder: Path) -> set[str]:
    """Returns the paths from that folder. A submodule is one path."""
    if not (repository := find_repository(folder)):
        return set()
    above = seen_from(repository.root, folder)
    try:
        listed = HostGit(repository.git_folder).attempt("ls-files", "-z", timeout=_SECONDS)[1]
    except (GitFailed, UsageError) as error:
        logger.warning("Cannot list the files that git tracks: %s", error)
        return set()
    paths = os.fsdecode(listed).split("\0")[:-1]
    return {path.removeprefix(above) for path in paths if path.startswith(above)}


def tracked_besides(known: Set[str], root: Path, below: str, content: Path) -> list[str]:
    """Returns the other tracked files in `below`, also those of submodules, as paths from `root`.

    They are regular files in `content`, which is `root` or a copy of it, with no link on the way.
    """
    start = "" if below == "." else f"{below}/"
    found, pending = [], [start] if not os.path.isabs(start) else []
    while pending:
        prefix = pending.pop()
        for path in {prefix + name for name in tracked_in(root / prefix)} - known:
            if ".." in path.split("/") or not is_real(content / path):
                continue
            if os.path.isfile(content / path):
                found.append(path)
            elif path != prefix and os.path.exists(root / path / ".git"):
                pending.append(f"{path}/")
    return found
