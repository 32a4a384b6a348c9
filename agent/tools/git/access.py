"""Gives the git tool its way to repositories, and loads the code for that on first use."""

from typing import TYPE_CHECKING

from agent.sandbox.sandbox import Sandbox
from agent.tools.base import ToolContext, ToolOutput
from agent.workspace.git.repository import find_repository

if TYPE_CHECKING:
    from agent.tools.git.dispatch import GitDispatcher
    from agent.tools.git.target import Oversight


class GitAccess:
    """Hands git commands to a GitDispatcher, which it makes when the first one comes."""

    def __init__(self, sandbox: Sandbox, session: str, oversight: "Oversight") -> None:
        self._sandbox = sandbox
        self._session = session
        self._oversight = oversight
        self._users = find_repository(sandbox.spec.workspace)
        self._loaded: GitDispatcher | None = None

    @property
    def unfinished(self) -> str | None:
        return self._loaded.unfinished if self._loaded else None

    async def run(self, folder: str, words: list[str], context: ToolContext) -> ToolOutput | None:
        if self._loaded is None:
            from agent.tools.git.dispatch import GitDispatcher
            from agent.tools.git.target import GitScope

            scope = GitScope(self._sandbox, self._session, self._oversight)
            self._loaded = GitDispatcher(scope, self._users)
        return await self._loaded.run(folder, words, context)
