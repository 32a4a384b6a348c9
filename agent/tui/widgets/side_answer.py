"""The answer to a side question, over the conversation."""

import asyncio
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import VerticalGroup, VerticalScroll
from textual.widgets import Static

from agent.errors import AgentError
from agent.tui.widgets.content import MUTED, one_line, plain
from agent.tui.widgets.dialogs import Dialog
from agent.tui.widgets.reply import ReplyView

_HINT = "The agent will not see this · c copies · esc closes"


class SideAnswer(Dialog):
    """It is dismissed with None if it had nothing to show yet."""

    BINDINGS: ClassVar[list[BindingType]] = [("q,enter", "close"), ("c", "copy")]
    DEFAULT_CSS = "SideAnswer VerticalScroll { height: auto; max-height: 70vh; }"

    def __init__(self, question: str, answer: "asyncio.Task[str]") -> None:
        super().__init__()
        self._question = question
        self._answer = answer
        self._text: str | None = None
        self._state = Static(plain("Asking…", MUTED))
        self._reply = ReplyView()

    def compose(self) -> ComposeResult:
        with VerticalGroup(classes="dialog"):
            yield Static(plain(f"btw: {one_line(self._question)}"), classes="title")
            with VerticalScroll():
                yield self._state
                yield self._reply
            yield Static(_HINT, classes="hint")

    def on_mount(self) -> None:
        self.run_worker(self._show())

    def action_close(self) -> None:
        self.dismiss(self._text)

    def action_copy(self) -> None:
        if self._text:
            self.app.copy_to_clipboard(self._text)
            self.notify("Copied.")

    async def _show(self) -> None:
        try:
            self._text = await asyncio.shield(self._answer)
        except AgentError as error:
            self._text = str(error)
            self._state.update(plain(self._text, "$text-error"))
        else:
            self._state.display = False
            await self._reply.show(self._text)
