"""One session as an editor sees it: its prompts and its menus, on top of the controller."""

import asyncio
import contextlib
from collections.abc import Sequence

from acp import schema

from agent.acp import choices
from agent.acp.commands import built_in_command, changes_presence, run_command
from agent.acp.permissions import Permissions
from agent.acp.prompt import Block, read_prompt
from agent.acp.view import View
from agent.config.settings import Settings, check_value
from agent.core.agent import TurnOutcome
from agent.core.limits import Limit
from agent.errors import AgentError, UsageError
from agent.protocol.events import Event, Failure, SessionStarted
from agent.session.controller import FrontEnd, SessionController
from agent.session.options import SessionOptions
from agent.session.reconfigure import price_of_change
from agent.session.replay import replay
from agent.session.scheduler import Interrupted
from agent.storage.paths import Home
from agent.storage.records import Record
from agent.text.wording import count, shorten


class EditorSession:
    def __init__(
        self, options: SessionOptions, home: Home, records: Sequence[Record], view: View
    ) -> None:
        """Checks the settings and the key. What is slow waits for `warm_up`."""
        self.id = view.updates.session
        self.view = view
        front_end = FrontEnd(self._show, Permissions(view, self.cancel).ask, asks_a_person=True)
        self._controller = SessionController(options, home, front_end)
        self._records = records
        self.settings = self._controller.settings_with({}, records)
        """What the editor shows, and the next turn uses."""
        self._first_model = self.settings.model
        self._prompts = 0
        self._has_started = False

    @property
    def options(self) -> list[choices.Option]:
        return choices.config_options(self.settings, self._first_model)

    def warm_up(self) -> None:
        # The editor must have the response that names the session before any update of it.
        asyncio.get_running_loop().call_later(0.001, self._start)

    async def prompt(self, blocks: Sequence[Block]) -> schema.PromptResponse:
        self._start()
        text = next((b.text for b in blocks if isinstance(b, schema.TextContentBlock)), "")
        self._prompts += 1
        self.view.begin_turn()  # This comes first, so that a slow warm-up shows its progress.
        try:
            if changes_presence(text, self._controller):
                response = schema.PromptResponse(stop_reason="end_turn")
            else:
                response = await self._controller.schedule(lambda: self._answer(blocks))
        except Interrupted:
            response = schema.PromptResponse(stop_reason="cancelled")
        finally:
            self._prompts -= 1
            if not self._prompts:
                self.view.end_turn()
            self._show_settings_in_force()
        await self.view.updates.flush()
        return response

    def cancel(self) -> None:
        if self._prompts:
            self._controller.interrupt()

    async def configure(self, name: str, value: object) -> None:
        if name not in choices.CHANGEABLE:
            known = ", ".join(choices.CHANGEABLE)
            raise UsageError(f"There is no option {shorten(name, 60)!r}. The options are: {known}.")
        change = {name: check_value(name, value, "The editor")}
        if change[name] == getattr(self.settings, name):
            return
        # The others stay as the editor shows them, even if the settings' files have changed.
        wanted = {name: getattr(self.settings, name) for name in choices.CHANGEABLE} | change
        settings, agent = (
            self._controller.settings_with(wanted, self._records),
            self._controller.agent,
        )
        self._controller.reconfigure_later(wanted)
        self._show_settings(settings)
        if self._prompts:
            self.view.notice(f"The {name} changes to {change[name]} when this turn ends.")
        if agent and (tokens := (await price_of_change(agent, change)).tokens):
            lost = count(tokens, "token")
            self.view.notice(f"Changing the {name} loses the prompt cache: {lost} cost full price.")

    async def close(self) -> None:
        self._has_started = True
        await self._controller.close()

    def _start(self) -> None:
        if not self._has_started:
            self._has_started = True
            self.view.offer_commands({})
            self._controller.start()

    def _show(self, event: Event) -> None:
        self.view.show(event)
        if isinstance(event, Failure) and self._controller.agent:
            # A change of settings failed. If opening failed, the next prompt reports that.
            self.view.notice(event.text)
        if isinstance(event, SessionStarted | Failure):
            self._show_settings_in_force()

    def _show_settings_in_force(self) -> None:
        controller = self._controller
        if controller.agent and not controller.opener.pending_settings:
            self._records = controller.agent.log.records
            self._show_settings(controller.agent.settings)
        elif not controller.agent:
            with contextlib.suppress(AgentError):  # The next prompt reports it.
                self._show_settings(controller.settings_with({}, self._records))

    def _show_settings(self, settings: Settings) -> None:
        """Sends the mode twice, since an editor may show it as a mode or as an option."""
        mode, options, self.settings = self.settings.mode, self.options, settings
        if self.options != options:
            self.view.updates.send(schema.ConfigOptionUpdate(config_options=self.options))
        if settings.mode and settings.mode != mode:
            self.view.updates.send(schema.CurrentModeUpdate(current_mode_id=settings.mode))

    async def _answer(self, blocks: Sequence[Block]) -> schema.PromptResponse:
        controller = self._controller
        message = await asyncio.to_thread(read_prompt, blocks, controller.options.workspace)
        if command := built_in_command(message.text):
            if said := await run_command(*command, controller):
                self.view.note(said)
                self.view.show_state(replay((await controller.open()).log.records))
            return schema.PromptResponse(stop_reason="end_turn")
        outcome = await controller.run_turn(message)
        if outcome.error:
            raise outcome.error
        if outcome.limit:
            self.view.note(f"{outcome.result.error} Send a message to go on.")
        return _response(outcome)


def _response(outcome: TurnOutcome) -> schema.PromptResponse:
    reason: schema.StopReason = "end_turn" if outcome.result.status == "done" else "cancelled"
    if outcome.limit:
        reason = "max_tokens" if outcome.limit is Limit.OUTPUT else "max_turn_requests"
    used = outcome.result.usage
    usage = schema.Usage(
        total_tokens=used.input + used.output,
        input_tokens=used.input,
        cached_read_tokens=used.cached,
        output_tokens=used.output,
    )
    return schema.PromptResponse(stop_reason=reason, usage=usage)
