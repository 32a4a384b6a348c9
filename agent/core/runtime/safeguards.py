"""What happens round each call that can change files, so that nothing of the user's is lost."""

import contextlib
import os
import re
from collections.abc import Awaitable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from agent.core.permissions import PermissionGate
from agent.core.runtime.recorder import TurnRecorder, new_turn
from agent.errors import UsageError
from agent.protocol.events import ApprovalRequest, Emit, FilesChanged, Notice
from agent.sandbox.sandbox import Sandbox
from agent.storage.sessions import SessionStore
from agent.text.escaping import well_formed
from agent.text.wording import name_paths
from agent.workspace.checkpoints.coverage import SkipReason
from agent.workspace.checkpoints.entries import prefixed
from agent.workspace.checkpoints.store import CheckpointStore
from agent.workspace.files import is_real
from agent.workspace.git.record import RecordFile

T = TypeVar("T")
MAX_PROTECTED = 1000
_LEAVES_A_PROCESS = re.compile(r"(?<![&<>|])&(?![&>])|\b(setsid|disown|tmux|screen)\b")
_REFUSED_BY_THE_DISK = re.compile("(?i)read-?only|resource busy|EROFS|EBUSY")
_HOW_TO_AGREE = "To let the agent change one, name it in the `undo_exempt` setting."


