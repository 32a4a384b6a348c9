"""The application, which ties the parts of the screen to the session."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, ClassVar

from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.content import Content
from textual.screen import Screen
from textual.widgets import Input, Static

from agent import __version__
from agent.errors import AgentError
from agent.protocol.events import Activity, Event, Failure, Reset
from agent.protocol.methods import Budgets, Open
from agent.protocol.transcript import Block, Kind
from agent.storage.paths import Home
from agent.tui.commands.jobs import jobs_on_leaving
from agent.tui.commands.report import report_on_return
from agent.tui.commands.settings import toggle_plan
from agent.tui.commands.table import ARGUMENTS, run_command, with_custom
from agent.tui.input import paste
from agent.tui.input.completion import Completion
from agent.tui.input.composer import Composer
from agent.tui.input.editor import edit_in_editor
from agent.tui.input.history import History
from agent.tui.input.sending import Sender
from agent.tui.link import DaemonLink
from agent.tui.options_offer import OPTIONS, OptionsOffer
from agent.tui.plan_review import PLAN, PlanReview
from agent.tui.questions import Questions
from agent.tui.state import SessionState
from agent.tui.terminal_signals import TerminalSignals
from agent.tui.themes import THEMES, resolve_theme
from agent.tui.widgets.approval import Approval
from agent.tui.widgets.content import MUTED, plain
from agent.tui.widgets.conversation import ConversationView
from agent.tui.widgets.goal import GoalLine
from agent.tui.widgets.status import (
    ActivityLine,
    BackgroundWork,
    Entry,
    PlanList,
    StatusLine,
    Waiting,
)

logger = logging.getLogger(__name__)


_REPLAY_SECONDS = 0.1
_FRAME_SECONDS = 0.04
_TICK_SECONDS = 0.125
_SECOND_PRESS_SECONDS = 1.0


class AgentApp(App[str]):
    CSS_PATH = "style.tcss"
    ENABLE_COMMAND_PALETTE = False
    TITLE = "kimi-agent"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "escape"),
        Binding("alt+escape", "command('rewind')"),
        Binding("ctrl+c", "cancel", priority=True),
        Binding("ctrl+d", "leave_if_empty", priority=True),
        Binding("shift+tab", "toggle_plan", priority=True),
        Binding("ctrl+o", "toggle_details", priority=True),
        Binding("ctrl+t", "command('terminal')", priority=True),
        Binding("ctrl+b", "command('background')", priority=True),
        Binding("pageup", "page(-1)", priority=True),
        Binding("pagedown", "page(1)", priority=True),
    ]

    def __init__(
        self,
        home: Home,
        options: Open,
        theme: str,
        save_theme: Callable[[str], object],
        notes: Sequence[str] = (),
        first_prompt: str = "",
    ) -> None:
        super().__init__()
        self._notes, self._first_prompt = notes, first_prompt
        paste.install()
        for choice in THEMES:
            self.register_theme(choice)
        self.theme = resolve_theme(theme)
        self.workspace = options.workspace
        self.state = SessionState()
        self.link = DaemonLink(home, options, self._on_session_event, self._on_offline)
        self.conversation = ConversationView()
        self.completion = Completion(
            lambda: with_custom(self.state.commands), ARGUMENTS, self._find_files
        )
        self.composer = Composer(History(home, options.workspace), self.completion)
        self.questions = Questions(self.composer)
        self._plan_review = PlanReview(
            self,
            edit=lambda text: edit_in_editor(self, text, "plan.md"),
            keep=lambda text: self.composer.put_back(text, []),
        )
        self._offer = OptionsOffer(self)
        self._options = options
        self._save_theme = save_theme
        self._toggling = asyncio.Lock()
        self._sender = Sender(self, self.composer)
        self._activity, self._waiting, self._status = ActivityLine(), Waiting(), StatusLine()
        self._plan, self._work, self._entry = PlanList(), BackgroundWork(), Entry(id="entry")
        self._signals = TerminalSignals(self._write_to_terminal, self.workspace)
        self._changed = asyncio.Event()
        self._goal = GoalLine()
        self._last_press = ("", 0.0)
        self._hint = ("", 0.0)

    def compose(self) -> ComposeResult:
        name = plain("kimi-agent", "bold $text-primary") + plain(f" {__version__}", MUTED)
        lines = [name, plain(self.workspace), plain("/help lists the keys and commands.", MUTED)]
        lines += [plain(note, "$text-warning") for note in self._notes]
        with self.conversation:
            yield Static(Content("\n").join(lines), id="banner")
        yield self._plan
        yield self._work
        yield self._activity
        yield self._goal
        yield self._waiting
        yield self.questions
        yield self.completion
        with self._entry:
            yield Static("❯", id="prompt")  # noqa: RUF001
            yield self.composer
        yield self._status

    def on_mount(self) -> None:
        self.composer.focus()
        self.run_worker(self._redraw_forever())
        self._spawn(self._connect())
        if self._options.resume:
            self._spawn(report_on_return(self))
        self._spawn(self._sender.send_first(self._first_prompt))

    async def on_event(self, event: events.Event) -> None:
        """Shows each key to the open question first, since focus must move before the next key."""
        is_leaving = isinstance(event, events.Key) and event.key in ("ctrl+c", "ctrl+d")
        is_input = isinstance(event, events.Key | events.Paste | events.MouseDown)
        if is_input and not (is_leaving and self.state.activity.away):  # That was only a look.
            self._note_user()
        if not (isinstance(event, events.Key | events.Paste) and self.questions.uses_up(event)):
            await super().on_event(event)

    def on_unmount(self) -> None:
        self.link.close()
        self._signals.restore_title()

    def say(self, text: str, kind: Kind = "info") -> None:
        self.state.transcript.add(Block(kind, text))
        self._changed.set()

    async def ask(self, dialog: Screen[str | None]) -> str | None:
        return await self.push_screen_wait(dialog)

    def offer_again(self, prompt: Block) -> None:
        self._sender.put_back(prompt.text, prompt.images)

    def choose_theme(self, name: str) -> None:
        self.theme = resolve_theme(name)
        self._save_theme(name)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Turns off the application's bindings while a dialog, which has its own, is open."""
        if action == "leave_if_empty":
            return not (isinstance(self.focused, Input) and self.focused.value)
        return len(self.screen_stack) == 1 or action in ("quit", "focus_next", "focus_previous")

    def action_command(self, name: str) -> None:
        self._spawn(run_command(self, name))

    def action_escape(self) -> None:
        if self.state.activity.busy:
            self._spawn(self._sender.interrupt())
        elif self._pressed_twice("escape", "Esc again rewinds."):
            self.action_command("rewind")

    async def action_cancel(self) -> None:
        if selected := self.screen.get_selected_text() or self.composer.selected_text:
            self.copy_to_clipboard(selected)
            self.screen.clear_selection()
        elif self.composer.text:
            self.composer.discard()
        elif self._pressed_twice("ctrl+c", "Ctrl-C again leaves."):
            await self.action_quit()
        elif self.state.activity.busy:
            self._spawn(self._sender.interrupt())

    async def action_leave_if_empty(self) -> None:
        if self.composer.text and len(self.screen_stack) == 1:
            self.composer.action_delete_right()
        else:
            await self.action_quit()

    def action_toggle_plan(self) -> None:
        async def in_order() -> None:
            async with self._toggling:
                await toggle_plan(self)

        self._spawn(in_order())

    async def action_toggle_details(self) -> None:
        await self.conversation.toggle_details()

    def action_page(self, direction: int) -> None:
        """Scrolls an open question's details as far as they go, and then the conversation."""
        view: VerticalScroll = self.conversation
        if self.questions.current and self.conversation.following:
            detail = self.questions.current.detail
            room = detail.scroll_y if direction < 0 else detail.max_scroll_y - detail.scroll_y
            if room:
                view = detail
        if direction < 0 or view.scroll_y < view.max_scroll_y:
            view.scroll_relative(y=direction * max(1, view.size.height - 2), animate=False)

    async def action_quit(self) -> None:
        if self.composer.text:
            self.composer.discard()
        lead = "The turn goes on. To return" if self.state.activity.busy else "To go on"
        if jobs := jobs_on_leaving(self.state.status):
            lead = f"{jobs}\n{lead}"
        used = self.state.transcript.prompts or jobs
        self.link.mark_seen()
        self.exit(f"{lead}: kimi-agent --resume {self.link.session}" if used else None)

    def on_composer_submitted(self, event: Composer.Submitted) -> None:
        self.conversation.follow()
        self.questions.offer_keys()
        self._spawn(self._sender.submit(event))

    def on_composer_wants_queued(self) -> None:
        self._spawn(self._sender.take_queued_back())

    def on_choices_chosen(self, event: Completion.Chosen) -> None:
        self.composer.complete(event.value)

    def on_approval_answered(self, event: Approval.Answered) -> None:
        if event.asked.kind == PLAN:
            self._spawn(self._plan_review.answer(event.answer, event.reason))
            return
        if event.asked.kind == OPTIONS:
            self._spawn(self._offer.answer(event.answer))
            return
        params = {"approval": event.asked.approval, "answer": event.answer, "reason": event.reason}
        self._spawn(self.link.call("session.answer", **params))

    def on_text_selected(self) -> None:
        if selected := self.screen.get_selected_text():
            self.copy_to_clipboard(selected)
            self._flash("Copied.")

    def on_app_focus(self) -> None:
        self.link.report_focus(True)
        self._signals.seen()
        self._changed.set()

    def on_app_blur(self) -> None:
        self.link.report_focus(False)

    def on_resize(self) -> None:
        self.call_after_refresh(self._changed.set)

    def _handle_exception(self, error: Exception) -> None:
        """Logs a fault. Textual catches it, so it never reaches `sys.excepthook`."""
        logger.critical("The UI failed", exc_info=getattr(error, "error", error))
        super()._handle_exception(error)

    async def _connect(self) -> None:
        stored = await self.link.call("sessions.list", workspace=self.workspace)
        others = [entry for entry in stored["sessions"] if entry["session"] != self.link.session]
        if any(entry["state"] in ("working", "waiting") for entry in others):
            self.say("Another session is at work in this folder. /sessions shows it.", "notice")
        if self.link.joined:
            await self._join_with(self._options.settings)

    async def _join_with(self, settings: dict[str, Any]) -> None:
        """A budget is the one option that a running session takes from a client that joins it."""
        names = Budgets.__struct_fields__
        if budgets := {name: settings[name] for name in names if name in settings}:
            await self.link.call("session.budget", **budgets)
        if settings.keys() - budgets.keys():
            self.say("This session was running already, so it keeps its own options.", "notice")

    async def _find_files(self, query: str) -> list[str]:
        return list((await self.link.call("session.files", query=query))["files"])

    def _on_session_event(self, event: Event, moment: float | None) -> None:
        if isinstance(event, Reset):
            self.state = SessionState()
            self.conversation.follow()
        self.state.apply(event, moment)
        self._plan_review.apply(event)
        self._offer.apply(event)
        self._changed.set()
        just_now = moment is not None and time.time() - moment < 2
        if just_now and (not self.app_focus or self._signals.is_user_silent):
            self._signals.call(event, self.state)
        if isinstance(event, Failure) and event.kind == "no_key":
            # In a replay, the log-in that answered it follows at once.
            self.set_timer(_REPLAY_SECONDS, self._offer_login)

    def _note_user(self) -> None:
        self.link.report_key()
        if self._signals.seen():
            self._changed.set()

    def _write_to_terminal(self, codes: str) -> None:
        if self._driver and not self.is_headless:
            self._driver.write(codes)

    def _offer_login(self) -> None:
        if self.state.needs_key and len(self.screen_stack) == 1:
            self.action_command("login")

    def _on_offline(self, reason: str) -> None:
        stored = [*self.state.activity.steering, *self.state.activity.queued]
        self.notify(reason, markup=False, timeout=10)  # This outlasts the history's replay.
        self.state.apply(Failure(reason, "crashed"), None)
        self.state.apply(Activity(busy=False, queued=stored), None)
        self._changed.set()

    async def _redraw_forever(self) -> None:
        """Redraws the screen on each change.

        However fast events come, a frame shows only the latest state.
        """
        while True:
            self._changed.clear()
            state = self.state
            hint = self._hint[0] if time.monotonic() < self._hint[1] else ""
            self._activity.show(state, hint)
            self._goal.show(state)
            self._waiting.show(state)
            self._plan.show(state)
            self._work.show(state)
            self._entry.show(state)
            self._status.show(state)
            own = self._offer.question or self._plan_review.question
            question = next(iter(state.approvals.values()), own)
            self._signals.show(state, is_asking=question is not None)
            self.composer.has_queued = bool(state.activity.queued or state.activity.steering)
            await self.questions.show(question)
            await self.conversation.show(state.transcript.blocks)
            await asyncio.sleep(_FRAME_SECONDS + self.conversation.seconds_to_rest)
            with contextlib.suppress(TimeoutError):
                ticking = hint or (state.activity.busy and not state.approvals)
                async with asyncio.timeout(_TICK_SECONDS if ticking else None):
                    await self._changed.wait()

    def _pressed_twice(self, key: str, hint: str) -> bool:
        (last, when), now = self._last_press, time.monotonic()
        twice = last == key and now - when < _SECOND_PRESS_SECONDS
        self._last_press = ("", 0.0) if twice else (key, now)
        self._flash("" if twice else hint)
        return twice

    def _flash(self, hint: str) -> None:
        self._hint = (hint, time.monotonic() + _SECOND_PRESS_SECONDS)
        self._changed.set()

    def _spawn(self, work: Awaitable[object]) -> None:
        async def reported() -> None:
            try:
                await work
            except AgentError as error:
                self.say(str(error), "error")
            self._changed.set()

        self.run_worker(reported())
