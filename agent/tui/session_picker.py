"""The list of sessions as a program of its own, for `kimi-agent --resume`."""

from collections.abc import Sequence

from textual.app import App

from agent.protocol.wire import Json
from agent.tui.commands.sessions import session_list
from agent.tui.themes import THEMES, resolve_theme


class SessionPicker(App[str | None]):
    CSS_PATH = "style.tcss"
    ENABLE_COMMAND_PALETTE = False

    def __init__(self, stored: Sequence[Json], theme: str) -> None:
        super().__init__()
        self._stored = stored
        for choice in THEMES:
            self.register_theme(choice)
        self.theme = resolve_theme(theme)

    def on_mount(self) -> None:
        self.push_screen(session_list(self._stored, None), self.exit)
