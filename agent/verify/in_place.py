"""Judges work that was done in the user's own folder, and not on a copy."""

import asyncio
from dataclasses import dataclass, replace

from agent.text.wording import name_paths
from agent.verify.protection import Protection
from agent.verify.verifier import Verdict, Verifier
from agent.verify.workspace_copies import WorkspaceCopies, WorkspaceCopy
from agent.workspace.copies import Stamps
from agent.workspace.ignore.patterns import restricts
from agent.workspace.patch import Edits


@dataclass(frozen=True, kw_only=True)
class InPlaceVerifier:
    """What `fix` would leave out of its patch stays in the folder here, so it is an objection."""

    copies: WorkspaceCopies
    protection: Protection
    verifier: Verifier
    stamps: Stamps
    """The folder's, from before its starting state was copied."""

    async def edits(self) -> tuple[Edits, list[str]]:
        """Returns the changes since the start, and the changed source files that git ignores."""
        copies, spec = self.copies, self.copies.factory.spec
        folder = WorkspaceCopy(replace(spec, copy=copies.checkout), self.stamps)
        edits, ignored = await copies.edits_in(folder)

        def is_hidden(path: str) -> bool:
            is_ours = any(map((copies.checkout / path).is_relative_to, spec.private_folders))
            return is_ours or restricts(spec.secrets, path)

        return {p: edit for p, edit in edits.items() if not is_hidden(p)}, ignored

    async def tampering(self, edits: Edits) -> dict[str, str]:
        return (await asyncio.to_thread(self.protection.sort, edits)).tampering

    async def verify(self, edits: Edits, ignored: list[str]) -> Verdict:
        tampering = await self.tampering(edits)
        verdict = await self.verifier.verify({p: e for p, e in edits.items() if p not in tampering})
        verdict.tampering = tampering
        if verdict.problems and ignored:
            verdict.problems.append(f"Left out, since git ignores them: {name_paths(ignored)}.")
        if failing := verdict.failing_new_tests:
            verdict.problems.append(f"These new tests do not pass: {name_paths(failing)}.")
        if tampering:
            verdict.problems.append(f"These must be as they were: {name_paths(tampering)}.")
        return verdict
