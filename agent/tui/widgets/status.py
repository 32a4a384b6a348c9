"""The lines round the composer: what is going on, what waits, and the session's figures."""

import time

from textual.content import Content
from textual.widget import Widget
from textual.widgets import Static

from agent.protocol.events import Planned
from agent.text.wording import shorten
from agent.tui.state import SessionState, compact
from agent.tui.widgets.content import MUTED, one_line, plain

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_QUEUED_SHOWN = 3
_STEPS_SHOWN = 5


class _Line(Widget):
    """A line of fixed height, whose left part is cut short to make room for its right part."""

    ALLOW_SELECT = False
    _parts = (Content(), Content())

    def set(self, left: Content, right: Content) -> None:
        if (left.markup, right.plain) != (self._parts[0].markup, self._parts[1].plain):
            self._parts = (left, right)
            self.refresh()

    def render(self) -> Content:
        left, right = self._parts
        room = max(0, self.size.width - right.cell_length - 1)
        return left.truncate(room, ellipsis=True, pad=True) + " " + right


class ActivityLine(_Line):
    def show(self, state: SessionState, hint: str) -> None:
        self.set_class(state.activity.busy and not state.approvals, "busy")
        if hint:
            self.set(plain(hint, "$text-warning"), Content())
        elif state.activity.busy and not state.approvals:
            spinner = _SPINNER[int(time.monotonic() * 8) % len(_SPINNER)]
            doing = plain(f"{spinner} {one_line(state.describe_work())}", "$text-primary")
            self.set(
                doing, plain("esc stops" if doing.cell_length < self.size.width - 10 else "", MUTED)
            )
        else:
            self.set(Content(), Content())


class StatusLine(_Line):
    def show(self, state: SessionState) -> None:
        started, spending = state.started, state.transcript.spending
        if started is None:
            self.set(plain("no model yet: /login" if state.needs_key else "", MUTED), Content())
            return
        used, usage = state.transcript.context_tokens, spending.usage
        window = state.transcript.window or started.context_window
        figures = [f"{compact(used)}/{compact(window)} ctx" if window else f"{compact(used)} ctx"]
        figures.append(f"{usage.cached / (usage.input or 1):.0%} cached")
        right = plain(" · ".join([*figures, spending.cost]), MUTED)
        unprotected = started.sandbox == "none"
        rest = [
            plain(started.effort, MUTED),
            plain(started.mode, "bold $text-accent" if started.mode == "plan" else MUTED),
            plain("no sandbox", "$text-warning") if unprotected else plain(started.sandbox, MUTED),
        ]
        room = self.size.width - right.cell_length - sum(part.cell_length + 3 for part in rest) - 1
        model = started.model if len(started.model) <= room else started.model.rpartition("/")[2]
        self.set(plain(" · ", MUTED).join([plain(shorten(model, max(8, room))), *rest]), right)


class Waiting(Static):
    """Messages that are queued, or about to be steered in."""

    _lines: list[str] | None = None

    def show(self, state: SessionState) -> None:
        activity = state.activity
        lines = [f"steering: {one_line(text)}" for text in activity.steering]
        lines += [f"queued: {one_line(text)}" for text in activity.queued]
        if len(lines) > _QUEUED_SHOWN:
            lines[_QUEUED_SHOWN - 1 :] = [f"and {len(lines) - _QUEUED_SHOWN + 1} more"]
        if lines and not activity.busy:
            lines.append("On hold. Up takes them back; a new message sends them first.")
        if lines != self._lines:
            self._lines, self.display = lines, bool(lines)
            self.update(plain("\n".join(lines), MUTED))


class PlanList(Static):
    """Shows the plan's steps near the current one. It hides while a question is open."""

    _plan: Planned | None = None

    def show(self, state: SessionState) -> None:
        plan = state.transcript.plan
        plan = plan if plan and plan.done < len(plan.steps) and not state.approvals else None
        if plan == self._plan:
            return
        self._plan, self.display = plan, bool(plan)
        if plan:
            first = max(0, min(plan.done - 1, len(plan.steps) - _STEPS_SHOWN))
            lines = [plain(f"Plan: {plan.done} of {len(plan.steps)} done", MUTED)]
            for number, step in list(enumerate(plan.steps))[first : first + _STEPS_SHOWN]:
                if number == plan.done:
                    lines.append(plain(f"▸ {one_line(step)}", "bold"))
                else:
                    mark = "✓" if number < plan.done else "○"
                    lines.append(plain(f"{mark} {one_line(step)}", MUTED))
            self.update(Content("\n").join(lines))
