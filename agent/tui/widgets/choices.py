"""A short list to choose from. Its marker does not depend on colour."""

from collections.abc import Sequence
from typing import NamedTuple

from textual import events
from textual.content import Content
from textual.message import Message
from textual.widget import Widget

from agent.tui.widgets.content import MUTED, one_line, plain


class Choice(NamedTuple):
    value: str
    label: str
    detail: str = ""


class Choices(Widget, can_focus=True):
    ALLOW_SELECT = False

    class Chosen(Message):
        def __init__(self, value: str) -> None:
            super().__init__()
            self.value = value

    def __init__(
        self, choices: Sequence[Choice] = (), numbered: bool = False, rows: int = 8
    ) -> None:
        super().__init__()
        self.choices = list(choices)
        self._numbered = numbered
        self.rows = rows
        self._index = self._top = 0

    @property
    def current(self) -> Choice | None:
        return self.choices[self._index] if self.choices else None

    def offer(self, choices: Sequence[Choice]) -> None:
        if list(choices) != self.choices:
            self.choices, self._index, self._top = list(choices), 0, 0
            self.refresh(layout=True)

    def point_at(self, value: str) -> None:
        self.move([choice.value for choice in self.choices].index(value) - self._index)

    def move(self, step: int) -> None:
        self._index = (self._index + step) % max(1, len(self.choices))
        self._top = min(max(self._top, self._index - self.rows + 1), self._index)
        self.refresh()

    def render(self) -> Content:
        shown = self.choices[self._top : self._top + self.rows]
        labels = [plain(one_line(choice.label)) for choice in shown]
        column = max((label.cell_length for label in labels), default=0)
        lines = []
        for index, (choice, label) in enumerate(zip(shown, labels, strict=True), self._top):
            lead = "❯ " if index == self._index else "  "  # noqa: RUF001
            if self._numbered:
                lead += f"{index + 1}. "
            line = (Content(lead) + label).stylize(
                "bold $text-primary" if index == self._index else ""
            )
            gap = " " * (column - label.cell_length + 2)
            lines.append(
                line + plain(gap + one_line(choice.detail), MUTED) if choice.detail else line
            )
        if len(self.choices) > self.rows:
            lines.append(plain(f"  {self._index + 1} of {len(self.choices)}", MUTED))
        return Content("\n").join(lines)

    def on_key(self, event: events.Key) -> None:
        numbers = [str(n + 1) for n in range(len(self.choices))] if self._numbered else []
        if event.key in ("up", "down"):
            self.move(-1 if event.key == "up" else 1)
        elif event.key in numbers or event.key == "enter":
            self._choose(self._index if event.key == "enter" else int(event.key) - 1)
        else:
            return
        event.stop()

    def on_click(self, event: events.Click) -> None:
        if (offset := event.get_content_offset(self)) is not None and offset.y < self.rows:
            self._choose(self._top + offset.y)

    def _choose(self, index: int) -> None:
        if index < len(self.choices):
            self._index = index
            self.refresh()
            self.post_message(self.Chosen(self.choices[index].value))
