"""Runs the `waiting` and `stopped` hooks beside the session, which never waits for them."""

import asyncio
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from agent.config.settings import Hook
from agent.core.cancellation import uninterrupted
from agent.core.hooks import describe_fate, may_run, run_in_sandbox, run_on_host
from agent.core.runtime.runtime import Runtime
from agent.errors import AgentError
from agent.protocol.events import Emit, Notice
from agent.text.escaping import well_formed
from agent.workspace.host_path import program_path

logger = logging.getLogger(__name__)

CLOSING_SECONDS = 5


class Notifier:
    def __init__(self, folder: Path, workspace: Path, emit: Emit) -> None:
        """Hooks on the host run in `folder`, where the model can plant nothing for them to load."""
        self._folder = folder
        self._workspace = workspace
        self._emit = emit
        self._running: dict[asyncio.Task[None], Hook] = {}

    def tell(self, hooks: Sequence[Hook], runtime: Runtime | None, facts: dict[str, Any]) -> None:
        for hook in hooks:
            if hook.event == facts["event"] and (hook.host or (runtime and may_run(hook, runtime))):
                task = asyncio.create_task(self._run(hook, runtime, msgspec.json.encode(facts)))
                self._running[task] = hook
                task.add_done_callback(self._running.pop)

    async def leave_sandbox(self) -> None:
        """Ends the hooks that run in the sandbox, which is about to close."""
        await _end([task for task, hook in self._running.items() if not hook.host])

    async def close(self) -> None:
        """Gives the last hooks a moment, since a session often closes as its turn ends."""
        if self._running:
            await uninterrupted(asyncio.wait(list(self._running), timeout=CLOSING_SECONDS))
        for hook in self._running.values():
            self._report(hook, "was ended, since the session closed.")
        await _end(list(self._running))

    async def _run(self, hook: Hook, runtime: Runtime | None, given: bytes) -> None:
        try:
            if hook.host:
                folder = self._folder if self._folder.is_dir() else Path("/")
                # If the settings could not be loaded, nothing has ruled the workspace out yet.
                path = program_path([self._workspace])
                code, text = await run_on_host(hook, given, folder, path)
            else:
                assert runtime
                code, text = await run_in_sandbox(hook, given, runtime.sandbox)
        except AgentError as error:
            code, text = 1, str(error)
        if code != 0:
            self._report(hook, f"{describe_fate(hook, code)}.\n{text}")

    def _report(self, hook: Hook, what: str) -> None:
        """Leaves the command out, since a webhook's address is often its password."""
        logger.warning("A %s hook %s", hook.event, what.partition("\n")[0])
        self._emit(Notice(well_formed(f"A `{hook.event}` hook {what}".strip())))


async def _end(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    if tasks:
        await uninterrupted(asyncio.wait(tasks))
