"""Running one git command that writes, from preparation to import."""

import asyncio
import contextlib
import shlex
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace

import msgspec

from agent.commits.private import PrivateFolder, Stopped
from agent.commits.push import Push
from agent.commits.real import RealRepository
from agent.commits.review import Update, losses, review
from agent.commits.state import Index, Rejected, State
from agent.hostgit import GitFailed
from agent.paths import write_private
from agent.protocol import ApprovalRequest
from agent.sandbox.mounts import STORAGE
from agent.sandbox.sandbox import Sandbox
from agent.sandbox.storage import unfinished_git_note
from agent.tools.base import Context, ToolError, ToolOutput
from agent.tools.git_commands import skips_hooks
from agent.tools.output import describe_output
from agent.workspace.repository import Repository

_LEAVE_FILES_ALONE = ("add", "branch", "commit", "tag")
_READ_FILES = ("status", "diff", "diff-files", "diff-index", "ls-files", "grep", "describe")
_ABANDONED = (
    "The user has moved the branch since the {} began, so it is abandoned. Files may still hold "
    "its conflicts: look at the repository again."
)

Approval = Callable[[ApprovalRequest], Awaitable[str | None]]
"""Gives the reason for a refusal, or None."""


class _Work(msgspec.Struct):
    """A command, and what it began from. One that stops at a conflict is kept on disk."""

    command: list[str]
    start: State
    index: Index
    operation: str = ""
    approved: bool = False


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
        self._note = unfinished_git_note(on_host, session)
        # The refs as the user left them, and what we have written since.
        self._users_refs: dict[str, str] = {}
        self._written: dict[str, str | None] = {}
        self._own_stashes: set[str] = set()

    @property
    def unfinished(self) -> str | None:
        """An operation that stopped at a conflict. Until it ends, nothing is imported."""
        work = self._stored()
        return work.operation if work else None

    async def read(self, arguments: list[str], context: Context) -> ToolOutput | None:
        with _explained():
            if not await self._pending():
                if not (arguments[0] in _READ_FILES and self._private.shows_more):
                    return None
                await self._prepare(arguments, snapshot=False)
        return describe_output(await self._private.run(arguments, context.output_limit), context)

    async def write(self, arguments: list[str], context: Context) -> ToolOutput:
        if "git" not in self._sandbox.programs:
            raise ToolError(self._sandbox.backend.missing_program("git"))
        with _explained():
            if arguments[0] == "push":
                return await self._push(arguments)
            if skips_hooks(arguments):
                await self._approve(arguments, "it skips the repository's hooks")
            return await self._run(arguments, context)

    def _stored(self) -> _Work | None:
        with contextlib.suppress(OSError, ValueError):
            return msgspec.msgpack.decode(self._note.read_bytes(), type=_Work)
        return None

    async def _pending(self) -> _Work | None:
        if work := self._stored():
            now = await asyncio.to_thread(self._real.state)
            if (now.head, now.commit) != (work.start.head, work.start.commit):
                await self._forget()
                raise ToolError(_ABANDONED.format(work.operation))
        return work

    async def _run(self, arguments: list[str], context: Context) -> ToolOutput:
        pending, changes_files = await self._pending(), arguments[0] not in _LEAVE_FILES_ALONE
        work = pending or await self._prepare(arguments, snapshot=changes_files)
        output = await self._private.run(arguments, context.output_limit)
        result = describe_output(output, context, "timed out" if output.stopped else None)
        try:
            report = await self._private.report()
            if isinstance(report, Stopped):
                await self._keep(work, report)
                status = "is under way. Finish or abort it here; shell cannot see it."
                return replace(result, text=f"{result.text}\n[A {report.operation} {status}]")
            await self._import(work, report)
        except (Rejected, GitFailed) as error:
            # A snapshot from an earlier call would overwrite whatever was edited since.
            untouched = not pending and (
                not changes_files or await self._private.roll_back(arguments[0] == "stash")
            )
            await self._forget()
            files = "Tracked files are as they were before it" if untouched else "Check the files"
            raise Rejected(f"{str(error).strip().rstrip('.')}. {files}") from None
        await self._forget()
        if "set up to track" in result.text:
            return replace(result, text=f"{result.text}\n[The upstream setting is not saved.]")
        return result

    async def _prepare(self, arguments: list[str], snapshot: bool) -> _Work:
        real = self._real
        if snapshot and await asyncio.to_thread(real.is_sparse):
            raise Rejected("in a sparse checkout, only add, commit, branch, tag and push work")
        state, index, object_format, (settings, ignores) = await asyncio.to_thread(
            lambda: (real.state(), real.index(), real.object_format(), real.users_settings())
        )
        await self._private.prepare(state, object_format, settings, ignores, snapshot)
        self._users_refs |= {n: id for n, id in state.refs.items() if self._written.get(n) != id}
        return _Work(arguments, state, index)

    async def _keep(self, work: _Work, stopped: Stopped) -> None:
        users = self._users_refs.get(stopped.branch)
        # Asked now, while a refusal can still put the files back.
        if stopped.operation == "rebase" and not work.operation:
            if users and not await asyncio.to_thread(self._real.contains, stopped.onto, users):
                await self._approve(work.command, f"it rewrites {stopped.branch}")
            work.approved = True
        work.operation = stopped.operation
        write_private(self._note, msgspec.msgpack.encode(work))

    async def _forget(self) -> None:
        self._note.unlink(missing_ok=True)
        await self._private.discard()

    async def _import(self, work: _Work, end: tuple[State, Index]) -> None:
        real, old, sandbox = self._real, work.start, self._sandbox
        update = await asyncio.to_thread(
            review, real, (old, work.index), end, sandbox.spec.workspace, sandbox.hidden
        )
        if update.is_empty:
            return
        pack = await self._private.pack(update.objects, set(old.refs.values()))
        await asyncio.to_thread(real.add_objects, pack, update.objects)
        self._users_refs |= {n: id for n, id in old.refs.items() if self._written.get(n) != id}
        popped = work.command[:2] in (["stash", "pop"], ["stash", "branch"])
        users_stash = set() if popped else {id for id, _ in old.stash} - self._own_stashes
        if lost := await asyncio.to_thread(losses, real, update, self._users_refs, users_stash):
            if not (work.approved and len(lost) == 1 and lost[0].startswith("rewrites")):
                await self._approve(work.command, f"it {' and '.join(lost)}")
            self._users_refs = {n: id for n, id in self._users_refs.items() if n not in update.refs}
        await asyncio.to_thread(self._apply, update, work.command)

    def _apply(self, update: Update, command: list[str]) -> None:
        """If a step fails, as on a lock, the earlier ones are taken back."""
        real, old, new = self._real, update.old, update.new
        message = " ".join(f"kimi-agent: {shlex.join(command)}"[:200].split())
        with contextlib.ExitStack() as undo:
            if update.index:
                id_length = 64 if real.object_format() == "sha256" else 40
                real.update_index(update.index, id_length)
                undo.callback(real.update_index, update.replaced, id_length)
            real.update_refs(old, new, update.refs, message)
            undo.callback(real.update_refs, new, old, update.refs, f"{message} (taken back)")
            if new.head != old.head:
                real.move_head(old.head, new.head)
                undo.callback(real.move_head, new.head, old.head)
            real.update_stash(old, new)
            undo.pop_all()
        if command[0] in ("merge", "rebase", "reset") and old.commit:
            real.note_previous_head(old.commit)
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


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (Rejected, GitFailed) as error:
        raise ToolError(f"Not done: {str(error).strip().rstrip('.')}.") from None
