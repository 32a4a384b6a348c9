"""Brings a subagent's changes into its parent's workspace.

They are written through the parent's sandbox, so all that is hidden or read-only there stays so.
"""

import asyncio
import json
import os
import stat
from collections.abc import Collection
from dataclasses import dataclass, field

from agent.core.cancellation import delaying_cancellation
from agent.core.runtime.own_copy import CopyChanges, OwnCopy
from agent.core.runtime.runtime import Runtime
from agent.errors import AgentError
from agent.protocol.events import ApprovalRequest, Notice
from agent.sandbox.sandbox import Refused
from agent.text.decoding import decode
from agent.text.escaping import well_formed
from agent.text.wording import count, name_paths
from agent.tools.base import Effect
from agent.tools.files.changes import whole_diff
from agent.tools.shell.output import printed_text
from agent.workspace.ignore.patterns import restricts
from agent.workspace.merge import Merge, name_beside, plan_merge
from agent.workspace.patch import Edit, Edits, File, read_file

_NAMED = 30
_SECONDS = 60
_RESOLVE = (
    "Those files are unchanged. A .conflict file holds the whole merge with markers, or else the "
    "subagent's version. Bring in what is wanted, then delete it."
)


@dataclass
class Merger:
    """Merges one subagent's changes. What it cannot merge is kept, beside its file or aside."""

    parent: Runtime
    copy: OwnCopy
    _changes: CopyChanges = field(default_factory=CopyChanges)
    _is_collected: bool = False
    _merged: list[str] = field(default_factory=list)
    _conflicts: dict[str, str] = field(default_factory=dict)
    _left: dict[str, str] = field(default_factory=dict)
    """Why each path was not merged."""

    @property
    def is_clean(self) -> bool:
        return not (self._conflicts or self._left)

    def report(self) -> list[str]:
        """Returns lines for the model."""
        lines = []
        if self._merged:
            lines.append(f"Merged into the workspace: {name_paths(self._merged, _NAMED)}.")
        if self._conflicts:
            listed = "".join(f"\n- {path}: {why}" for path, why in self._conflicts.items())
            lines.append(f"Conflicts:{listed}\n{_RESOLVE}")
        for why in dict.fromkeys(self._left.values()):
            paths = [path for path in self._left if self._left[path] == why]
            lines.append(f"Not merged, and saved for the user: {name_paths(paths)}. {why}")
        if not lines:
            lines.append("There was nothing to merge.")
        if artefacts := self._changes.artefacts:
            lines.append(f"Dropped, as ignored or built files: {name_paths(artefacts, 5)}.")
        return [well_formed(line) for line in lines]

    async def merge(self, written: Collection[str], may_ask: bool) -> None:
        """Merges the changes. However this ends, each is in the workspace or set aside."""
        why = "The turn ended first."
        try:
            await delaying_cancellation(self._collect(written))
            why = await self._merge(may_ask) or why
        except AgentError as error:
            why = str(error)
            raise
        finally:
            await delaying_cancellation(self._set_aside_the_rest(why))

    async def _collect(self, written: Collection[str]) -> None:
        self._changes = await asyncio.to_thread(self.copy.changes, written)
        self._left = dict.fromkeys(self._changes.too_large, "It is too large.")
        self._is_collected = True

    async def _merge(self, may_ask: bool) -> str | None:
        """Returns the reason why nothing was merged, if there is one."""
        for path in self._changes.edits:
            if refusal := await self._refuse_path(path):
                self._left[path] = refusal
        edits = {path: edit for path, edit in self._changes.edits.items() if path not in self._left}
        if not edits:
            return None
        if not may_ask and self.parent.gate.mode != "auto":
            return "That needs approval, and the turn ended first."
        subject, arguments = f"merge {name_paths(list(edits))}", json.dumps({"merge": list(edits)})
        request = ApprovalRequest("call", well_formed(subject), "task", arguments)
        if refusal := await self.parent.gate.refuse_call(
            Effect.WRITES, request, lambda: asyncio.to_thread(self._preview, edits), isolated=True
        ):
            return refusal
        await delaying_cancellation(self._apply(edits))
        return None

    async def _refuse_path(self, path: str) -> str | None:
        sandbox, folder = self.parent.sandbox, os.path.dirname(path) or "."
        real = sandbox.spec.workspace / path
        is_hidden = not set(sandbox.hidden).isdisjoint([real, *real.parents])
        if is_hidden or restricts(sandbox.spec.secrets, path):
            return "That path is secret."
        if refusal := self.parent.gate.refuse_edits([path]):
            return f"Denied: {refusal}."
        try:
            if await sandbox.resolve(folder) != folder:
                return "Its folder has become a link."
        except Refused as refused:
            return str(refused)
        return None

    def _plan(self, edits: Edits) -> Merge:
        return plan_merge(self.parent.sandbox.spec.workspace, edits)

    def _preview(self, edits: Edits) -> str:
        merge = self._plan(edits)
        shown = merge.edits | {
            f"{path}.conflict": Edit(None, conflict.kept)
            for path, conflict in merge.conflicts.items()
            if conflict.kept
        }
        diffs = (whole_diff(path, *map(_as_text, edit)) for path, edit in shown.items())
        # A front end drops the first two lines, since the subject of an edit names its one file.
        return well_formed("\n".join(["--- a", "+++ b", *filter(None, diffs)]))

    async def _apply(self, edits: Edits) -> None:
        async with self.parent.merge_lock:
            await self.parent.before_change()
            merge = await asyncio.to_thread(self._plan, edits)  # The user may have saved meanwhile.
            self._merged += edits.keys() - merge.edits.keys() - merge.conflicts.keys()
            # Deletions come first, since a folder may take a file's place, or a file a folder's.
            for path, edit in sorted(merge.edits.items(), key=lambda item: bool(item[1].new)):
                if await self._put(path, edit, path):
                    self._merged.append(path)
            for path, (why, kept) in merge.conflicts.items():
                beside = name_beside(self.parent.sandbox.spec.workspace, path)
                if kept is None:
                    self._conflicts[path] = why
                elif await self._put(beside, Edit(None, kept), path):
                    self._conflicts[path] = f"{why}; see {beside}"
            self.parent.safeguards.pause()

    async def _put(self, target: str, edit: Edit, path: str) -> bool:
        """Changes one file on behalf of `path`, and returns whether that worked."""
        sandbox, (old, new) = self.parent.sandbox, edit
        workspace = sandbox.spec.workspace
        try:
            if await asyncio.to_thread(read_file, workspace, target) != old:
                raise Refused("changed", "It changed during the merge.")
            if old is None and os.path.lexists(workspace / target):
                raise Refused("invalid", "Something else is in its place.")
            if old and (new is None or stat.S_ISLNK(old.mode) or stat.S_ISLNK(new.mode)):
                await self._run('rm -f -- "$1"', target)
                old = None
            if new is None:
                await self._remove_emptied_folders(target)
            elif stat.S_ISLNK(new.mode):
                script = 'mkdir -p -- "$(dirname -- "$1")" && ln -s -- "$2" "$1"'
                await self._run(script, target, os.fsdecode(new.data))
            else:
                await sandbox.write_file(target, new.data, replacing=old.data if old else None)
                if _is_program(new) != _is_program(old):
                    await self._run(
                        'chmod -- "$2" "$1"', target, "+x" if _is_program(new) else "a-x"
                    )
        except Refused as refused:
            self._left[path] = str(refused)
            return False
        return True

    async def _remove_emptied_folders(self, path: str) -> None:
        assert self.copy.spec.copy
        while (path := os.path.dirname(path)) and not os.path.isdir(self.copy.spec.copy / path):
            await self._run('rmdir -- "$1" || :', path)

    async def _run(self, script: str, *arguments: str) -> None:
        argv = ["bash", "-c", script, "bash", *arguments]
        output = await self.parent.sandbox.run(argv, _SECONDS, 1000)
        if output.exit_code != 0:
            raise Refused("invalid", printed_text(output).strip())

    async def _set_aside_the_rest(self, why: str) -> None:
        if not self._is_collected:  # The copy stays, and the next session tries again.
            return
        edits = self._changes.edits
        rest = sorted(edits.keys() - {*self._merged, *self._conflicts})
        self._left = dict.fromkeys(rest, why) | self._left
        left = CopyChanges({path: edits[path] for path in rest}, self._changes.too_large)
        if words := await asyncio.to_thread(self.copy.settle, left):
            self.parent.emit(Notice(well_formed(words)))


def _is_program(file: File | None) -> bool:
    return bool(file and file.mode & 0o100)


def _as_text(file: File | None) -> str:
    if file is None:
        return ""
    decoded = decode(file.data)
    return decoded.text if decoded else f"({count(len(file.data), 'byte')} of binary data)"
