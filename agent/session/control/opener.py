"""Opens a session with the settings that were last chosen, changes them, and shuts it."""

import contextlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from agent.config.layers import LoadedSettings
from agent.context.masking import masking, masking_errors
from agent.core.agent import Agent, AgentParts
from agent.core.cancellation import delaying_cancellation
from agent.core.runtime.provisioner import DoorKeeper
from agent.errors import AgentError
from agent.protocol.events import Event
from agent.session.attachments import PendingAttachments, load_attachments
from agent.session.budget.control import store_budgets
from agent.session.opening import open_parts
from agent.session.options import SessionOptions, resolve_settings
from agent.session.reconfigure import change_in_place, needs_reopening
from agent.session.returning.crashes import close_crashed_work

if TYPE_CHECKING:
    from agent.session.controller import FrontEnd, SessionController

logger = logging.getLogger(__name__)


class Opener:
    """Its caller sees to it that only one of its coroutines runs at a time."""

    def __init__(
        self,
        controller: "SessionController",
        front_end: "FrontEnd",
        options: SessionOptions,
        parts: AgentParts | None,
    ) -> None:
        self.options = options
        self.agent: Agent | None = None
        self.pending_settings: dict[str, Any] = {}
        """These take effect once nothing is running."""
        self.modes_used: list[str | None] = []
        self.attachments: PendingAttachments | None = None
        self.failure: AgentError | None = None
        """Why opening failed while a command was waiting, so that it does not try again."""
        self._controller = controller
        self._home = controller.home
        self._front_end = front_end
        self._parts = parts
        self._cleanup = contextlib.AsyncExitStack()

    async def ready(self) -> Agent:
        """Returns the open session, with the settings that were last chosen."""
        failure, self.failure = self.failure, None
        if failure:
            raise failure
        while self.pending_settings or not self.agent:
            changes = dict(self.pending_settings)
            if not self.agent:
                self.options = self.options.with_flags(changes)
                self._settle_pending(changes)
                await self.opened()
                continue
            try:
                await self.apply(changes)
            except AgentError:
                self._settle_pending(changes)
                raise
            self._settle_pending(changes)
        return self.agent

    def _settle_pending(self, changes: Mapping[str, Any]) -> None:
        """Forgets those changes, but not what the user chose while they were being made."""
        newer = self.pending_settings.items() - changes.items()
        self.pending_settings = dict(newer)

    async def apply(self, changes: Mapping[str, Any]) -> None:
        """Changes settings now. If the new ones do not work, the old ones stay."""
        before, wanted = self.options, self.options.with_flags(changes)
        if self.agent and not needs_reopening(self.agent, changes):
            # Half of a change could leave plan mode with a workspace that can be written.
            await delaying_cancellation(self._change_in_place(self.agent, wanted))
            return
        await self.shut()
        self.options = wanted
        try:
            await self.opened()
        except AgentError:
            self.options = before
            try:
                await self.opened()
            except AgentError as error:
                logger.warning("The old settings do not work either: %s", error)
            raise

    async def _change_in_place(self, agent: Agent, wanted: SessionOptions) -> None:
        await change_in_place(agent, wanted, self._home, self._cleanup)
        self.options = wanted
        self.modes_used.append(agent.settings.mode)

    async def opened(self, agreed_to_setup: bool = False) -> Agent:
        if self.agent:
            return self.agent
        self.failure = None
        if self.options.offers_setup:
            from agent.core.runtime.setup_questions import offer_setup

            self.options = replace(self.options, offers_setup=False)
            workspace = self.options.workspace
            await offer_setup(
                self.load_settings(),
                workspace,
                self._home,
                self._controller.attendant.questions.ask_idly,
            )
        emit = self._front_end.emit
        async with contextlib.AsyncExitStack() as cleanup:
            parts = self._parts or await open_parts(
                self.options,
                self._home,
                emit=emit,
                approver=self._controller.attendant.questions.ask
                if self._front_end.approver
                else None,
                doors=DoorKeeper(
                    asks_a_person=self._front_end.asks_a_person,
                    makes_offers=self._front_end.has_door_commands,
                    keep=self._keep_doors,
                ),
                cleanup=cleanup,
                agreed_to_setup=agreed_to_setup,
            )
            agent = Agent(parts, masking(self._emit_from_agent, parts.masker))
            store_budgets(agent)
            await agent.look_around()
            if parts.settings.attach and not self.attachments:
                with masking_errors(parts.masker):
                    self.attachments = await load_attachments(agent, self.options.workspace, emit)
            self._cleanup = cleanup.pop_all()
        logger.info("Session %s is open in %s", agent.id, self.options.workspace)
        self.agent, self.options = agent, replace(self.options, id=agent.id)
        if not self._parts:
            self._controller.news.on_open(agent, self.options)
        self.modes_used.append(agent.settings.mode)
        self._front_end.on_open(agent)
        agent.announce()
        agent.jobs.on_wake = self._controller.start
        close_crashed_work(agent.conversation)
        agent.jobs.recover()
        self._controller.news.tell_user()
        return agent

    def _emit_from_agent(self, event: Event) -> None:
        self._front_end.emit(event)
        self._controller.attendant.observe(event)

    async def shut(self) -> None:
        if self.agent:
            self.agent.jobs.close()
        self.agent = None
        await self._controller.attendant.notifier.leave_sandbox()
        await self._cleanup.aclose()

    def load_settings(self) -> LoadedSettings:
        return resolve_settings(self.options, self._home, attended=True)

    def _keep_doors(self, setting: str, before: Sequence[str], now: Sequence[str]) -> None:
        """Puts them among the options, so that they hold if the session is opened again."""
        self.options = self.options.with_doors(setting, before, now)
        self._front_end.on_change()
