"""Putting a session together from settings."""

import asyncio
import concurrent.futures
import contextlib
import os
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from agent.config.layers import load_settings
from agent.config.settings import Settings
from agent.core.permissions import Approver, Gate
from agent.core.prompt import system_prompt
from agent.core.session import Session, last_turn
from agent.errors import UsageError
from agent.model.connect import check_model_settings, connect_model
from agent.paths import Home
from agent.protocol import Emit, Notice, Progress, SessionStarted
from agent.sandbox.select import open_sandbox
from agent.sandbox.spec import SandboxSpec
from agent.store.log import SessionLog
from agent.store.records import FORMAT_VERSION, AssistantMessage, Header
from agent.store.sessions import SessionStore
from agent.text import well_formed
from agent.tools.base import Context
from agent.tools.catalogue import declarations
from agent.workspace.instructions import load_instructions

T = TypeVar("T")


@dataclass(frozen=True)
class Opening:
    workspace: Path
    flags: Mapping[str, Any] = field(default_factory=dict)
    """Settings given as options."""
    trust: bool = False
    resume: str | None = None
    continue_latest: bool = False


@contextlib.asynccontextmanager
async def open_session(
    opening: Opening, home: Home, emit: Emit, approver: Approver | None = None
) -> AsyncIterator[Session]:
    workspace = opening.workspace
    store = SessionStore(home.sessions, workspace)
    async with contextlib.AsyncExitStack() as cleanup:
        log = _open_stored(store, opening)
        if log:
            cleanup.callback(log.close)
        settings = _settle_settings(opening, home, log, emit, attended=approver is not None)
        assert settings.mode
        check_model_settings(settings, home)
        spec = _sandbox_spec(settings, workspace, home, emit)
        sandbox = await _in_thread(
            lambda progress: open_sandbox(settings.sandbox, spec, progress), emit
        )
        cleanup.push_async_callback(sandbox.close)
        sandbox.start()
        await asyncio.sleep(0)  # Lets it begin, so that it overlaps the transport's imports.
        model = await connect_model(settings, home, lambda text: emit(Progress(text)), cleanup)
        profile = model.profile
        if settings.max_cost and not profile.price:
            emit(Notice(_UNKNOWN_PRICE.format(model=settings.model)))
        limit = 2000 if profile.is_small else 64_000
        instructions, notices = load_instructions(workspace, home.config, limit)
        for notice in notices:
            emit(Notice(well_formed(notice)))
        resumed = log is not None
        if log is None:
            log = _create_log(store.new_path(), workspace, instructions, profile.is_small)
            cleanup.callback(log.close)
        context = Context(
            sandbox,
            output_limit=min(30_000, (profile.window or 2**20) // 3),
            sees_images=profile.sees_images,
            numbers_lines=not profile.is_small,
        )
        gate = Gate(settings.mode, sandbox.backend.isolated, approver)
        emit(
            SessionStarted(
                log.header.id,
                resumed,
                well_formed(str(workspace)),
                settings.model,
                settings.effort,
                sandbox.backend.name,
                settings.mode,
            )
        )
        yield Session(settings, log, model, context, gate, instructions, emit)


_UNKNOWN_PRICE = (
    "The price of {model} is unknown, so --max-cost cannot be enforced. "
    "Set `price_input` and `price_output`, or limit the run with --max-steps."
)


def _open_stored(store: SessionStore, opening: Opening) -> SessionLog | None:
    if opening.resume is not None and opening.continue_latest:
        raise UsageError("--continue and --resume each choose a session. Give only one.")
    if opening.resume is not None:
        return store.open(opening.resume)
    return store.open_latest() if opening.continue_latest else None


def _settle_settings(
    opening: Opening, home: Home, log: SessionLog | None, emit: Emit, attended: bool
) -> Settings:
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
    if settings.image and settings.sandbox in ("bwrap", "none"):
        notices.append(f"The image {settings.image} is not used with --sandbox {settings.sandbox}.")
    for notice in notices:
        emit(Notice(well_formed(notice)))
    if settings.mode:
        return settings
    if settings.sandbox == "none" and not attended:
        raise UsageError(
            "With --sandbox none, commands run unprotected on this machine, and a headless run "
            "cannot ask you about them. Allow them with --mode auto, or only read with --mode plan."
        )
    return replace(settings, mode="ask" if settings.sandbox == "none" else "auto")


def _sandbox_spec(settings: Settings, workspace: Path, home: Home, emit: Emit) -> SandboxSpec:
    for name in settings.env:
        if name not in os.environ:
            emit(Notice(f"--env {name}: that variable is not set, so commands will not see it."))
    if Path.home().is_relative_to(workspace):
        emit(
            Notice("The workspace holds your home folder, so commands can read all that is in it.")
        )
    return SandboxSpec(
        workspace,
        image=settings.image,
        base_image=settings.base_image,
        env={name: os.environ[name] for name in settings.env if name in os.environ},
        read_only=settings.mode == "plan",
        private_folders=home.private_folders,
        memory_mb=settings.memory_mb,
        max_processes=settings.max_processes,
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


async def _in_thread(work: Callable[[Callable[[str], None]], T], emit: Emit) -> T:
    """Unlike asyncio.to_thread, lets the program exit in the middle of an image build."""
    loop = asyncio.get_running_loop()
    outcome: concurrent.futures.Future[T] = concurrent.futures.Future()
    outcome.set_running_or_notify_cancel()

    def progress(text: str) -> None:
        loop.call_soon_threadsafe(emit, Progress(text))

    def run() -> None:
        try:
            outcome.set_result(work(progress))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(outcome)
