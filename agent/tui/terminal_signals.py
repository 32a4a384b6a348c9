"""Says when a session needs the user, in the terminal's title and through its notifications."""

import time
from collections.abc import Callable
from pathlib import Path

from agent.protocol.events import ApprovalAsked, Event, Failure, GoalUpdated, Result, Reviewed
from agent.text.wording import in_one_line
from agent.tui.state import SessionState
from agent.tui.terminal_notifications import inert, notify

_BELL = "\a"
_SILENT_SECONDS = 30
_SAVE_TITLE = "\x1b[22;0t"
# A terminal with no stack of titles ignores the second part, and is left with its default title.
_RESTORE_TITLE = "\x1b]0;\a\x1b[23;0t"


class TerminalSignals:
    def __init__(self, write: Callable[[str], None], workspace: str) -> None:
        self._write = write
        self._workspace = Path(workspace)
        self._folder = self._workspace.name
        self._last_seen = time.monotonic()
        self._title: str | None = None
        self._unseen = ""
        """How the turn ended, while the user has not been back to see it."""

    @property
    def is_user_silent(self) -> bool:
        """A terminal may seem to have the focus with nobody there: by default, tmux never tells."""
        return time.monotonic() - self._last_seen >= _SILENT_SECONDS

    def show(self, state: SessionState, is_asking: bool) -> None:
        lead = self._unseen
        if is_asking:
            lead = "● Needs you"
        elif state.activity.busy and state.started:
            lead = "Working"
        parts = (lead, in_one_line(state.status.title, 50) or self._folder, "kimi-agent")
        title = inert(" · ".join(filter(None, parts)))
        if title != self._title:
            self._write(f"{_SAVE_TITLE if self._title is None else ''}\x1b]0;{title}\a")
            self._title = title

    def restore_title(self) -> None:
        if self._title is not None:
            self._write(_RESTORE_TITLE)
            self._title = None

    def seen(self) -> bool:
        """Notes that the user is there. Returns whether the title must change."""
        unseen, self._unseen, self._last_seen = self._unseen, "", time.monotonic()
        return bool(unseen)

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
        if state.status.notifications:
            text = f"{news}: {state.status.title or self._folder}"
            if codes := notify(text, self._workspace):
                self._write(codes)


def _went_well(event: Event) -> bool:
    if isinstance(event, GoalUpdated):
        return event.state in ("met", "passes_already")
    return isinstance(event, Result | Reviewed) and event.status == "done"
