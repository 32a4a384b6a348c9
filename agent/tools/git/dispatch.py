"""Sends each git command to the code that runs it."""

import asyncio
import os
from pathlib import Path

from agent.tools.base import ToolContext, ToolError, ToolOutput
from agent.tools.git.clone import clone
from agent.tools.git.commands import only_reads
from agent.tools.git.fetch import fetch, fetch_lfs, pull
from agent.tools.git.push import push
from agent.tools.git.repositories import Repositories
from agent.tools.git.submodules import submodule
from agent.tools.git.target import GitCall, GitScope
from agent.tools.git.writer import explained
from agent.workspace.git.repository import Repository


class GitDispatcher:
    """Runs one session's git commands, one at a time."""

    def __init__(self, scope: GitScope, users: Repository | None) -> None:
        self._scope = scope
        self._repositories = Repositories(scope, users)
        self._one_at_a_time = asyncio.Lock()

    @property
    def unfinished(self) -> str | None:
        for writer in self._repositories.writers.values():
            if operation := writer.unfinished:
                target = writer.target
                name = self._scope.name_of(target.root)
                return operation if target.is_main else f"{operation} in {name}"
        return None

    async def run(self, folder: str, words: list[str], context: ToolContext) -> ToolOutput | None:
        """Runs a command. Returns None if plain git in the sandbox would do."""
        sandbox = self._scope.sandbox
        call = GitCall(words, Path(os.path.realpath(sandbox.spec.workspace / folder)), context)
        is_in_reach = self._scope.folder_around(call.folder) and os.path.isdir(call.folder)
        async with self._one_at_a_time:
            with explained():
                if only_reads(words):
                    writer = await self._repositories.to_read(call.folder) if is_in_reach else None
                    return await writer.read(call) if writer else None
                if not is_in_reach:
                    raise ToolError(f"Not run: {folder} is not a folder in the workspace.")
                if "git" not in sandbox.programs:
                    raise ToolError(sandbox.backend.missing_program("git"))
                if words[0] == "init" and self._repositories.find(call.folder):
                    raise ToolError("Not run: this is a repository already. Make another in shell.")
                if words[0] == "init":
                    return None
                return await self._write(call)

    async def _write(self, call: GitCall) -> ToolOutput:
        command = call.words[0]
        if command == "clone":
            return await clone(self._repositories, call)
        writer = await self._repositories.open(call.folder)
        if command == "submodule":
            return await submodule(self._repositories, writer, call)
        if call.words[:2] in (["lfs", "fetch"], ["lfs", "pull"]):
            return await fetch_lfs(writer, call)
        if command == "fetch":
            return await fetch(writer.target, call.words[1:], call.words)
        if command == "pull":
            return await pull(writer, call)
        if command == "push":
            return await push(writer, call)
        return await writer.write(call)
