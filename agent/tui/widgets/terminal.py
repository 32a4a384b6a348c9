"""A live view of a job's terminal, with a field in which the user types to its program."""

import asyncio
import time
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import ScrollableContainer, Vertical
from textual.widgets import Input, Static

from agent.errors import AgentError
from agent.protocol.wire import Json
from agent.text.keystrokes import ends_with_a_key
from agent.tui.link import DaemonLink
from agent.tui.widgets.content import one_line, plain
from agent.tui.widgets.dialogs import Dialog

_FRAME_SECONDS = 0.1
_STATES = {
    "running": "runs",
    "input": "waits for input",
    "password": "asks for a password",
    "ended": "has ended",
}
_SECRET = ("A password, which the model is not shown", "tab: plain text")
_PLAIN = ("Text that the model may see, or keys such as <C-c>", "tab: a password")


class TerminalDialog(Dialog):
    AUTO_FOCUS = "Input"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("tab", "toggle_secret", priority=True),
        Binding("up", "scroll_screen(-1)"),
        Binding("down", "scroll_screen(1)"),
    ]

    def __init__(self, link: DaemonLink, view: Json) -> None:
        super().__init__()
        self._link = link
        self._view = view
        self._heading = Static(classes="title")
        self._text = Static()
        self._window = ScrollableContainer(self._text, classes="window", can_focus=False)
        self._field = Input(password=True, compact=True)
        self._hint = Static(classes="hint")

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog page"):
            yield self._heading
            yield self._window
            yield self._field
            yield self._hint

    def on_mount(self) -> None:
        self._window.anchor(not self._view["full_screen"])
        self._show(self._view)
        self._explain()
        self.run_worker(self._follow())

    def action_toggle_secret(self) -> None:
        self._field.clear()
        self._field.password = not self._field.password
        self._explain()

    def action_scroll_screen(self, lines: int) -> None:
        self._window.scroll_relative(y=lines, animate=False)

    async def on_input_submitted(self, event: Input.Submitted) -> None:
        event.stop()
        text, is_secret = event.value, self._field.password
        self._field.clear()
        if not (is_secret or ends_with_a_key(text)):
            text += "\n"
        try:
            await self._link.call(
                "session.terminal_input", job=self._view["job"], text=text, secret=is_secret
            )
        except AgentError as error:
            self._explain(str(error))
        else:
            self._explain()

    async def _follow(self) -> None:
        while self._view["state"] != "ended":
            began = time.monotonic()
            try:
                answer = await self._link.call("session.terminals", job=self._view["job"])
            except AgentError as error:
                self._explain(str(error))
                return
            view = next(iter(answer["terminals"]), self._view | {"state": "ended"})
            if view != self._view:
                self._show(view)
            # A screen that is slow to draw, as in a flood, is asked for less often.
            await asyncio.sleep(max(_FRAME_SECONDS, 4 * (time.monotonic() - began)))

    def _show(self, view: Json) -> None:
        self._view = view
        title = f"Job {view['job']} {_STATES[view['state']]}: {one_line(view['command'])}"
        self._heading.update(plain(title))
        self._text.set_class(view["full_screen"], "full-screen")
        self._text.update(plain(view["screen"]))

    def _explain(self, problem: str = "") -> None:
        self._field.placeholder, other = _SECRET if self._field.password else _PLAIN
        keys = plain(f"enter sends · {other} · up, down scroll · esc closes")
        self._hint.update(plain(problem, "$text-error") if problem else keys)
