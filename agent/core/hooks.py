"""The user's commands round tool calls and at the end of a turn."""

import asyncio
import contextlib
import fnmatch
import os
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from agent.config.settings import Hook
from agent.core.runtime.runtime import Runtime
from agent.sandbox.sandbox import Refused, Sandbox
from agent.text.escaping import well_formed
from agent.text.keystrokes import typed_lines
from agent.text.wording import shorten
from agent.tools.shell.output import printed_text, readable
from agent.tools.shell.shell import TIMEOUT_SECONDS, ShellArguments
from agent.workspace.copies import lend_history
from agent.workspace.git.repository import find_repository

_OUTPUT_LIMIT = 8000


class Hooks:
    def __init__(self, hooks: Sequence[Hook], session: str) -> None:
        self._hooks = hooks
        self._session = session

    def problems(self, runtime: Runtime) -> list[str]:
        if all(may_run(hook, runtime) for hook in self._hooks):
            return []
        return ["This folder's hooks run only in a sandbox, so they are left out."]

    async def objections(self, runtime: Runtime, event: str, **facts: Any) -> str:
        """Runs the event's hooks, and returns what those that failed, or could not run, printed."""
        said = []
        for hook in self._hooks:
            told = _facts_for(hook, facts)
            if told is None or hook.event != event or not may_run(hook, runtime):
                continue
            await runtime.before_change()  # It may be a formatter, and undo must cover that.
            given = msgspec.json.encode({"event": event, "session": self._session, **told})
            run = _run_in_workspace if hook.host else run_in_sandbox
            code, text = await run(hook, given, runtime.sandbox)
            if code != 0:
                fate = describe_fate(hook, code)
                said.append(f"The hook `{shorten(hook.command, 80)}` {fate}.\n{text}".strip())
        return well_formed("\n".join(said))


def describe_fate(hook: Hook, code: int | None) -> str:
    return f"timed out after {hook.timeout:g} s" if code is None else f"exited with {code}"


def _facts_for(hook: Hook, facts: dict[str, Any]) -> dict[str, Any] | None:
    """Returns None if the hook is for other tools. One for `shell` gets typing as a command."""

    def covers(tool: str) -> bool:
        return any(fnmatch.fnmatchcase(tool, pattern) for pattern in hook.tools)

    if "tool" not in facts:
        return facts
    if facts["tool"] == "job" and facts["arguments"].input and covers("shell"):
        command = "\n".join(typed_lines(facts["arguments"].input))
        facts = facts | {"tool": "shell", "arguments": ShellArguments(command, terminal=True)}
    arguments = facts["arguments"]
    if isinstance(arguments, ShellArguments) and arguments.timeout is None:  # Hooks get a number.
        facts = facts | {"arguments": msgspec.structs.replace(arguments, timeout=TIMEOUT_SECONDS)}
    return facts if covers(facts["tool"]) else None


def may_run(hook: Hook, runtime: Runtime) -> bool:
    return runtime.sandbox.backend.isolated or not hook.from_project


async def run_in_sandbox(hook: Hook, given: bytes, sandbox: Sandbox) -> tuple[int | None, str]:
    try:
        output = await sandbox.run(
            ["bash", "-c", "--", hook.command], hook.timeout, _OUTPUT_LIMIT, given
        )
    except Refused as refusal:
        return 1, str(refusal)
    return None if output.stopped else output.exit_code, printed_text(output)


async def _run_in_workspace(hook: Hook, given: bytes, sandbox: Sandbox) -> tuple[int | None, str]:
    spec = sandbox.spec
    try:
        if spec.copy:
            _fill_git_folder(spec.workspace, spec.copy)
    except OSError as error:
        return 1, str(error)
    return await run_on_host(hook, given, spec.on_host(spec.workspace))


async def run_on_host(
    hook: Hook, given: bytes, folder: Path, path: str | None = None
) -> tuple[int | None, str]:
    """Returns the exit code, or None after a timeout, and the output. `path` replaces PATH."""
    try:
        transport, watcher = await asyncio.get_running_loop().subprocess_shell(
            _Watcher,
            hook.command,
            stderr=asyncio.subprocess.STDOUT,
            cwd=folder,
            env=os.environ | {"PATH": path} if path else None,
            start_new_session=True,
        )
    except OSError as error:
        return 1, str(error)
    stdin = transport.get_pipe_transport(0)
    assert isinstance(stdin, asyncio.WriteTransport)
    stdin.write(given)
    stdin.close()
    try:
        await asyncio.wait([watcher.exited], timeout=hook.timeout)
        code = transport.get_returncode()
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(transport.get_pid(), signal.SIGKILL)
        await asyncio.wait([watcher.drained], timeout=1)
        transport.close()
    text = readable(watcher.tail)
    return code, f"…{text}" if len(watcher.tail) == _OUTPUT_LIMIT else text


def _fill_git_folder(workspace: Path, copy: Path) -> None:
    """Fills a copy's `.git`, which is only a mount point on the host.

    Git would pass over an empty one, and could take the model's files for a bare repository.
    """
    repository, own = find_repository(workspace), copy / ".git"
    is_empty = own.is_dir() and not own.is_symlink() and not any(own.iterdir())
    if repository and repository.root == workspace and is_empty:
        lend_history(repository, copy)


class _Watcher(asyncio.SubprocessProtocol):
    """Tells a hook's exit from the end of its output, which a background child can hold open."""

    def __init__(self) -> None:
        self.tail = b""
        self.exited: asyncio.Future[None] = asyncio.Future()
        self.drained: asyncio.Future[None] = asyncio.Future()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.tail = (self.tail + data)[-_OUTPUT_LIMIT:]

    def process_exited(self) -> None:
        self.exited.set_result(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set_result(None)
