"""What a front end says about the session that it wants, and the settings that follow."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from agent.config.layers import LoadedSettings, load_settings
from agent.errors import UsageError
from agent.protocol.events import Emit, Notice
from agent.storage.paths import Home
from agent.storage.records import AssistantMessage, Reconfigured, Record, TurnStarted
from agent.text.escaping import well_formed
from agent.workspace.host_path import run_nothing_from
from agent.workspace.worktrees.location import worktree_at


@dataclass(frozen=True)
class SessionOptions:
    workspace: Path
    flags: Mapping[str, Any] = field(default_factory=dict)
    """The settings that were given as options."""
    trust: bool = False
    resume: str | None = None
    continue_latest: bool = False
    id: str | None = None
    """The session with exactly this id is resumed if it is stored, and begun otherwise."""
    mcp_servers: Mapping[str, Any] = field(default_factory=dict)
    """The front end's own servers, such as an editor's, in the shape of `mcpServers`."""
    offers_setup: bool = False
    """The user is asked about setting the project up, unless they have answered before."""
    mends_setup: bool = False
    """The session opens even if set-up fails, and the model can propose another."""
    closed_doors: tuple[tuple[str, str], ...] = ()
    """The settings' items that the user has closed in this session, each after its name."""

    def with_flags(self, changes: Mapping[str, Any]) -> "SessionOptions":
        return dataclasses.replace(self, flags={**self.flags, **changes})

    def with_doors(self, name: str, before: Sequence[str], now: Sequence[str]) -> "SessionOptions":
        known = {*self.closed_doors, *((name, item) for item in before)}
        closed = tuple(sorted(known - {(name, item) for item in now}))
        return dataclasses.replace(self.with_flags({name: now}), closed_doors=closed)


def resolve_settings(
    options: SessionOptions,
    home: Home,
    records: Sequence[Record] = (),
    *,
    attended: bool,
    emit: Emit = lambda _: None,
) -> LoadedSettings:
    """Loads the settings, and chooses a mode. `records` are those of a resumed session."""
    earlier = (r.settings for r in reversed(records) if isinstance(r, TurnStarted | Reconfigured))
    kept = next(earlier, {})
    replied = any(isinstance(record, AssistantMessage) for record in records)
    loaded = load_settings(
        home,
        options.workspace,
        options.flags,
        trust=options.trust,
        session=kept,
        session_has_replies=replied,
    )
    settings, notices = loaded.settings, list(loaded.notices)
    if settings.sandbox != "none":  # Before a sandbox starts: an earlier one has worked here.
        run_nothing_from([options.workspace])
    for name, closed in options.closed_doors:
        items = tuple(item for item in getattr(settings, name) if item != closed)
        settings = replace(settings, **{name: items})
    loaded = dataclasses.replace(loaded, settings=settings)
    for name in ("model", "effort"):
        if replied and name in kept and kept[name] != getattr(settings, name):
            notices.append(
                f"Changing {name} from {kept[name]} to {getattr(settings, name)} loses this "
                "session's prompt cache: the next request is billed in full."
            )
    if loaded.origins.get("mode") == "the session" and not attended:
        notices.append(f"The session stays in {settings.mode} mode. Change that with --mode.")
    if settings.worktree and not worktree_at(options.workspace):
        notices.append(
            "The `worktree` setting is ignored here. It holds for new sessions of the UI, `run`, "
            "`scene` and the Python API."
        )
    for notice in notices:
        emit(Notice(well_formed(notice)))
    if settings.mode:
        return loaded
    if settings.sandbox == "none" and not attended:
        raise UsageError(
            "With --sandbox none, commands run unprotected on this machine, and a headless run "
            "cannot ask you about them. Allow them with --mode auto, or only read with --mode plan."
        )
    mode = "ask" if settings.sandbox == "none" else "auto"
    return dataclasses.replace(loaded, settings=replace(settings, mode=mode))
