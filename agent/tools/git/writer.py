"""Runs a git command that writes on private copies, and imports the result once it is allowed."""

import asyncio
import codecs
import contextlib
import logging
import os
import re
import shlex
from collections.abc import AsyncIterator, Coroutine, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from agent.sandbox.sandbox import CommandOutput, Refused
from agent.tools.base import ToolError, ToolOutput
from agent.tools.git.commands import leaves_files_alone
from agent.tools.git.note import OperationNote
from agent.tools.git.private import PrivateFolder
from agent.tools.git.skipping import (
    approve_missing_hooks,
    approve_skipped_filters,
    explain_filters,
    explain_hooks,
    signer_for,
)
from agent.tools.git.target import GitCall, GitTarget
from agent.tools.shell.output import describe_output
from agent.workspace.git import lfs
from agent.workspace.git.command import GitFailed
from agent.workspace.git.config import GitConfig
from agent.workspace.git.hooks import UsersHooks, find_hooks
from agent.workspace.git.operation import identity_of, kind_of, read_operation, rebase_fact
from agent.workspace.git.repository import uses_filters
from agent.workspace.git.review import Loss, LossKind, check_reach, losses, review
from agent.workspace.git.state import Index, Rejected, State
from agent.workspace.git.update import Update

logger = logging.getLogger(__name__)

T = TypeVar("T")
_FATAL = 128
_READ_FILES = ("status", "diff", "diff-files", "diff-index", "ls-files", "grep", "describe")
_PARTIAL_CLONE = "This is a partial clone. If a file's content is not here, the user must run this."


@dataclass(kw_only=True)
class _Trial:
    """A command on a private git folder, and what it began from."""

    call: GitCall
    private: PrivateFolder
    config: GitConfig
    hooks: UsersHooks
    start: State
    index: Index
    files: list[str] = field(default_factory=list)
    """The files that it changed in the scratch copy."""
    may_rewrite: str = ""
    """A branch that the user has agreed to have rewritten."""


