"""Questions and pages that open over the conversation."""

from collections.abc import Sequence
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical, VerticalGroup, VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Static

from agent.tui.widgets.choices import Choice, Choices
from agent.tui.widgets.content import one_line, plain


class Dialog(ModalScreen[str | None]):
    BINDINGS: ClassVar[list[BindingType]] = [("escape,ctrl+c", "close")]

    def action_close(self) -> None:
        self.dismiss(None)


class Picker(Dialog):
    """A list to pick from. Typing narrows a searchable one, and digits choose in any other."""

    def __init__(
        self, title: str, choices: Sequence[Choice], text: str = "", searchable: bool = False
    ) -> None:
        super().__init__()
        self._heading = title
        self._text = text
        self._all = choices
        self._searchable = searchable
        self._typed = ""
        self._choices = Choices(choices, numbered=not searchable, rows=10)
        self._footer = Static(classes="hint", markup=False)

    def compose(self) -> ComposeResult:
        with VerticalGroup(classes="dialog"):
            yield Static(plain(self._heading), classes="title")
            if self._text:
                yield Static(plain(self._text), classes="text")
            yield self._choices
            yield self._footer
        self._show_hint()

    def on_choices_chosen(self, event: Choices.Chosen) -> None:
        event.stop()
        if self.is_current:
            self.dismiss(event.value)

    def on_key(self, event: events.Key) -> None:
        if self._searchable and (event.is_printable or event.key == "backspace"):
            if event.is_printable:
                self._typed += event.character or ""
            else:
                self._typed = self._typed[:-1]
            words = self._typed.lower().split()
            fitting = [c for c in self._all if all(w in " ".join(c).lower() for w in words)]
            self._choices.offer(fitting)
            self._show_hint()

    def _show_hint(self) -> None:
        hints = ["enter chooses" if self._choices.choices else "nothing fits", "esc closes"]
        if self._searchable:
            hints.insert(0, f"search: {self._typed}" if self._typed else "type to search")
        self._footer.update(plain(" · ".join(hints)))


class Page(Dialog):
    BINDINGS: ClassVar[list[BindingType]] = [("q,enter", "close")]

    def __init__(self, title: str, body: Content, fits: bool = False) -> None:
        """With `fits`, it is no larger than its body needs."""
        super().__init__(classes="fits" if fits else "")
        self._heading = title
        self._body = body

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog page"):
            yield Static(plain(one_line(self._heading)), classes="title")
            with VerticalScroll():
                yield Static(self._body)
            yield Static("arrows scroll · esc closes", classes="hint")
