"""Running one git command that writes, from preparation to import."""

import asyncio
import contextlib
import shlex
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path

import msgspec

from agent.commits.private import PrivateFolder
from agent.commits.push import Push
from agent.commits.real import RealRepository
from agent.commits.review import Update, losses, review
from agent.commits.state import Index, Rejected, State
from agent.hostgit import GitFailed
from agent.paths import write_private
from agent.protocol import ApprovalRequest
from agent.sandbox.mounts import STORAGE
from agent.sandbox.sandbox import Sandbox
from agent.tools.base import Context, ToolError, ToolOutput
from agent.tools.output import describe_output
from agent.workspace.repository import Repository

_LEAVE_FILES_ALONE = ("add", "branch", "commit", "tag")

Approval = Callable[[ApprovalRequest], Awaitable[str | None]]
"""Gives the reason for a refusal, or None."""


class _Unfinished(msgspec.Struct):
    """Kept on disk, so that a resumed session can finish the operation."""

    operation: str
    command: list[str]
    start: State


class GitWriter:
    def __init__(
        self, sandbox: Sandbox, repository: Repository, session: str, refusal: Approval
    ) -> None:
        assert sandbox.spec.storage
        on_host = sandbox.spec.storage.git
        inside = STORAGE / "git" if sandbox.backend.isolated else on_host
        self._sandbox = sandbox
        self._real = RealRepository(repository)
        self._private = PrivateFolder(sandbox, repository, inside / session)
        self._refusal = refusal
        self._note: Path = on_host.with_name(f"git-{session}")
        self._unfinished: _Unfinished | None = None
        with contextlib.suppress(OSError, ValueError):
            self._unfinished = msgspec.msgpack.decode(self._note.read_bytes(), type=_Unfinished)
        # The refs as the user left them, and what we have written since.
        self._users_refs: dict[str, str] = {}
        self._written: dict[str, str | None] = {}
        self._own_stashes: set[str] = set()

    @property
    def unfinished(self) -> str | None:
        """An operation that stopped at a conflict. Until it ends, nothing is imported."""
        return self._unfinished.operation if self._unfinished else None

    async def read(self, arguments: list[str], context: Context) -> ToolOutput:
        return describe_output(await self._private.run(arguments, context.output_limit), context)

    async def write(self, arguments: list[str], context: Context) -> ToolOutput:
        if "git" not in self._sandbox.programs:
            raise ToolError(self._sandbox.backend.missing_program("git"))
        try:
            if arguments[0] == "push":
                return await self._push(arguments)
            return await self._run(arguments, context)
        except (Rejected, GitFailed) as error:
            raise ToolError(f"Not done: {str(error).strip().rstrip('.')}.") from None

    async def _run(self, arguments: list[str], context: Context) -> ToolOutput:
        begun = self._unfinished or _Unfinished("", arguments, await self._prepare(arguments))
        output = await self._private.run(arguments, context.output_limit)
        result = describe_output(output, context, "timed out" if output.stopped else None)
        report = await self._private.report()
        if isinstance(report, str):
            self._unfinished = _Unfinished(report, begun.command, begun.start)
            write_private(self._note, msgspec.msgpack.encode(self._unfinished))
            status = f"[A {report} is under way. Finish or abort it here; shell cannot see it.]"
            return replace(result, text=f"{result.text}\n{status}")
        self._unfinished = None
        self._note.unlink(missing_ok=True)
        try:
            await self._import(begun, *report)
        except (Rejected, GitFailed) as error:
            untouched = begun.command[0] in _LEAVE_FILES_ALONE or await self._private.roll_back()
            files = "Tracked files are as they were before it" if untouched else "Check the files"
            raise Rejected(f"{str(error).strip().rstrip('.')}. {files}") from None
        finally:
            await self._private.discard()
        return result

    async def _prepare(self, arguments: list[str]) -> State:
        real = self._real
        state, object_format, (settings, ignores) = await asyncio.to_thread(
            lambda: (real.state(), real.object_format(), real.users_settings())
        )
        snapshot = arguments[0] not in _LEAVE_FILES_ALONE
        await self._private.prepare(state, object_format, settings, ignores, snapshot)
        return state

    async def _import(self, begun: _Unfinished, new: State, index: Index) -> None:
        real, old, sandbox = self._real, begun.start, self._sandbox
        update = await asyncio.to_thread(
            review, real, old, new, index, sandbox.spec.workspace, sandbox.hidden
        )
        if update.is_empty:
            return
        pack = await self._private.pack(update.objects, set(old.refs.values()))
        await asyncio.to_thread(real.add_objects, pack, update.objects)
        self._users_refs |= {n: id for n, id in old.refs.items() if self._written.get(n) != id}
        popped = begun.command[:2] in (["stash", "pop"], ["stash", "branch"])
        users_stash = set() if popped else {id for id, _ in old.stash} - self._own_stashes
        if lost := await asyncio.to_thread(losses, real, update, self._users_refs, users_stash):
            await self._approve(begun.command, f"it {' and '.join(lost)}")
            self._users_refs = {n: id for n, id in self._users_refs.items() if n not in update.refs}
        await asyncio.to_thread(
            self._apply, update, f"kimi-agent: {shlex.join(begun.command)}"[:200]
        )

    def _apply(self, update: Update, message: str) -> None:
        real, old, new = self._real, update.old, update.new
        if update.index:
            real.update_index(update.index, 64 if real.object_format() == "sha256" else 40)
        real.update_refs(old, new, update.refs, " ".join(message.split()))
        real.update_stash(old, new)
        self._written |= {name: new.refs.get(name) for name in update.refs}
        self._own_stashes |= {id for id, text in new.stash if (id, text) not in old.stash}

    async def _push(self, arguments: list[str]) -> ToolOutput:
        if self.unfinished:
            raise Rejected(f"finish the {self.unfinished} first")
        push = await asyncio.to_thread(
            Push, self._real, arguments[1:], self._sandbox.spec.workspace
        )
        await self._approve(arguments, f"it pushes to {push.destination}")
        worked, text = await push.run(self._sandbox)
        return ToolOutput(text, is_error=not worked)

    async def _approve(self, command: list[str], reason: str) -> None:
        request = ApprovalRequest("git", shlex.join(command), "git", reason=reason)
        if refusal := await self._refusal(request):
            raise Rejected(f"{reason}. {refusal}")
