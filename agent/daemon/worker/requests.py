"""What clients can ask of a session."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from agent.config.layers import project_request
from agent.config.settings import check_value
from agent.config.trust import load_decisions
from agent.context.masking import masked
from agent.core.doors import Door, list_ports
from agent.core.runtime.setup_questions import describe_trust
from agent.daemon.worker.event_sender import EventSender
from agent.daemon.worker.file_names import FileNames
from agent.daemon.worker.hosting import WorkerSession
from agent.daemon.worker.inspection import Inspection
from agent.daemon.worker.mcp_requests import McpRequests
from agent.daemon.worker.side_work import SideWork
from agent.errors import UsageError
from agent.model.login import log_in
from agent.protocol import methods
from agent.protocol.methods import checked, dispatch
from agent.protocol.wire import Json
from agent.session.away.presence import Absence
from agent.session.controller import SessionController
from agent.session.options import SessionOptions
from agent.session.permissions import Permission, list_permissions, revoke_permission
from agent.session.reconfigure import PriceOfChange, mode_outside_plan, price_of_change
from agent.session.undo import UndoRequest
from agent.session.undo_turns import UndoOutcome
from agent.storage.catalogue import fork
from agent.storage.paths import Home
from agent.storage.records import UserMessage
from agent.text.escaping import well_formed
from agent.tools.images import attachment

if TYPE_CHECKING:
    from agent.daemon.worker.live_scene import LiveScene

_SIGNS_OF_THE_USER = {f"session.{name}" for name in ("send", "answer", "shell", "goal", "setup")}


class _Start(msgspec.Struct):
    session: str
    home: tuple[str, str, str]
    workspace: str
    settings: dict[str, Any]
    trust: bool
    offer_setup: bool = False
    absence: Absence | None = None
    records_shown: int | None = None
    queue: list[UserMessage] = []
    go_on: bool = False
    closed_doors: tuple[tuple[str, str], ...] = ()


class Requests:
    def __init__(self, writer: asyncio.StreamWriter) -> None:
        self._sender = EventSender(writer)
        self._names = FileNames()
        self._session: WorkerSession
        self._scene: LiveScene | None = None
        self._handlers = {
            f"session.{name}": getattr(self, f"_{name}")
            for name in (
                *("permissions", "revoke", "away", "budget", "restore_options"),
                *("send", "unqueue", "interrupt", "answer", "shell", "quote", "configure"),
                *("rewind", "redo", "fork", "export", "files", "login", "settings"),
                *("compact", "setup", "trust", "ports", "open_door", "close_door"),
                *("terminals", "terminal_input"),
            )
        }
        self._handlers |= Inspection(lambda: self._session).handlers
        self._handlers |= McpRequests(lambda: self._controller).handlers
        self._handlers |= SideWork(lambda: self._session).handlers

    @property
    def _controller(self) -> SessionController:
        return self._session.controller

    async def handle(self, method: str, params: Json) -> Any:
        if method == "start":
            return self._start(checked(params, _Start))
        if method == "watched":
            return self._watched(params["focused"], params.get("attached", True))
        if method in ("key", "session.here"):  # An older daemon passes the second on as it is.
            return self._controller.attendant.note_key()
        if method == "unneeded":
            if hasattr(self, "_session") and self._controller.agent:
                self._controller.agent.jobs.stop_waiting()
            return None
        if method in _SIGNS_OF_THE_USER:
            self._controller.presence.note_request()
        if self._session.watcher:
            self._session.watcher.refuse_changes(method)
        if method.startswith("session.scene_"):
            from agent.daemon.worker.live_scene import LiveScene

            self._scene = self._scene or LiveScene(self._session)
            self._session.keeper.needs_its_client = True
            return await dispatch(self._scene.handlers, method, params)
        return await dispatch(self._handlers, method, params)

    async def close(self) -> None:
        if hasattr(self, "_session"):
            self._session.keeper.freeze()
            await self._controller.close()

    def _start(self, start: _Start) -> None:
        options = SessionOptions(
            Path(start.workspace),
            start.settings,
            trust=start.trust,
            id=start.session,
            offers_setup=start.offer_setup,
            mends_setup=True,
            closed_doors=start.closed_doors,
        )
        self._session = WorkerSession(options, Home(*map(Path, start.home)), self._sender)
        self._controller.presence.restore(start.absence)
        self._session.start(start.records_shown, start.queue, start.go_on)

    def _watched(self, focused: bool, attached: bool) -> None:
        if not hasattr(self, "_session"):
            return
        self._controller.attendant.note_clients(attached)
        was_watched, self._session.is_watched = self._session.is_watched, focused
        if focused and not was_watched:  # The user may have switched branches meanwhile.
            self._session.status.look_at_branch()
        if self._scene and was_watched and not focused:
            # Blender has gone, so the turn serves nobody.
            self._scene = None
            self._controller.interrupt()

    async def _send(self, params: methods.Send) -> None:
        images = tuple(attachment(f"Image {n}", data) for n, data in enumerate(params.images, 1))
        self._controller.send(UserMessage(well_formed(params.text), images), params.steer)

    async def _unqueue(self, params: methods.Nothing) -> Json:
        messages = self._controller.unqueue()
        return {"messages": [{"text": m.text, "images": m.images} for m in messages]}

    async def _interrupt(self, params: methods.Nothing) -> None:
        self._controller.interrupt()
        self._session.keeper.save()

    async def _restore_options(self, params: methods.RestoreOptions) -> None:
        await self._session.restore_options(params.accept)

    async def _answer(self, params: methods.Respond) -> None:
        self._session.approvals.answer(params.approval, params.answer, params.reason)

    async def _away(self, params: methods.Away) -> None:
        self._controller.presence.set_away(params.away)

    async def _permissions(self, params: methods.Nothing) -> Json:
        agent = await self._controller.current_agent()
        return {"permissions": list_permissions(agent)}

    async def _revoke(self, params: methods.Revoke) -> Json:
        agent = await self._controller.current_agent()
        return {"note": revoke_permission(agent, Permission(params.scope, params.description))}

    async def _shell(self, params: methods.Shell) -> Json:
        output = await self._controller.run_command(well_formed(params.command))
        return {"text": output.text, "is_error": output.is_error}

    async def _compact(self, params: methods.Compact) -> None:
        await self._controller.compact(params.focus)

    async def _setup(self, params: methods.Setup) -> None:
        command = params.command and check_value("setup", params.command, "/setup")
        await self._controller.set_up(command)

    async def _trust(self, params: methods.Trust) -> Json:
        home, workspace = self._controller.home, self._controller.options.workspace
        if params.digest:
            await self._controller.trust(params.digest)
        digest = project_request(home, workspace).digest
        return {
            "items": [*map(well_formed, describe_trust(home, workspace))],
            "digest": digest,
            "trusted": digest == load_decisions(home, workspace).trusted,
        }

    async def _terminals(self, params: methods.Terminals) -> Json:
        return {"terminals": await self._controller.terminals(params.job)}

    async def _terminal_input(self, params: methods.TerminalInput) -> None:
        text = well_formed(params.text)
        await self._controller.type_into_terminal(params.job, text, is_secret=params.secret)

    async def _ports(self, params: methods.Nothing) -> Json:
        agent = await self._controller.current_agent()
        return {"doors": masked(await list_ports(agent), agent.conversation.masker)}

    async def _open_door(self, params: methods.DoorParams) -> Door:
        return await self._controller.open_door(params.kind, params.target)

    async def _close_door(self, params: methods.DoorParams) -> Door:
        return await self._controller.close_door(params.kind, params.target)

    async def _quote(self, params: methods.Configure) -> PriceOfChange | Json:
        agent, changes = self._controller.agent, _changes(params)
        return await price_of_change(agent, changes) if agent else {"tokens": 0, "jobs": 0}

    async def _settings(self, params: methods.Nothing) -> Json:
        controller, agent = self._controller, self._controller.agent
        if agent is None:
            return {"settings": {}, "other_mode": "plan"}
        now = (
            agent.kept_settings | {"mode": agent.settings.mode} | controller.opener.pending_settings
        )
        other_mode = "plan"
        if now["mode"] == "plan":
            other_mode = mode_outside_plan(
                agent, controller.opener.modes_used, controller.options, controller.home
            )
        return {
            "settings": {name: value for name, value in now.items() if value is not None},
            "other_mode": other_mode,
        }

    async def _configure(self, params: methods.Configure) -> Json:
        return {"deferred": not await self._controller.reconfigure(_changes(params))}

    async def _budget(self, params: methods.Budgets) -> Json:
        await self._controller.set_budgets(_changes(params))
        agent = await self._controller.current_agent()
        self._session.status.look_at_budget()
        refusal = None if self._controller.turn_running else agent.budget_refusal()
        return {
            "budgets": [cap.describe() for cap in agent.model.budget.caps()],
            "refusal": str(refusal) if refusal else None,
        }

    async def _rewind(self, params: methods.Rewind) -> UndoOutcome:
        request = UndoRequest(
            undo=True,
            force=params.force,
            skip_conflicts=params.skip_conflicts,
            files_only=params.only == "files",
            git=params.git,
            conversation_only=params.only == "conversation",
        )
        return await self._controller.undo(request, params.turn)

    async def _redo(self, params: methods.Rewind) -> UndoOutcome:
        request = UndoRequest(undo=False, force=params.force, skip_conflicts=params.skip_conflicts)
        return await self._controller.undo(request)

    async def _fork(self, params: methods.Nothing) -> Json:
        return {"session": await asyncio.to_thread(fork, self._controller.log_path())}

    async def _export(self, params: methods.Export) -> Json:
        from agent.session.export import save_export

        options = self._controller.options
        target = options.workspace / Path(params.path or f"session-{options.id}.md").expanduser()
        await asyncio.to_thread(save_export, self._controller.log_path(), target)
        return {"path": str(target)}

    async def _files(self, params: methods.Files) -> Json:
        agent = self._controller.agent
        if agent is None:
            return {"files": []}
        return {"files": await self._names.matching(params.query, agent.runtime.sandbox)}

    async def _login(self, params: methods.Login) -> None:
        controller = self._controller
        if controller.turn_running:
            raise UsageError("Cannot log in while a turn runs. Wait for it, or interrupt it.")
        controller.log_in(await log_in(controller.home, params.kind, params.url, params.key))


def _changes(params: methods.Configure | methods.Budgets) -> dict[str, Any]:
    given = {
        name: value for name, value in msgspec.structs.asdict(params).items() if value is not None
    }
    return {name: check_value(name, value, f"/{name}") for name, value in given.items()}
