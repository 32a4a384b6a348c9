"""Provides a session's runtime, and another when the user agrees to a new set-up."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from agent.config.layers import LoadedSettings
from agent.context.facts import setup_facts
from agent.core.permissions import PermissionGate
from agent.core.runtime.factory import RuntimeFactory
from agent.core.runtime.preparation import prepare_factory
from agent.core.runtime.runtime import Runtime
from agent.errors import AgentError
from agent.protocol.events import ApprovalRequest, Approver, Emit, Notice
from agent.sandbox.setup.unreviewed import UnreviewedChanges
from agent.sandbox.spec import SandboxSpec
from agent.storage.paths import Home
from agent.text.escaping import fenced, well_formed
from agent.tools.base import ToolError

logger = logging.getLogger(__name__)

_OPENED_ANYWAY = "The session is open all the same. Ask the agent to mend this, or use /setup."


class DoorKeeper(msgspec.Struct, frozen=True, kw_only=True):
    """Who decides about the sandbox's doors while the session runs."""

    asks_a_person: bool = False
    makes_offers: bool = False
    """The user is told of servers and services that they may want to open."""
    keep: Callable[[str, Sequence[str], Sequence[str]], None] = lambda *_: None
    """It takes a setting's name, and its items before and after a door has changed them."""


@dataclass(kw_only=True)
class Provisioner:
    session: str
    workspace: Path
    home: Home
    load: Callable[[], LoadedSettings]
    """It reads the settings again, with the user's latest answers."""
    mcp_servers: Mapping[str, Any]
    emit: Emit
    cleanup: contextlib.AsyncExitStack
    is_attended: bool
    """Somebody can help to mend a set-up, so a failed one does not end the session."""
    doors: DoorKeeper
    failure: str | None = field(default=None, init=False)
    _build: str | None = field(default=None, init=False)
    _factory: RuntimeFactory = field(init=False)
    _door_settings: dict[str, Any] = field(default_factory=dict, init=False)

    async def first_runtime(
        self, loaded: LoadedSettings, approver: Approver | None, agreed: bool
    ) -> Runtime:
        await self._rescue_subagents_work()
        self._factory = await self._prepare(loaded, agreed)
        if self.failure:
            self.emit(Notice(f"{self.failure}\n{_OPENED_ANYWAY}"))
        gate = self._factory.new_gate(approver)
        gate.asks_a_person = gate.can_ask and self.doors.asks_a_person
        return self._start(self._factory.spec, gate)

    @property
    def can_ask(self) -> bool:
        return self.is_attended and self._factory.backend.isolated

    @property
    def takes_proposals(self) -> bool:
        """Says whether the model is given the `setup` tool unasked."""
        return self.can_ask and bool(self._factory.plan or self.failure)

    async def next_runtime(
        self, present: Runtime, *, command: str | None, packages: Sequence[str], reason: str
    ) -> Runtime:
        """Runs the set-up that the model proposes. Raises ToolError if the user refuses it."""
        from agent.core.runtime.setup_questions import describe_setup, remember_setup

        loaded = self.load()
        wanted = msgspec.structs.replace(
            loaded.settings,
            setup=command or loaded.settings.setup,
            packages=(*loaded.settings.packages, *packages),
            **self._door_settings,
        )
        text = await asyncio.to_thread(
            describe_setup, wanted, loaded.image, self.workspace, self.home
        )
        request = ApprovalRequest("setup", text, "setup", reason=f"the agent says: {reason}")
        if refusal := await present.gate.refuse_each_time(request):
            raise ToolError(refusal)
        await present.stop()  # Nothing of the model's may run beside the set-up.
        UnreviewedChanges(self.home, self.workspace).agree()
        self._factory.environment.release()
        self.failure = "It was interrupted."
        present.setup_facts = self._facts()
        # The session keeps the servers that it opened with, since the model can edit their files.
        renewed = replace(loaded, settings=wanted, mcp_files=self._factory.loaded.mcp_files)
        self._factory = await self._prepare(renewed, agreed=True)
        if not self.failure:
            remember_setup(self.home, self.workspace, loaded, command, packages)
        return self._successor(present)

    async def runtime_with_folders(self, present: Runtime, folders: Sequence[str]) -> Runtime:
        """Starts a runtime that has those added folders, on the set-up that there is."""
        factory = await self._new_factory(self._loaded_with({"add_dir": tuple(folders)}))
        await present.stop()
        self._factory, self._door_settings["add_dir"] = factory, tuple(folders)
        return self._successor(present)

    def keep_doors(self, setting: str, items: tuple[str, ...]) -> None:
        """Gives later runtimes the doors that the present one has."""
        before, self._door_settings[setting] = getattr(self._factory.settings, setting), items
        self._apply_doors()
        self.doors.keep(setting, before, items)

    def _apply_doors(self) -> None:
        loaded = self._loaded_with(self._door_settings)
        self._factory = msgspec.structs.replace(self._factory, loaded=loaded)

    def _loaded_with(self, changes: Mapping[str, Any]) -> LoadedSettings:
        loaded = self._factory.loaded
        return replace(loaded, settings=msgspec.structs.replace(loaded.settings, **changes))

    def _successor(self, present: Runtime) -> Runtime:
        self._apply_doors()  # The user may have opened or closed one meanwhile.
        present.sandbox.ports.detach()
        before = present.sandbox.spec
        spec = replace(self._factory.spec, read_only=before.read_only, protected=before.protected)
        return self._start(spec, present.gate)

    def _start(self, spec: SandboxSpec, gate: PermissionGate) -> Runtime:
        gate.use_rules(self._factory.rules)  # An added folder brings rules of its own.
        runtime = self._factory.start_runtime(
            spec,
            session=self.session,
            gate=gate,
            setup_facts=self._facts(),
            emit=self.emit,
            mcp_servers=self.mcp_servers,
            ports=self._factory.new_ports(
                self.emit, publishes=True, offers_servers=self.doors.makes_offers
            ),
        )
        self.cleanup.push_async_callback(runtime.close)
        if self._factory.backend.isolated:
            runtime.start_on_copy = lambda copy: self._factory.start_runtime(
                copy, session=self.session, gate=gate, setup_facts=self._facts(), emit=self.emit
            )
        return runtime

    async def _rescue_subagents_work(self) -> None:
        if any(self.home.subagent_copies(self.workspace).glob("*")):
            from agent.core.runtime.own_copy import rescue_abandoned

            rescued = rescue_abandoned(self.workspace, self.home)
            while words := await asyncio.to_thread(next, rescued, ""):
                self.emit(Notice(well_formed(words)))

    def _facts(self) -> dict[str, str]:
        if self.failure:
            output = fenced(self.failure)
            return {"Set-up": f"it failed, so dependencies may be missing.\n{output}"}
        return setup_facts(self._factory.plan, self._build)

    async def _prepare(self, loaded: LoadedSettings, agreed: bool) -> RuntimeFactory:
        factory = None
        try:
            factory = await self._new_factory(loaded)
            installed = await factory.set_up(factory.spec, self.emit, agreed)
            self.failure, self._build = None, installed.rebuild if installed else None
            return factory
        except AgentError as error:
            if not (self.is_attended and (loaded.settings.setup or loaded.settings.packages)):
                raise
            logger.warning("Set-up failed, and the session opens without it")
            self.failure = well_formed(str(error))
        plain = msgspec.structs.replace(loaded.settings, setup=None, packages=())
        return factory or await self._new_factory(replace(loaded, settings=plain))

    async def _new_factory(self, loaded: LoadedSettings) -> RuntimeFactory:
        return await prepare_factory(loaded, self.workspace, self.home, self.emit, self.cleanup)
