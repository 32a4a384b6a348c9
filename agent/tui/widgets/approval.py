"""The widget that asks for an approval, or puts the model's question to the user."""

import json

from textual import events
from textual.app import ComposeResult
from textual.containers import VerticalGroup, VerticalScroll
from textual.content import Content
from textual.message import Message
from textual.widget import Widget
from textual.widgets import Input, Static

from agent.protocol.events import ApprovalAsked
from agent.text.wording import count
from agent.tui.widgets.choices import Choice, Choices
from agent.tui.widgets.content import MUTED, coloured_diff, plain

_MANY_OPTIONS, _WIDEST_OPTION = 4, 68  # On a screen of 80 by 24.
_WIDEST_GRANTS = 38
_ONCE = {
    "host": "Yes, for this turn",
    "setup": "Yes, rebuild the sandbox",
    "unsaved": "Yes, while the session is open",
    "door": "Yes, while the session is open",
    "host_command": "Yes, run it once",
    "profile": "Yes, build it",
}


class Approval(VerticalGroup):
    class Answered(Message):
        def __init__(self, asked: ApprovalAsked, answer: str, reason: str = "") -> None:
            super().__init__()
            self.asked, self.answer, self.reason = asked, answer, reason

    def __init__(self, asked: ApprovalAsked) -> None:
        super().__init__()
        self.asked = asked
        self.detail = VerticalScroll(Static(_detail(asked)), can_focus=False)
        self.detail.set_class(len(asked.options) > _MANY_OPTIONS, "crowded")
        self._choices = Choices(_choices(asked), numbered=True, rows=9)
        hint = "Your answer." if asked.kind == "question" else "What should it do instead?"
        if _is_offer(asked):
            hint = "A shell command."
        elif asked.kind == "plan":
            hint = "What should change in the plan?"
            self.detail.display = bool(asked.subject)
        self._reason = Input(placeholder=f"{hint} Enter sends.", compact=True)

    def compose(self) -> ComposeResult:
        self.border_title = plain(_question(self.asked))
        self._reason.display = self.asked.kind == "question" and not self.asked.options
        self._choices.display = not self._reason.display
        yield self.detail
        yield self._choices
        yield self._reason

    def on_mount(self) -> None:
        for change in ("virtual_size", "scroll_y"):
            self.watch(self.detail, change, self._show_hint_soon)

    def _show_hint_soon(self) -> None:
        self.call_after_refresh(self._show_hint)

    @property
    def is_choosing(self) -> bool:
        return self.app.focused is self._choices

    def reroute(self, event: events.Key | events.Paste, composer: Widget) -> bool:
        """Sends typed words to the composer, since they are no answer.

        It returns True if the event is used up.
        """
        numbers = {str(n): choice.value for n, choice in enumerate(self._choices.choices, 1)}
        if isinstance(event, events.Key) and numbers.get(event.key) == "no":
            self._ask_why()
            return True
        if isinstance(event, events.Paste) or (event.is_printable and event.key not in numbers):
            self.screen.set_focus(composer)
        return False

    def take_keys(self) -> None:
        (self._reason if self._reason.display else self._choices).focus()

    def on_descendant_focus(self) -> None:
        self._show_hint()

    def on_descendant_blur(self) -> None:
        self._show_hint()

    def on_choices_chosen(self, event: Choices.Chosen) -> None:
        event.stop()
        if event.value == "no":
            self._ask_why()
        elif event.value.isdigit():
            option = self.asked.options[int(event.value)]
            self.post_message(self.Answered(self.asked, "once", option))
        else:
            self.post_message(self.Answered(self.asked, event.value))

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.post_message(self.Answered(self.asked, "no", event.value))

    def on_key(self, event: events.Key) -> None:
        if event.key == "escape" and self._reason.display and self._choices.display:
            event.stop()
            self._reason.display = False
            self._choices.focus()
        elif event.key == "escape" and self.asked.kind in ("plan", "options"):
            event.stop()
            self.post_message(self.Answered(self.asked, "close"))

    def _ask_why(self) -> None:
        self._choices.point_at("no")
        self._reason.display = True
        self.screen.set_focus(self._reason)

    def _show_hint(self) -> None:
        unseen = round(self.detail.max_scroll_y - self.detail.scroll_y)
        self.set_class(unseen > 0, "cut")
        hints = [f"▼ {count(unseen, 'more line')}: page down"] if unseen > 0 else []
        if not self.has_focus_within:
            hints.append("tab to answer")
        elif self.asked.kind == "plan":
            hints.append("esc stays in plan mode")
        elif self.asked.kind == "options":
            hints.append("esc decides next time")
        elif not _is_offer(self.asked):
            hints.append("esc stops the turn")
        self.border_subtitle = " · ".join(hints)


