"""Says when a session needs the user, in the terminal's title and through its notifications."""

import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from agent.protocol.events import ApprovalAsked, Event, Failure, GoalUpdated, Result, Reviewed
from agent.text.escaping import printable
from agent.text.wording import in_one_line
from agent.tui.state import SessionState

_BELL = "\a"
_SAVE_TITLE = "\x1b[22;0t"
# A terminal with no stack of titles ignores the second part, and is left with its default title.
_RESTORE_TITLE = "\x1b]0;\a\x1b[23;0t"


class TerminalSignals:
    def __init__(self, write: Callable[[str], None], workspace: str) -> None:
        self._write = write
        self._folder = Path(workspace).name
        self._title: str | None = None
        self._unseen = ""
        """How the turn ended, while the user has not been back to see it."""

    def show(self, state: SessionState, is_asking: bool) -> None:
        lead = self._unseen
        if is_asking:
            lead = "● Needs you"
        elif state.activity.busy and state.started:
            lead = "Working"
        parts = (lead, in_one_line(state.status.title, 50) or self._folder, "kimi-agent")
        title = _inert(" · ".join(filter(None, parts)))
        if title != self._title:
            self._write(f"{_SAVE_TITLE if self._title is None else ''}\x1b]0;{title}\a")
            self._title = title

    def restore_title(self) -> None:
        if self._title is not None:
            self._write(_RESTORE_TITLE)
            self._title = None

    def seen(self) -> None:
        self._unseen = ""

    def call(self, event: Event, state: SessionState) -> None:
        """Calls a user who is looking elsewhere."""
        is_end = isinstance(event, Result) and not state.goal  # Only its verdict ends a goal.
        is_end = is_end or (isinstance(event, GoalUpdated) and event.has_ended)
        if not (is_end or isinstance(event, ApprovalAsked | Failure | Reviewed)):
            return
        self._write(_BELL)
        if isinstance(event, ApprovalAsked):
            news = "answer needed" if event.kind == "question" else "approval needed"
        elif _went_well(event):
            news, self._unseen = "done", "✓ Done"
        else:
            news, self._unseen = "stopped", "✗ Stopped"
        if state.status.notifications and not _desktop_is_told():
            self._write(_notification(f"{news}: {state.status.title or self._folder}"))


def _went_well(event: Event) -> bool:
    if isinstance(event, GoalUpdated):
        return event.state in ("met", "passes_already")
    return isinstance(event, Result | Reviewed) and event.status == "done"


def _desktop_is_told() -> bool:
    """Whether the daemon's own notification reaches the user, who should not get two."""
    if "SSH_CONNECTION" in os.environ:
        return False
    has_desktop = "DISPLAY" in os.environ or "WAYLAND_DISPLAY" in os.environ
    return sys.platform == "darwin" or bool(has_desktop and shutil.which("notify-send"))


def _notification(text: str) -> str:
    term, text = os.environ.get("TERM", ""), _inert(text).replace(";", ",")
    if "kitty" in term:
        code = f"\x1b]99;;kimi-agent: {text}\a"
    elif term.startswith(("foot", "rxvt")):
        code = f"\x1b]777;notify;kimi-agent;{text}\a"
    else:  # Text that began with a number would be a command to some terminals.
        code = f"\x1b]9;kimi-agent: {text}\a"
    return f"\x1bPtmux;\x1b{code}\x1b\\" if "TMUX" in os.environ else code


def _inert(text: str) -> str:
    return printable(in_one_line(text, 200))
