"""Telling a checkout of the same project from a project that only looks alike."""

import re
from pathlib import Path

from agent.errors import UsageError
from agent.hostgit import GitFailed, HostGit
from agent.workspace.repository import find_repository

_SECONDS = 10


class Ancestry:
    def __init__(self, workspace: Path) -> None:
        self._repository = find_repository(workspace)

    def head(self) -> str:
        """Empty if there is no commit, or git cannot say."""
        return self._commit("HEAD")

    def may_hold(self, commit: str) -> bool:
        """A shallow clone cannot tell, since it lacks most of its own commits."""
        if self._repository and (self._repository.common_folder / "shallow").is_file():
            return True
        return bool(re.fullmatch("[0-9a-f]{40,64}", commit) and self._commit(commit))

    def _commit(self, name: str) -> str:
        if not self._repository:
            return ""
        git = HostGit(self._repository.git_folder)
        try:
            asked = ("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}")
            status, found, _ = git.attempt(*asked, timeout=_SECONDS)
        except (GitFailed, UsageError):
            return ""
        return "" if status else found.decode().strip()
