"""Opening a session: from its options to the parts of its agent."""

import asyncio
import contextlib
from pathlib import Path

from agent.config.trust import load_decisions
from agent.context.header import HeaderBuilder
from agent.context.masking import masker_for, masking, masking_errors, masking_requests
from agent.context.overview import begin_overview
from agent.core.agent import AgentParts
from agent.core.runtime.provisioner import DoorKeeper, Provisioner
from agent.errors import UsageError
from agent.model.connect import check_model_settings, connect_model
from agent.protocol.events import Approver, Emit, Notice, Progress
from agent.session.budget.stored import keep_in_log
from agent.session.options import SessionOptions, resolve_settings
from agent.storage.log import SessionLog
from agent.storage.paths import Home
from agent.storage.sessions import SessionStore, new_id
from agent.text.escaping import well_formed
from agent.text.wording import name_paths, shorten
from agent.workspace.project.manifests import is_lock_file

_KEEPS_ITS_PROMPT = (
    "This session began without a pack, and keeps its prompt. A new one will have it."
)


async def open_parts(
    options: SessionOptions,
    home: Home,
    *,
    emit: Emit,
    approver: Approver | None,
    doors: DoorKeeper,
    cleanup: contextlib.AsyncExitStack,
    agreed_to_setup: bool = False,
) -> AgentParts:
    """Opens the log, starts a runtime and connects to the model. `cleanup` closes them."""
    workspace, attended = options.workspace, approver is not None
    store = SessionStore(home.sessions, workspace)
    log = _open_stored_log(options, store)
    if log:
        cleanup.callback(log.close)
    id = log.header.id if log else options.id or new_id()

    records = log.records if log else []
    loaded = resolve_settings(options, home, records, attended=attended, emit=emit)
    settings = loaded.settings
    masker = masker_for(workspace, home, settings)
    if settings.setup:  # It may print keys. Otherwise the first turn's survey comes in time.
        masker.survey()
    else:
        masker.look()
    emit, approver = masking(emit, masker), approver and masking_requests(approver, masker)
    cleanup.enter_context(masking_errors(masker))
    if log and log.unreadable_lines:
        lines = ", ".join(map(str, log.unreadable_lines[:10]))
        damage = f"Passed over a cut or damaged record in {log.path} (line {lines})."
        emit(Notice(well_formed(damage)))
    check_model_settings(settings, home)

    provisioner = Provisioner(
        session=id,
        workspace=workspace,
        home=home,
        load=lambda: resolve_settings(options, home, attended=attended),
        mcp_servers=options.mcp_servers,
        emit=emit,
        cleanup=cleanup,
        is_attended=attended and options.mends_setup,
        doors=doors,
    )
    runtime = await provisioner.first_runtime(loaded, approver, agreed_to_setup)
    spec = runtime.sandbox.spec
    overview = None if records else begin_overview(spec, home.cache, runtime.setup_facts)
    await asyncio.sleep(0)  # This lets the sandbox begin to start, beside what follows.
    model = await connect_model(settings, home, lambda text: emit(Progress(text)), cleanup)

    if doors.makes_offers and runtime.sandbox.backend.isolated and not settings.connect:
        _offer_services(workspace, emit)
    if log is None:
        if runtime.sandbox.backend.isolated and not settings.setup:
            _suggest_setup(workspace, home, emit)
        builder = HeaderBuilder(
            workspace=workspace,
            home=home,
            settings=settings,
            profile=model.profile,
            masker=masker,
            secrets=spec.secrets,
        )
        log = SessionLog.create(store.new_path(id), await builder.build(id, emit))
        cleanup.callback(log.close)
    elif options.flags.get("pack") and not log.header.pack:
        emit(Notice(_KEEPS_ITS_PROMPT))
    keep_in_log(model.budget, log, cleanup)
    return AgentParts(
        settings=settings,
        log=log,
        masker=masker,
        model=model,
        runtime=runtime,
        provisioner=provisioner,
        overview=overview,
    )


def _open_stored_log(options: SessionOptions, store: SessionStore) -> SessionLog | None:
    if options.id:
        path = store.stored(options.id) and store.choose(options.id, latest=False)
    else:
        path = store.choose(options.resume, options.continue_latest)
    return SessionLog.open(path) if path else None


def _suggest_setup(workspace: Path, home: Home, emit: Emit) -> None:
    """Looks only at the names at the project's top, since detection would slow every start."""
    manifests = sorted(path.name for path in workspace.glob("*") if is_lock_file(path.name))
    has_declined = manifests and load_decisions(home, workspace).setup
    if manifests and not has_declined:
        found = f"The sandbox lacks this project's dependencies ({name_paths(manifests, 3)})."
        emit(Notice(well_formed(f"{found} Pass --setup auto, or use /setup in the UI.")))


def _offer_services(workspace: Path, emit: Emit) -> None:
    from agent.workspace.detection.compose import compose_ports

    try:
        ports = compose_ports(workspace)
    except UsageError as error:
        emit(Notice(well_formed(f"Compose's services are not offered. {error}")))
        return
    if ports:
        names = ", ".join(f"{shorten(name, 40)} ({port})" for port, name in ports.items())
        found = f"The Compose file publishes {names}."
        emit(Notice(well_formed(f"{found} /connect lets the sandbox reach one.")))
