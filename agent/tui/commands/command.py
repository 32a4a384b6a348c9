"""What a slash command is, and what it may ask of the UI."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from textual.geometry import Size
from textual.screen import Screen

from agent.protocol.transcript import Block, Kind
from agent.tui.link import DaemonLink
from agent.tui.state import SessionState
from agent.tui.widgets.choices import Choice


class Surface(Protocol):
    link: DaemonLink
    state: SessionState
    workspace: str

    @property
    def size(self) -> Size: ...

    def say(self, text: str, kind: Kind = "info") -> None: ...

    async def ask(self, dialog: Screen[str | None]) -> str | None: ...

    def offer_again(self, prompt: Block) -> None: ...

    def choose_theme(self, name: str) -> None: ...

    def copy_to_clipboard(self, text: str) -> None: ...

    async def action_quit(self) -> None: ...


class Command(NamedTuple):
    name: str
    description: str
    run: Callable[[Surface, str], Awaitable[None]]
    """It is given the rest of the line."""
    arguments: Sequence[Choice] = ()
    """What completion offers after the name."""
    alias: str | None = None


def choices_from(descriptions: Mapping[str, str]) -> list[Choice]:
    return [Choice(name, name, text) for name, text in descriptions.items()]
