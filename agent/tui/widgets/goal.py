"""The line that shows a goal while it is pursued."""

import time

from textual.content import Content

from agent.tui.state import SessionState
from agent.tui.widgets.content import MUTED, one_line, plain
from agent.tui.widgets.status import _Line


class GoalLine(_Line):
    DEFAULT_CSS = "GoalLine { display: none; }"

    def show(self, state: SessionState) -> None:
        goal = state.goal
        self.display = goal is not None
        if goal is None:
            return
        minutes = max(0.0, time.time() - state.goal_began) // 60
        figures = [f"round {goal.round}/{goal.max_rounds}"] if goal.round else []
        if goal.cost_usd is not None:
            figures.append(f"${goal.cost_usd:.2f}/${goal.max_cost:g}")
        figures.append(f"{minutes:.0f}/{goal.max_seconds / 60:g} min")
        left = Content.assemble(plain("Goal ", "bold $text-accent"), plain(one_line(goal.command)))
        self.set(left, plain(" · ".join(figures), MUTED))
