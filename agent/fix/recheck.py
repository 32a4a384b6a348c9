"""Tests a verified patch again, where it is about to be delivered onto other code."""

import asyncio
import contextlib
import os
import tempfile
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from agent.errors import UsageError
from agent.fix.delivery import NewBranch
from agent.text.wording import name_paths
from agent.verify.verifier import Verifier
from agent.verify.workspace_copies import WorkspaceCopies
from agent.workspace.build_artefacts import SOURCE
from agent.workspace.copies import Stamps, touched_since
from agent.workspace.git.command import GitFailed
from agent.workspace.ignore.patterns import restricts
from agent.workspace.ignore.secrets import has_secret_name
from agent.workspace.patch import Edit, Edits, apply_patch, edits_between, make_patch, read_file

_MOST_RECHECKS = 3


@dataclass(frozen=True, kw_only=True)
class Rechecker:
    copies: WorkspaceCopies
    verifier: Verifier
    stamps: Stamps
    """The checkout's, from before its starting state was copied."""
    outputs: Collection[Path]
    """Where `fix` itself writes."""

    async def problems_on(self, base: Edits, patch: Edits) -> list[str]:
        """Judges the patch on the starting state as `base` changes it."""
        try:
            both = await asyncio.to_thread(_on_top, base, patch)
        except GitFailed as error:
            return [f"The patch does not apply: {error}"]
        return await self.verifier.recheck(both)

    async def needed_on(self, branch: NewBranch, patch: Edits) -> Edits:
        """Returns uncommitted changes with which the branch is code that has passed.

        As few as will do: none, those to the patch's own files, those to source too, or all.
        """
        copies = self.copies
        paths = [p for p in self.visible(branch.uncommitted) if not copies.artefacts.ignores(p)]
        own = await asyncio.to_thread(branch.back_to_head, copies.start, paths)
        fit = {p for p in self.verifier.fit(own) if not has_secret_name(os.path.basename(p))}
        in_patch = fit & patch.keys()
        choices = [(), in_patch, in_patch | {path for path in fit if SOURCE.search(path)}, fit]
        for chosen in dict.fromkeys(map(frozenset, choices)):
            left_off = {path: edit for path, edit in own.items() if path not in chosen}
            if not left_off or not await self.problems_on(left_off, patch):
                return {path: own[path] for path in chosen}
        raise UsageError(
            "The fix is verified only with uncommitted files that may hold a secret, or are too "
            f"large: {name_paths(own.keys() - fit)}. The branch was not made. Use fix.patch."
        )

    async def check_checkout(self, patch: Edits) -> list[str]:
        """Returns notes once the checkout, as it is now, has passed with the patch."""
        tested: Edits = {}
        rechecks = 0
        while (changes := await asyncio.to_thread(self.changes_meanwhile)) != tested:
            problems = ["It keeps changing."]
            if rechecks < _MOST_RECHECKS:
                problems = await self.problems_on(changes, patch)
            if problems:
                raise UsageError(
                    "The fix is verified for the code as it was, but not with what has changed "
                    f"meanwhile: {name_paths(list(changes))}. {' '.join(problems)}\n"
                    "Nothing was applied. Run `fix` again, or take fix.patch with "
                    "`git apply --3way`."
                )
            tested, rechecks = changes, rechecks + 1
        note = (
            f"The patch was tested again with what changed meanwhile: {name_paths(list(tested))}."
        )
        return [note] if tested else []

    def changes_meanwhile(self) -> Edits:
        copies = self.copies
        touched = self.visible(touched_since(copies.checkout, self.stamps))
        edits = edits_between(copies.start, copies.checkout, touched)
        return {
            path: edit
            for path, edit in edits.items()
            if SOURCE.search(path) or not copies.artefacts.holds(path, edit)
        }

    def visible(self, paths: Iterable[str]) -> list[str]:
        """Leaves out secrets and this command's own output, which no copy should have."""
        spec, checkout = self.copies.factory.spec, self.copies.checkout
        ours = [*spec.private_folders, *self.outputs]
        return [
            path
            for path in paths
            if not restricts(spec.secrets, path)
            and not any(map((checkout / path).is_relative_to, ours))
            and not is_our_log(checkout / path)
        ]


def is_our_log(path: Path) -> bool:
    """Whether this process's output is redirected to that file."""
    with contextlib.suppress(OSError):  # A file that is gone is no log.
        return any(os.path.samestat(path.stat(), os.fstat(stream)) for stream in (1, 2))
    return False


def _on_top(base: Edits, patch: Edits) -> Edits:
    """Returns both sets of changes as one. Raises GitFailed if they clash."""
    both = base | patch
    if shared := base.keys() & patch.keys():
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name).resolve()
            present = {path: Edit(None, base[path].new) for path in shared if base[path].new}
            apply_patch(make_patch(present), folder)
            apply_patch(make_patch({path: patch[path] for path in shared}), folder)
            both |= {path: Edit(base[path].old, read_file(folder, path)) for path in shared}
    return {path: edit for path, edit in sorted(both.items()) if edit.old != edit.new}
