"""A runtime: one sandbox, and all that lives as long as it does."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from agent.core.permissions import PermissionGate
from agent.core.runtime.mcp_servers import McpServers
from agent.core.runtime.safeguards import Safeguards
from agent.protocol.events import Emit, Notice
from agent.sandbox.sandbox import Sandbox
from agent.sandbox.setup.unreviewed import UnreviewedChanges
from agent.sandbox.spec import SandboxSpec
from agent.storage.paths import Home
from agent.tools.base import RepositoryAccess
from agent.tools.browser.state import BrowserState
from agent.tools.three_d.state import State3D

_UNFINISHED = (
    "The agent left a git {operation} unfinished. Finish or abort it with git as usual, or leave "
    "that to the next turn."
)


@dataclass(kw_only=True)
class Runtime:
    """A `RuntimeFactory` makes it. It knows nothing of the conversation."""

    sandbox: Sandbox
    gate: PermissionGate
    safeguards: Safeguards
    """They take the checkpoints, and protect what those cannot hold."""
    git: RepositoryAccess | None
    servers: McpServers
    setup_facts: dict[str, str]
    """What the model is told about the set-up."""
    project: Path
    """The user's folder. The sandbox may hold a copy of it."""
    home: Home
    emit: Emit
    start_on_copy: Callable[[SandboxSpec], "Runtime"] | None = None
    """It starts a subagent's runtime. Without it, no copy can take the workspace's place."""
    subagent_sandboxes: list[Sandbox] = field(default_factory=list)
    merge_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    three_d: State3D = field(default_factory=State3D)
    browser: BrowserState = field(default_factory=BrowserState)
    _watch: contextlib.ExitStack | None = field(default=None, init=False)
    _has_had_a_turn: bool = field(default=False, init=False)

    async def guard_paths_made_since_last_turn(self) -> None:
        if self._has_had_a_turn:
            await self.sandbox.guard_new_paths()

    def forget_refusals(self) -> None:
        """Lets the running turn ask again for the hosts and the data that it was refused."""
        self.safeguards.forget_refusals()
        for sandbox in (self.sandbox, *self.subagent_sandboxes):
            sandbox.policy.forget_refusals()

    async def before_change(self) -> None:
        """Runs before anything that can change files, so that undo will cover it."""
        if self._watch is None and self.sandbox.backend.isolated and not self.sandbox.spec.copy:
            # From here on, what changes in the workspace may be the model's work.
            self._watch = contextlib.ExitStack()
            for folder in self.sandbox.spec.folders:
                watching = UnreviewedChanges(self.home, folder).watching()
                await asyncio.to_thread(self._watch.enter_context, watching)
        await self.safeguards.before_change()

    async def end_turn(self, stop_jobs: bool) -> None:
        self._has_had_a_turn = True
        # This comes first, so that nothing that is ending changes a file after the checkpoint.
        if stop_jobs:
            await self.sandbox.close()
        else:
            await self.sandbox.finish_abandoned()
        self.sandbox.forget_answers()
        if self.git and (operation := self.git.unfinished):
            self.emit(Notice(_UNFINISHED.format(operation=operation)))
        await self.safeguards.end_turn()

    async def stop(self) -> None:
        """Ends all that runs in the sandbox. The next command starts it again."""
        self.sandbox.forget_answers()
        try:
            await self.sandbox.close()
        finally:
            watch, self._watch = self._watch, None
            if watch:
                await asyncio.to_thread(watch.close)

    async def close(self) -> None:
        async with contextlib.AsyncExitStack() as closing:
            closing.push_async_callback(self.stop)
            for server in self.servers.values():
                closing.push_async_callback(server.close)
