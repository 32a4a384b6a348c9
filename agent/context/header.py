"""The header of a session: what every one of its requests begins with."""

import asyncio
import dataclasses
import hashlib
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from agent.config.settings import Settings
from agent.context.small_models.policy import ModelPolicy, policy_for
from agent.errors import UsageError
from agent.model.profiles import ASSUMED_WINDOW, Profile
from agent.protocol.events import Emit, Notice
from agent.sandbox.sandbox import MAX_FILE_BYTES
from agent.storage.paths import Home
from agent.storage.records import FORMAT_VERSION, Header
from agent.storage.usage import Usage
from agent.text.escaping import well_formed
from agent.text.harness_tags import defused, defused_below_heading
from agent.text.wording import count
from agent.tools.files.changes import fingerprint
from agent.workspace.files import read_within
from agent.workspace.keys.project import WHOLE_TREE, ProjectMasker
from agent.workspace.project.instructions import load_instructions

if TYPE_CHECKING:
    from agent.context.pack import Pack

_LARGEST_SHARE = 0.7
INSTRUCTIONS_HEADING = (
    "# Project instructions\n\nFollow these. Later ones win, and the user wins over all."
)


class HeaderBuilder(Struct, frozen=True, kw_only=True):
    workspace: Path
    home: Home
    settings: Settings
    profile: Profile
    masker: ProjectMasker
    secrets: tuple[str, ...]

    async def build(self, id: str, emit: Emit) -> Header:
        """Makes the header. If the settings want a pack, the user is told its cost."""
        pack = None
        if self.settings.pack:
            pack = await asyncio.to_thread(self.make_pack)
            emit(Notice(describe_pack(pack, self.profile)))
        policy = policy_for(self.profile)
        system, instructions = policy.system_prompt(), self._instructions(policy)
        preface, pack_id, seen = [], None, {}
        if pack:  # The instructions come after it, so that editing them does not cost its cache.
            parts = [("user", pack.text), ("system", instructions), ("user", pack.changes)]
            preface = [{"role": role, "content": text} for role, text in parts if text]
            pack_id = f"pack-{hashlib.sha256(pack.text.encode()).hexdigest()[:16]}"
            seen = _fingerprints(pack, self.workspace)
        elif instructions:
            system += f"\n\n{instructions}"
        return Header(
            version=FORMAT_VERSION,
            id=id,
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            workspace=well_formed(str(self.workspace)),
            system=system,
            tools=policy.declare_tools(),
            preface=preface,
            pack=pack_id,
            seen=seen,
        )

    def make_pack(self, **how: bool) -> "Pack":
        from agent.context.pack import make_pack
        from agent.context.pack.frozen import Shelf

        settings, home = self.settings, self.home
        window = self.profile.window or ASSUMED_WINDOW
        budget = settings.pack_tokens or window // 2
        if self.profile.window and budget > window * _LARGEST_SHARE:
            raise UsageError(
                f"A pack of {budget:,} tokens leaves too little of a window of {window:,}. Set "
                f"`pack_tokens` to {int(window * _LARGEST_SHARE):,} or less."
            )
        shelf = Shelf(home.cache / "packs", f"{settings.base_url} {settings.model}", budget)
        pack = make_pack(self.workspace, budget, shelf, self.secrets, home.private_folders, **how)
        self.masker.survey(WHOLE_TREE)
        return dataclasses.replace(
            pack,
            text=self.masker(defused_below_heading(pack.text)),
            changes=self.masker(defused_below_heading(pack.changes)),
        )

    def _instructions(self, policy: ModelPolicy) -> str:
        text, _ = load_instructions(
            self.workspace, self.home, policy.instructions_limit, self.secrets
        )
        return defused(self.masker(f"{INSTRUCTIONS_HEADING}\n\n{text}")) if text else ""


def _fingerprints(pack: "Pack", workspace: Path) -> dict[str, str]:
    """Marks the pack's whole files as seen, since the model is told not to read them again."""
    whole = (path for path, entry in pack.entries.items() if entry.level == "file")
    return {
        well_formed(path): fingerprint(data)
        for path in whole
        if (data := read_within(workspace / path, workspace, MAX_FILE_BYTES)) is not None
    }


def pack_figures(pack: "Pack", profile: Profile) -> dict[str, int | float | bool | None]:
    from agent.context.pack.layout import tokens_in

    frozen, changes = tokens_in(pack.text), tokens_in(pack.changes)
    levels, price = Counter(entry.level for entry in pack.entries.values()), profile.price
    return {
        "tokens": frozen + changes,
        "changes_tokens": changes,
        "whole": levels["file"],
        "outlined": levels["outline"],
        "named": levels["name"] + levels["counted"],
        "reused": pack.reused,
        "fresh_usd": price.cost(Usage(frozen + changes)) if price else None,
        "cached_usd": price.cost(Usage(frozen + changes, frozen + changes)) if price else None,
    }


def describe_pack(pack: "Pack", profile: Profile) -> str:
    figures = pack_figures(pack, profile)
    kinds = ", ".join(
        f"{figures[name]:,} {name}" for name in ("whole", "outlined", "named") if figures[name]
    )
    text = (
        f"The pack has {count(len(pack.entries), 'file')} ({kinds}) in about {figures['tokens']:,} "
        "tokens"
    )
    if pack.reused:
        text += ", as it was frozen"
        if pack.changes:
            text += f" with {figures['changes_tokens']:,} of changes"
    if figures["fresh_usd"] is None:
        return f"{text}. Its cost is unknown."
    return (
        f"{text}: ${figures['fresh_usd']:.4f} to send, or ${figures['cached_usd']:.4f} while it is "
        "cached."
    )