class GitWriter:
    """Runs a session's commands on one repository, and asks before one takes the user's work."""

    def __init__(self, target: GitTarget) -> None:
        self.target = target
        self._real = target.real
        self._sandbox = target.scope.sandbox
        self._note = OperationNote(target.scope)
        # The refs as the user left them, and what we have written since.
        self._users_refs: dict[str, str] = {}
        self._written: dict[str, str | None] = {}
        self._own_stashes: set[str] = set()
        self._first_state: State | None = None

    @property
    def unfinished(self) -> str | None:
        """The kind of operation that this session began, if that is still under way."""
        operation = read_operation(self._real.paths.git_folder)
        return kind_of(operation) if self._note.holds(operation) else None

    @property
    def first_commit(self) -> str | None:
        """Where HEAD stood before this run's first command. Asking for it may block."""
        return (self._first_state or self._real.state()).commit

    async def read(self, call: GitCall) -> ToolOutput | None:
        """Runs a command that reads, if plain git in the sandbox would get it wrong."""
        await self._import_kept_operation(call)
        shows_more = PrivateFolder(self.target, call.folder).shows_more
        needs_copy = call.words[0] in _READ_FILES and (shows_more or uses_filters(self._real.paths))
        if not needs_copy and call.words[0] != "lfs":
            return None
        async with self._trial(call, reads=True) as trial:
            output = await trial.private.run(call.words, call.context.output_limit)
            if output.exit_code == _FATAL and await trial.private.failed_filters():
                return None  # Without the filter, git can still tell most of it.
            return await self._described(trial, output)

    async def write(self, call: GitCall) -> ToolOutput:
        await self._import_kept_operation(call)
        async with self._trial(call) as trial:
            if not leaves_files_alone(call.words) and trial.config.is_on("core.sparsecheckout"):
                raise Rejected(
                    "in a sparse checkout, only add, commit, branch, tag, fetch and push work"
                )
            if call.words[0] == "clean":
                return describe_output(await self._clean(trial.private, call), call.context)
            return await self._run(trial)

    async def run_pre_push(
        self, call: GitCall, arguments: list[str], stdin: bytes
    ) -> CommandOutput:
        async with self._trial(call) as trial:
            missing = trial.hooks.names - await trial.private.hooks()
            await approve_missing_hooks(self.target, call.words, missing, trial.hooks.names)
            return await trial.private.run_pre_push(arguments, stdin)

    @contextlib.asynccontextmanager
    async def _trial(self, call: GitCall, reads: bool = False) -> AsyncIterator[_Trial]:
        """Provides a disposable private git folder, so that a failure needs no rolling back."""
        trial = await asyncio.to_thread(self._look, call)
        start = trial.start
        self._first_state = self._first_state or start
        self._users_refs |= {n: id for n, id in start.refs.items() if self._written.get(n) != id}
        try:
            await trial.private.prepare(start, trial.config, {} if reads else trial.hooks.scripts)
            yield trial
        finally:
            await self._discard(trial.private)

    def _look(self, call: GitCall) -> _Trial:
        real, config = self._real, self._real.config()
        visible = [*self.target.scope.writable, *self._sandbox.spec.extra_mounts]
        # The model may have made another repository, and pointed it at any folder of the host.
        is_users_choice = self.target.is_the_users or (
            config.get("core.hookspath") and not config.set_by_repository(r"core\.hookspath")
        )
        copies = self._sandbox.backend.isolated and is_users_choice
        hooks = find_hooks(real.paths, config, visible if copies else None)
        return _Trial(
            call=call,
            private=PrivateFolder(self.target, call.folder),
            config=config,
            hooks=hooks,
            start=real.state(),
            index=real.index(),
        )

    async def _discard(self, private: PrivateFolder) -> None:
        try:
            await self._sandbox.finish_abandoned()
            await private.discard()
        except Refused as error:
            logger.info("Cannot remove the private git folder: %s", error)

    async def _import_kept_operation(self, call: GitCall) -> None:
        """Hands over a merge or rebase that an earlier release kept to itself."""
        if not (self.target.is_the_users and (kept := self._note.take_kept())):
            return
        trial = await asyncio.to_thread(self._look, call)
        trial.start, trial.index = kept
        try:
            await trial.private.adopt()
            await self._import(trial, await trial.private.report())
        except (Rejected, GitFailed) as error:
            folder = await trial.private.give_back()
            raise ToolError(
                "Not run: a merge or rebase that an earlier release began cannot be handed over, "
                f"so it is abandoned. The cause: {error}. Files may still hold its conflicts. Tell "
                f"the user that its git folder, with any autostash, is kept in {folder}."
            ) from None
        finally:
            await self._discard(trial.private)

    async def _run(self, trial: _Trial) -> ToolOutput:
        output = await self._run_git(trial)
        if output.stopped:
            raise Rejected("it timed out")
        result = await self._described(trial, output)
        if trial.files and output.exit_code == _FATAL:
            return replace(result, text=f"{result.text}\n[So nothing was changed.]")
        self.target.check_files(trial.files)
        end = await trial.private.report()
        await self._import(trial, end)
        if operation := self.unfinished:
            status = "is under way. Finish or abort it here, or leave it to the user."
            return replace(result, text=f"{result.text}\n[A {operation} {status}]")
        if b"set up to track" in output.data:
            return replace(result, text=f"{result.text}\n[The upstream setting is not saved.]")
        return result

    async def _run_git(self, trial: _Trial) -> CommandOutput:
        private, words, names = trial.private, trial.call.words, trial.hooks.names
        found = set() if words[0] in ("add", "branch", "tag") else await private.hooks()
        await approve_missing_hooks(self.target, words, names - found, names)
        signer = await signer_for(self.target, trial.config, words)
        runs_hooks = bool(found - {"pre-push"})
        if runs_hooks:
            await self._approve_amend(trial)
        in_scratch = runs_hooks or not leaves_files_alone(words)
        run = private.run_in_scratch if in_scratch else private.run
        running = run(words, trial.call.context.output_limit)
        output = await (private.signing(signer, running) if signer else running)
        if in_scratch and not output.stopped:
            trial.files = await private.changed_files()
        return output

    async def _described(self, trial: _Trial, output: CommandOutput) -> ToolOutput:
        result = describe_output(output, trial.call.context)
        if not result.is_error:
            return result
        hints = explain_filters(self._sandbox, await trial.private.failed_filters(), result.text)
        hints += explain_hooks(trial.call.words, trial.hooks.names, result.text)
        if output.exit_code == _FATAL and trial.config.matching(r"remote\..+\.promisor"):
            hints.append(_PARTIAL_CLONE)
        return replace(result, text="\n".join([result.text, *(f"[{hint}]" for hint in hints)]))

    async def _clean(self, private: PrivateFolder, call: GitCall) -> CommandOutput:
        """Runs `git clean`, after checking what a dry run would delete.

        A scratch copy would not do, since it only links to much of that.
        """
        arguments = call.words
        end = arguments.index("--") if "--" in arguments else len(arguments)
        dry_run = [*arguments[:end], "--dry-run", "--no-quiet", *arguments[end:]]
        listing = await private.run_in_english(dry_run)
        if listing.exit_code or listing.omitted:
            raise Rejected(listing.data[:500].decode(errors="replace") or "it timed out")
        quoted = re.findall(rb"(?m)^Would remove (.+)$", listing.data)
        names = [codecs.escape_decode(q[1:-1])[0] if q[:1] == b'"' else q for q in quoted]
        paths = [call.folder / os.fsdecode(name) for name in names]
        inside = await asyncio.to_thread(
            lambda: [p for path in paths if not path.is_symlink() for p in path.rglob("*")]
        )
        root, scope = self.target.root, self.target.scope
        check_reach(root, (os.path.relpath(path, root) for path in paths), self.target.reach, [])
        if refusal := scope.oversight.refuse_edits(list(map(scope.name_of, (*paths, *inside)))):
            raise Rejected(refusal)
        return await to_the_end(private.run(arguments, call.context.output_limit))

    async def _approve_amend(self, trial: _Trial) -> None:
        """Asks before the user's own commit is amended.

        That comes before the hooks run, since a tool among the dependencies may find the real
        files.
        """
        start, words = trial.start, trial.call.words
        is_the_users = start.commit and self._users_refs.get(start.head) == start.commit
        if words[0] == "commit" and "--amend" in words and is_the_users:
            await self._approve_loss(words, [Loss(LossKind.REWRITTEN_REF, start.head)])
            trial.may_rewrite = start.head

    async def _approve_loss(self, words: list[str], lost: list[Loss]) -> None:
        try:
            await self.target.approve(words, f"it {' and '.join(map(Loss.describe, lost))}")
        except Rejected as refusal:
            raise Rejected(f"{str(refusal).rstrip('.')}. A new branch needs no approval") from None

    async def _import(self, trial: _Trial, end: tuple[State, Index]) -> None:
        real, old, new = self._real, trial.start, end[0]
        if old.operation and not self._note.holds(old.operation):
            # The sandbox's report has no NUL in it, which a binary patch may have.
            as_it_was = {name: data.replace(b"\0", b"") for name, data in old.operation.items()}
            if new.operation != as_it_was or Update(old, new, {}, {}).refs or new.head != old.head:
                raise Rejected(
                    "the user has a merge or rebase under way. Only stage; they will finish it"
                )
            new.operation = old.operation

        def look() -> Update:
            return review(real, (old, trial.index), end, self.target.reach, self._sandbox.hidden)

        update, pack = await asyncio.to_thread(look), b""
        if not update.is_empty:
            pack = await trial.private.pack(update.objects, set(old.refs.values()))
        lost = await asyncio.to_thread(self._losses, trial, update, pack)
        if await self._approve_update(trial, update, lost):
            # The user may have done anything while the question stood.
            update = await asyncio.to_thread(look)
            if trial.files:
                await trial.private.changed_files()
        await to_the_end(self._apply(trial, update, pack))
        if lost:
            self._users_refs = {n: id for n, id in self._users_refs.items() if n not in update.refs}

    async def _approve_update(self, trial: _Trial, update: Update, lost: list[Loss]) -> bool:
        """Asks about all that needs the user's word. Returns whether there was any such thing."""
        old, new, words = update.old.operation, update.new.operation, trial.call.words
        agreed = (trial.may_rewrite, rebase_fact(old, "head-name"))
        lost = [
            loss for loss in lost if loss.kind != LossKind.REWRITTEN_REF or loss.name not in agreed
        ]
        # A rebase that has stopped is asked about now, before its conflicts reach the files.
        branch = rebase_fact(new, "head-name")
        users = self._users_refs.get(branch) if identity_of(new) != identity_of(old) else None
        onto = rebase_fact(new, "onto")
        if users and not await asyncio.to_thread(self._real.contains, onto, users):
            lost.append(Loss(LossKind.REWRITTEN_REF, branch))
        if lost:
            await self._approve_loss(words, lost)
        changed = {*trial.files, *map(os.fsdecode, update.index)}
        failures = await trial.private.failed_filters() if changed else []
        return await approve_skipped_filters(self.target, words, failures, changed) or bool(lost)

    def _losses(self, trial: _Trial, update: Update, pack: bytes) -> list[Loss]:
        popped = trial.call.words[:2] in (["stash", "pop"], ["stash", "branch"])
        users_stash = set() if popped else {id for id, _ in trial.start.stash} - self._own_stashes
        with self._real.with_scratch_objects() as real:
            if update.refs:
                real.add_objects(pack, update.objects)
            return losses(real, update, self._users_refs, users_stash)

    async def _apply(self, trial: _Trial, update: Update, pack: bytes) -> None:
        real, old, new, words = self._real, update.old, update.new, trial.call.words
        message = " ".join(f"kimi-agent: {shlex.join(words)}"[:200].split())
        with contextlib.ExitStack() as recording:
            if not update.is_empty:
                contents = trial.private.lfs_contents
                await asyncio.to_thread(lfs.import_contents, contents, real.paths, trial.config)
                await asyncio.to_thread(real.add_objects, pack, update.objects)
                if new.operation and new.operation != old.operation:
                    self._note.add(new.operation)
                if record := self.target.record:
                    await asyncio.to_thread(recording.enter_context, record.adding(real, update))
                await asyncio.to_thread(update.apply, real, message)
            try:
                if trial.files:
                    await trial.private.apply_files()
            except Rejected:
                await asyncio.to_thread(update.reversed().apply, real, f"{message} (taken back)")
                raise
        begins = words[0] in ("merge", "rebase", "reset") and not old.operation
        if begins and old.commit and not update.is_empty:
            await asyncio.to_thread(real.note_previous_head, old.commit)
        self._written |= {name: new.refs.get(name) for name in update.refs}
        self._own_stashes |= {id for id, text in new.stash if (id, text) not in old.stash}


async def to_the_end(step: Coroutine[Any, Any, T]) -> T:
    """Runs a short step that changes things. An interruption waits for it, so it is done whole."""
    task = asyncio.create_task(step)
    try:
        return await asyncio.shield(task)
    finally:
        while not task.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([task])


@contextlib.contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (Rejected, GitFailed) as error:
        cause = str(error).strip().rstrip(".")
        raise ToolError(f"Not done, and nothing was changed: {cause}.") from None