class Safeguards:
    """Data is either in a checkpoint, or read-only until the user agrees."""

    def __init__(
        self,
        sandbox: Sandbox,
        gate: PermissionGate,
        stores: Sequence[CheckpointStore],
        sessions: SessionStore,
        emit: Emit,
    ) -> None:
        """The first store is the workspace's. With none, the user goes without checkpoints."""
        self._turn: tuple[str, str, str] | None = None
        self._recorders: list[TurnRecorder] = []
        self._sandbox = sandbox
        self._gate = gate
        self._stores = stores
        self._sessions = sessions
        self._emit = emit
        self._agreed: set[bytes] = set()
        self._declined: set[bytes] = set()
        self._protected: dict[bytes, str] = {}
        self._note = ""
        self._has_background_work = False

    def begin_turn(self, session: str, id: str, prompt: str) -> None:
        self._turn, self._recorders = (session, id, prompt), []
        self._declined.clear()
        self._start_recorders()
        for folder in self._sandbox.spec.added:
            if not is_real(folder.path):
                gone = f"{folder.path} is gone, so the session goes on without it until it is back."
                self._emit(Notice(well_formed(gone)))

    def forget_refusals(self) -> None:
        self._declined.clear()

    def take_over(self, other: "Safeguards") -> None:
        """Goes on with another runtime's turn, and with what the user has answered there."""
        self._turn, self._recorders = other._turn, other._recorders
        self._agreed, self._declined = other._agreed, other._declined
        self._protected, self._note = other._protected, other._note

    async def end_turn(self) -> None:
        self._turn = None
        changes: list[FilesChanged] = []

        async def finish(recorder: TurnRecorder) -> None:
            if changed := await recorder.finish():
                changes.insert(0, changed)
            self._recorders[0].forget_if_unchanged(recorder)

        # The workspace's comes last, and a failure in one folder does not stop the others.
        async with contextlib.AsyncExitStack() as finishing:
            for recorder in self._recorders:
                finishing.push_async_callback(finish, recorder)
        if changes:
            self._emit(_joined(changes))

    async def changed_in_session(self) -> list[str]:
        return [path for one in self._recorders for path in await one.changed_in_session()]

    async def before_change(self) -> None:
        self._start_recorders()
        for recorder in self._recorders:
            await recorder.before_change()
        if self._recorders:
            await self._recorders[0].name_folders([added.folder for added in self._recorders[1:]])
            await self._protect()

    async def note_tested(self) -> None:
        for recorder in self._recorders:
            await recorder.note_tested()

    def pause(self) -> None:
        """Notes that the turn changes nothing in the workspace until `before_change`."""
        for recorder in self._recorders:
            recorder.pause()

    async def after_change(self, tool: str, arguments: Any, result: str) -> str:
        """Returns what the model should be told besides the call's result."""
        if tool == "shell" and (
            self._sandbox.jobs.by_id  # Also a command that became a job on the way.
            or _LEAVES_A_PROCESS.search(arguments.command)
        ):
            self._has_background_work = True
            for recorder in self._recorders:
                recorder.has_background_work = True
        self.pause()
        note, self._note = self._note, ""
        if self._protected and _REFUSED_BY_THE_DISK.search(result):
            text = f"{arguments} {result}"
            named = [p for p in self._protected if os.fsdecode(os.path.basename(p)) in text]
            note = await self._ask_to_unprotect(named) or note
        return note

    @property
    def git_record(self) -> RecordFile | None:
        return self._recorders[0].git_record if self._recorders else None

    def refuse_edits(self, paths: list[str]) -> str | None:
        return self._gate.refuse_edits(paths)

    async def refuse_git(self, request: ApprovalRequest) -> str | None:
        if refusal := await self.while_asking(self._gate.refuse_git(request)):
            self._gate.note_denial("git", request.subject, refusal)
        return refusal

    async def while_asking(self, question: Awaitable[T]) -> T:
        """Awaits a question within a call. What changes meanwhile is the user's own work."""
        self.pause()
        answer = await question
        await self.before_change()
        return answer

    def _start_recorders(self) -> None:
        """Records the turn in each folder that has no recorder yet, as one that was just added."""
        recorded = {recorder.folder for recorder in self._recorders}
        for store in self._stores:
            is_there = store is self._stores[0] or is_real(store.workspace)
            if self._turn and is_there and store.workspace not in recorded:
                recorder = TurnRecorder(
                    store,
                    self._sessions,
                    new_turn(*self._turn),
                    self._emit,
                    isolated=self._sandbox.backend.isolated,
                    workspace=self._stores[0].workspace,
                )
                recorder.has_background_work = self._has_background_work
                self._recorders.append(recorder)

    async def _protect(self) -> None:
        sandbox, unsaved = self._sandbox, dict[bytes, str]()
        for recorder in self._recorders:
            unsaved |= prefixed(recorder.prefix, recorder.unsaved_data)
        wanted = {
            p: why
            for p, why in unsaved.items()
            if why != SkipReason.EXEMPT and p not in self._agreed
        }
        wanted = wanted if sandbox.backend.isolated else {}
        if len(wanted) > MAX_PROTECTED:
            raise UsageError(
                f"Undo cannot cover {name_paths(wanted, 3)}, which is more than can be made "
                "read-only. Raise `checkpoint_total_mb`, name them in `undo_exempt`, or work in a "
                "subfolder."
            )
        new = {path: why for path, why in wanted.items() if path not in self._protected}
        # The restart would end a job that may be writing that very file.
        if new and sandbox.jobs.running and await self._user_agrees(new):
            wanted, new = {p: why for p, why in wanted.items() if p not in new}, {}
        whole = (sandbox.spec.workspace / os.fsdecode(path) for path in wanted)
        await sandbox.protect(Path(os.path.normpath(path)) for path in whole)
        self._protected = wanted
        if len(wanted) < len(unsaved):  # It may be moved from one folder into another.
            for recorder in self._recorders:
                recorder.note_unprotected_data()
        if new:
            fact = well_formed(f"Read-only, since undo cannot cover it: {name_paths(new)}.")
            self._emit(Notice(f"{fact} {_HOW_TO_AGREE}"))
            self._note = f"{fact} Only the user can agree to a change. {_HOW_TO_AGREE}"

    async def _ask_to_unprotect(self, paths: list[bytes]) -> str:
        if not paths:
            return ""
        names = well_formed(name_paths(paths))
        if not await self._user_agrees({path: self._protected[path] for path in paths}):
            return f"{names} is read-only, since undo cannot cover it. {_HOW_TO_AGREE}"
        await self._protect()
        return f"The user has agreed that {names} may change, with no undo. Try again."

    async def _user_agrees(self, paths: dict[bytes, str]) -> bool:
        if self._declined.issuperset(paths):
            return False
        reason = "undo cannot cover it, so a change would be for good"
        request = ApprovalRequest("unsaved", well_formed(name_paths(paths, 50)), reason=reason)
        agrees = await self._gate.agrees(request)
        (self._agreed if agrees else self._declined).update(paths)
        return agrees


def _joined(changes: list[FilesChanged]) -> FilesChanged:
    joined = FilesChanged({}, {}, {})
    for part in changes:
        joined.files.update(part.files)
        joined.unsaved.update(part.unsaved)
        joined.flagged.update(part.flagged)
    return joined
