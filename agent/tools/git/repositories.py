"""Finds the repository of a folder, and keeps one GitWriter for each."""

import asyncio
from pathlib import Path

from agent.tools.git.target import GitScope, GitTarget
from agent.tools.git.writer import GitWriter
from agent.workspace.git.real import RealRepository
from agent.workspace.git.repository import Repository, find_repository, link_out_of
from agent.workspace.git.state import Rejected


class Repositories:
    """The repositories that one session has worked on. They may come into being mid-session."""

    def __init__(self, scope: GitScope, users: Repository | None) -> None:
        """`users` is the workspace's repository as the session found it."""
        self.scope = scope
        self.writers: dict[Repository, GitWriter] = {}
        self._users = users

    def find(self, folder: Path) -> GitWriter | None:
        reach = self.scope.folder_around(folder)
        repository = find_repository(folder) if reach else None
        if not (reach and repository):
            return None
        if repository not in self.writers:
            target = GitTarget(
                scope=self.scope,
                real=RealRepository(repository),
                reach=reach,
                is_main=repository == find_repository(self.scope.sandbox.spec.workspace),
                is_the_users=repository == self._users,
            )
            self.writers[repository] = GitWriter(target)
        return self.writers[repository]

    async def to_read(self, folder: Path) -> GitWriter | None:
        """Returns the writer of a folder's repository, if the host can read that as it stands."""
        writer = self.find(folder)
        if writer and not writer.target.is_the_users and self.scope.sandbox.backend.isolated:
            try:
                await self._check_guarded(writer.target.real.paths)
            except Rejected:
                return None
        return writer

    async def open(self, folder: Path) -> GitWriter:
        """Returns the writer of a folder's repository, once it is safe for the host to write to.

        A command may have made the repository, so commands must first lose their hold on it.
        """
        sandbox, writer = self.scope.sandbox, self.find(folder)
        if writer and not writer.target.is_the_users and sandbox.backend.isolated:
            await sandbox.guard_new_paths()
            if writer := self.find(folder):
                await self._check_guarded(writer.target.real.paths)
        if writer is None:
            raise Rejected(
                f"{self.scope.name_of(folder)} is in no repository that git can write to"
            )
        return writer

    async def _check_guarded(self, repository: Repository) -> None:
        name = self.scope.name_of(repository.root)
        parts = (repository.root / ".git", repository.git_folder, repository.common_folder)
        if not all(map(self.scope.sandbox.keeps_read_only, parts)):
            raise Rejected(f"the sandbox does not guard the repository {name}. Use git in shell")
        if link := await asyncio.to_thread(link_out_of, repository):
            raise Rejected(f"{self.scope.name_of(link)} leads out of its repository. Tell the user")
