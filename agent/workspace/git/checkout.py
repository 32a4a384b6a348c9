"""Runs git in a working tree. The repository's filters are switched off, as its hooks are."""

import os
from pathlib import Path

from agent.errors import UsageError
from agent.workspace.git.command import HostGit
from agent.workspace.git.repository import Repository, find_repository


class Checkout:
    def __init__(self, folder: Path, timeout: float | None = None) -> None:
        repository = find_repository(folder)
        assert repository
        self.repository: Repository = repository
        self._timeout = timeout
        env = {"GIT_WORK_TREE": str(repository.root), "GIT_OPTIONAL_LOCKS": "0"}
        self._git = HostGit(repository.git_folder, as_owner=True, env=env)
        asked = ("config", "-z", "--name-only", "--get-regexp", r"^filter\.")
        filters = set(os.fsdecode(self._git.attempt(*asked, timeout=timeout)[1]).split("\0")) - {""}
        if odd := [key for key in filters if "=" in key]:
            raise UsageError(f"Git's setting {odd[0]} cannot be switched off. Rename that filter.")
        off = (word for key in filters for word in ("-c", f"{key}="))
        self._options = ["-C", str(folder), *off]

    def run(self, *arguments: str) -> str:
        return os.fsdecode(self._git.run(*self._options, *arguments, timeout=self._timeout))

    def has(self, revision: str) -> bool:
        return self._git.attempt("rev-parse", "--verify", "--quiet", revision)[0] == 0

    def names(self, pathspec: str, *options: str) -> list[str]:
        return self.run("ls-files", "-z", *options, "--", pathspec).split("\0")[:-1]

    def filtered(self) -> set[str]:
        return set(self.names(":(exclude,attr:!filter)"))

    def uncommitted(self) -> set[str]:
        """Returns the folder's changed and new paths. A filtered file may only seem changed."""
        # A submodule has filters of its own, so git must not look into one.
        options = ("--no-renames", "--ignore-submodules=dirty", "--untracked-files=normal")
        return {row[3:] for row in self.run("status", "-z", *options, ".").split("\0")[:-1]}
