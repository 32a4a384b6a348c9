"""Where a workspace's HEAD is, and the commits that it has gained."""

import logging
from pathlib import Path

from agent.workspace.git.command import GitFailed, HostGit
from agent.workspace.git.repository import find_repository, link_out_of

logger = logging.getLogger(__name__)

_SECONDS = 5


def head_of(workspace: Path) -> str | None:
    """Returns the commit's id, which is empty before the first. With no repository, it is None."""
    return _ask(workspace, "rev-parse", "-q", "--verify", "HEAD")


def commits_between(workspace: Path, old: str, new: str, most: int) -> list[str]:
    """Returns the id and subject of the commits that only `new` has, the latest first."""
    repository = find_repository(workspace)
    if not repository or link_out_of(repository):  # They could be another project's.
        return []
    span = f"{old}..{new}" if old else new
    return (_ask(workspace, "rev-list", "--oneline", f"-{most}", span, "--") or "").splitlines()


def _ask(workspace: Path, *arguments: str) -> str | None:
    if not (repository := find_repository(workspace)):
        return None
    git = HostGit(repository.git_folder, as_owner=True)
    try:
        status, output, _ = git.attempt(*arguments, timeout=_SECONDS)
    except (GitFailed, OSError) as error:
        logger.warning("Cannot read the history of %s: %s", workspace, error)
        return None
    return "" if status else output.decode(errors="replace").strip()
