"""The lines round the composer: what is going on, what waits, and the session's figures."""

import time

from textual.containers import HorizontalGroup
from textual.content import Content
from textual.widget import Widget
from textual.widgets import Static

from agent.protocol.events import Planned
from agent.text.wording import count, duration, shorten
from agent.tui.state import SessionState, compact
from agent.tui.widgets.content import MUTED, one_line, plain

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_QUEUED_SHOWN = 3
_TALL = 30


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
            right = "esc stops"
            if state.turn_seconds >= 1:
                right = f"{duration(state.turn_seconds)} · {right}"
            has_room = doing.cell_length + len(right) < self.size.width - 1
            self.set(doing, plain(right if has_room else "", MUTED))
        else:
            self.set(Content(), Content())


class StatusLine(_Line):
    def show(self, state: SessionState) -> None:
        started, spending = state.started, state.transcript.spending
        if state.activity.watching:
            mark = plain("◉ Watching another kimi-agent · read-only", "bold $text-warning")
            self.set(mark, plain(spending.cost, MUTED))
            return
        if started is None:
            self.set(plain("no model yet: /login" if state.needs_key else "", MUTED), Content())
            return
        used, usage = state.transcript.context_tokens, spending.usage
        window = state.transcript.window or started.context_window
        figures = [f"{compact(used)}/{compact(window)} ctx" if window else f"{compact(used)} ctx"]
        figures.append(f"{usage.cached / (usage.input or 1):.0%} cached")
        right = plain(" · ".join([*figures, _spent(state)]), MUTED)
        unprotected = started.sandbox == "none"
        rest = [
            plain(started.effort, MUTED),
            plain(started.mode, "bold $text-accent" if started.mode == "plan" else MUTED),
            plain("no sandbox", "$text-warning") if unprotected else plain(started.sandbox, MUTED),
        ]
        room = self.size.width - right.cell_length - sum(part.cell_length + 3 for part in rest) - 1
        model = started.model if len(started.model) <= room else started.model.rpartition("/")[2]
        self.set(plain(" · ", MUTED).join([plain(shorten(model, max(8, room))), *rest]), right)


def _spent(state: SessionState) -> str:
    budget, spending = state.status.budget, state.transcript.spending
    if budget is None:
        return spending.cost
    if budget.unit == "tokens":
        return f"{compact(int(budget.spent))}/{compact(int(budget.limit))} tokens"
    about = "~" if spending.estimated or spending.cost_usd is None else ""
    return f"{about}${budget.spent:.{2 if budget.limit >= 1 else 3}f}/${budget.limit:g}"


class Entry(HorizontalGroup):
    """The frame round the composer. It carries the title, the branch and the time spent."""

    _shown = ("", "")

    def show(self, state: SessionState) -> None:
        status, facts = state.status, []
        if status.branch:
            facts.append(one_line(status.branch, 40))
        if seconds := int(status.seconds + state.turn_seconds):
            facts.append(f"worked {duration(seconds)}")
        shown = (status.title if status.named else "", " · ".join(facts))
        if shown != self._shown:
            self._shown = shown
            self.border_title, self.border_subtitle = (plain(text) or None for text in shown)


class BackgroundWork(Static):
    """A line for each subagent at work, and one for the jobs. It hides while a question is open."""

    _lines: list[tuple[str, str]] | None = None

    def show(self, state: SessionState) -> None:
        lines = [] if state.approvals else self._subagents(state) + _jobs(state.status.jobs)
        if lines != self._lines:
            resized = len(lines) != len(self._lines or ())
            self._lines, self.display = lines, bool(lines)
            drawn = (plain(what, "$text-accent") + plain(doing, MUTED) for what, doing in lines)
            self.update(Content("\n").join(drawn), layout=resized)

    def _subagents(self, state: SessionState) -> list[tuple[str, str]]:
        width, height = self.app.size
        lines = []
        for block in state.transcript.subagents:
            doing = one_line(block.text.rstrip().rpartition("\n")[2]) or "starting"
            lines.append((f"◆ {one_line(block.summary, max(20, width * 2 // 5))}", f" · {doing}"))
        most = 4 if height < _TALL else 8
        if len(lines) > most:
            lines[most - 1 :] = [(f"◆ and {len(lines) - most + 1} more subagents", "")]
        return lines


def _jobs(commands: tuple[str, ...]) -> list[tuple[str, str]]:
    lead = f"● {count(len(commands), 'job')} (/jobs)"
    return [(lead, "".join(f" · {one_line(c, 60)}" for c in commands[:10]))] if commands else []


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
        if activity.away:
            lines.append("Away: nothing is asked, and nothing approved. /back ends that.")
        if lines != self._lines:
            self._lines, self.display = lines, bool(lines)
            self.update(plain("\n".join(lines), MUTED))


class PlanList(Static):
    """Shows the plan's steps near the current one. It hides while a question is open."""

    _shown: tuple[Planned | None, int] = (None, 0)

    def show(self, state: SessionState) -> None:
        plan = state.transcript.plan
        plan = plan if plan and plan.done < len(plan.steps) and not state.approvals else None
        is_crowded = self.app.size.height < _TALL and state.transcript.subagents
        most = 2 if is_crowded else 5
        if (plan, most) == self._shown:
            return
        self._shown, self.display = (plan, most), bool(plan)
        if plan:
            first = max(0, min(plan.done - (most > 2), len(plan.steps) - most))
            lines = [plain(f"Plan: {plan.done} of {len(plan.steps)} done", MUTED)]
            for number, step in list(enumerate(plan.steps))[first : first + most]:
                if number == plan.done:
                    lines.append(plain(f"▸ {one_line(step)}", "bold"))
                else:
                    mark = "✓" if number < plan.done else "○"
                    lines.append(plain(f"{mark} {one_line(step)}", MUTED))
            self.update(Content("\n").join(lines))
