"""Putting a session together from settings."""

import contextlib
import dataclasses
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from agent.commits.access import GitAccess
from agent.config.layers import Loaded, load_settings
from agent.core.prompt import system_prompt
from agent.core.recorder import TurnRecorder
from agent.core.rewind import checkpoint_store
from agent.core.session import Session, last_turn
from agent.core.workbench import open_workbench
from agent.errors import UsageError
from agent.model.connect import check_model_settings, connect_model
from agent.paths import Home
from agent.project.proposal import propose
from agent.protocol import Approver, Emit, Notice, Progress, SessionStarted
from agent.store.log import SessionLog
from agent.store.records import FORMAT_VERSION, AssistantMessage, Header
from agent.store.sessions import SessionStore
from agent.text import well_formed
from agent.tools.base import Context
from agent.tools.catalogue import declarations
from agent.workspace.instructions import load_instructions


@dataclass(frozen=True)
class Opening:
    workspace: Path
    flags: Mapping[str, Any] = field(default_factory=dict)
    """Settings given as options."""
    trust: bool = False
    resume: str | None = None
    continue_latest: bool = False
    new_id: str | None = None
    """The id for a new session, if the caller has chosen one."""


@contextlib.asynccontextmanager
async def open_session(
    opening: Opening, home: Home, emit: Emit, approver: Approver | None = None
) -> AsyncIterator[Session]:
    workspace = opening.workspace
    store = SessionStore(home.sessions, workspace)
    async with contextlib.AsyncExitStack() as cleanup:
        stored = store.choose(opening.resume, opening.continue_latest)
        log = SessionLog.open(stored) if stored else None
        if log:
            cleanup.callback(log.close)
        loaded = _settle_settings(opening, home, log, emit, attended=approver is not None)
        settings = loaded.settings
        assert settings.mode
        check_model_settings(settings, home)
        sandbox, gate = await open_workbench(loaded, workspace, home, emit, approver, cleanup)
        model = await connect_model(settings, home, lambda text: emit(Progress(text)), cleanup)
        profile = model.profile
        if settings.max_cost and not profile.price:
            emit(Notice(_UNKNOWN_PRICE.format(model=settings.model)))
        limit = 2000 if profile.is_small else 64_000
        read_instructions = partial(load_instructions, workspace, home.config, limit)
        instructions, notices = read_instructions()
        for notice in notices:
            emit(Notice(well_formed(notice)))
        resumed = log is not None
        if not resumed and sandbox.backend.isolated:
            _propose_environment(loaded, workspace, emit)
        if log is None:
            log = _create_log(
                store.new_path(opening.new_id), workspace, instructions, profile.is_small
            )
            cleanup.callback(log.close)
        context = Context(
            sandbox,
            GitAccess(sandbox, log.header.id, gate.refuse_git),
            output_limit=min(30_000, (profile.window or 2**20) // 3),
            sees_images=profile.sees_images,
            numbers_lines=not profile.is_small,
            watched=approver is not None,
        )
        emit(
            SessionStarted(
                log.header.id,
                resumed,
                well_formed(str(workspace)),
                settings.model,
                settings.effort,
                sandbox.backend.name,
                settings.mode,
                profile.window,
            )
        )
        checkpoints = checkpoint_store(home, workspace, settings)
        recorders = partial(TurnRecorder, checkpoints, store) if settings.checkpoints else None
        yield Session(
            settings, log, model, context, gate, lambda: read_instructions()[0], recorders, emit
        )


_UNKNOWN_PRICE = (
    "The price of {model} is unknown, so --max-cost cannot be enforced. "
    "Set `price_input` and `price_output`, or limit the run with --max-steps."
)


def _settle_settings(
    opening: Opening, home: Home, log: SessionLog | None, emit: Emit, attended: bool
) -> Loaded:
    previous = last_turn(log) if log else None
    kept = previous.settings if previous else {}
    replied = bool(log and any(isinstance(record, AssistantMessage) for record in log.records))
    loaded = load_settings(
        home,
        opening.workspace,
        opening.flags,
        trust=opening.trust,
        session=kept,
        session_has_replies=replied,
    )
    settings, notices = loaded.settings, list(loaded.notices)
    for name in ("model", "effort"):
        if replied and name in kept and kept[name] != getattr(settings, name):
            notices.append(
                f"Changing {name} from {kept[name]} to {getattr(settings, name)} loses this "
                "session's prompt cache: the next request is billed in full."
            )
    if log and log.unreadable_lines:
        lines = ", ".join(map(str, log.unreadable_lines[:10]))
        notices.append(f"Passed over a cut or damaged record in {log.path} (line {lines}).")
    if loaded.origins.get("mode") == "the session":
        notices.append(f"The session stays in {settings.mode} mode. Change that with --mode.")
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


def _propose_environment(loaded: Loaded, workspace: Path, emit: Emit) -> None:
    unconfigured = not (loaded.image or loaded.settings.setup or loaded.notices)
    if unconfigured and (proposal := propose(workspace)):
        emit(
            Notice(
                f"This looks like a {proposal.language} project. For its dependencies in the "
                f"sandbox, pass {proposal.as_options()}, or run `kimi-agent sandbox init`."
            )
        )


def _create_log(path: Path, workspace: Path, instructions: str, small: bool) -> SessionLog:
    header = Header(
        FORMAT_VERSION,
        path.stem,
        datetime.now(UTC).isoformat(timespec="seconds"),
        well_formed(str(workspace)),
        system_prompt(instructions, small),
        declarations(small),
    )
    return SessionLog.create(path, header)