def _is_offer(asked: ApprovalAsked) -> bool:
    """Tells whether the session itself offers a set-up, outside any turn."""
    return asked.kind == "setup" and not asked.tool


def _choices(asked: ApprovalAsked) -> list[Choice]:
    """Lists the answers. Where there are four, 3 still refuses, as habit expects."""
    if asked.kind == "plan":
        return [
            Choice("build", "Approve it, and start the work"),
            Choice("edit", "Edit it first"),
            Choice("no", "Send it back, and say what to change"),
            Choice("ask", "Approve it, but ask before commands and changes"),
        ]
    if asked.kind == "options":  # A stray Enter must not open anything.
        return [
            Choice("forget", "No, go on without them"),
            Choice("restore", "Yes, use them again"),
        ]
    options = [Choice(str(number), option) for number, option in enumerate(asked.options)]
    if asked.kind == "question":
        return [*options, Choice("no", "Something else")]
    if _is_offer(asked):
        return [*options, Choice("no", "Install with another command")]
    once = Choice("once", _ONCE.get(asked.kind, "Yes, once"))
    if asked.kind in ("unsaved", "host_command", "setup", "profile"):
        return [once, Choice("no", "No, and say why")]
    if asked.grants:
        granted = _in_brief(asked.grants) or "the above"
        return [
            once,
            Choice("session", f"Yes, and allow {granted} for this session"),
            Choice("no", "No, and say why"),
            Choice("project", f"Yes, and allow {granted} in this project"),
        ]
    return [once, Choice("always", f"Yes, always {_scope(asked)}"), Choice("no", "No, and say why")]


def _in_brief(grants: tuple[str, ...]) -> str | None:
    """Names the grants, if an answer's line has room for them all."""
    text = " and ".join(grants)
    return text if "\n" not in text and plain(text).cell_length <= _WIDEST_GRANTS else None


def _question(asked: ApprovalAsked) -> str:
    if asked.kind == "plan":
        return "Build your edited plan?" if asked.subject else "Build this plan?"
    if asked.kind == "options":
        return "Give this session its earlier options again?"
    if asked.kind == "question":
        return "The agent asks"
    if asked.kind == "setup":
        return "Set up this project in the sandbox?" if _is_offer(asked) else "Change the set-up?"
    if asked.kind == "host":
        return f"Let the sandbox reach {'these hosts' if ', ' in asked.subject else 'this host'}?"
    if asked.kind == "door":
        return "Open this door in the sandbox?"
    if asked.kind == "host_command":
        return "Run this on your machine, outside the sandbox?"
    if asked.kind == "profile":
        return "Add this to the sandbox's image?"
    if asked.kind == "unsaved":
        return "Let the agent change this, with no undo?"
    if asked.diff is not None:
        return "Make this change?"
    if asked.tool == "job" and asked.reason:
        return "Type this into the terminal?"
    return "Run this command?" if asked.tool in ("shell", "git") else f"Allow {asked.tool}?"


def _scope(asked: ApprovalAsked) -> str:
    if asked.kind in ("host", "door"):
        return "in this project"
    return f"for this {'command' if asked.diff is None else 'file'}, while the session is open"


def _detail(asked: ApprovalAsked) -> Content:
    subject = f"git {asked.subject}" if asked.tool == "git" else asked.subject
    parts = [plain(subject, "" if asked.kind in ("setup", "plan") else "bold")]
    for number, option in enumerate(asked.options, 1):
        if plain(option).cell_length > _WIDEST_OPTION:  # The list cuts it short.
            parts.append(plain(f"{number}. {option}"))
    if asked.reason:
        parts.append(plain(f"This needs approval because {asked.reason.rstrip('.')}."))
    if asked.diff:
        parts.append(coloured_diff(asked.diff))
    given = json.loads(asked.arguments) if asked.tool == "shell" else {}
    if given.get("background") or given.get("terminal"):
        parts.append(plain("It will go on in the background."))
    if asked.grants and not _in_brief(asked.grants) and asked.grants != (f"`{subject}`",):
        parts.append(plain(f"2 and 4 allow {', '.join(asked.grants)}.", MUTED))
    return Content("\n").join(parts)
