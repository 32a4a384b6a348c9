"""Watches a conversation's limits: when the model is warned, and when it must hand over."""

from dataclasses import dataclass, field
from math import inf

from agent.context.conversation import Conversation
from agent.core.handover.costs import FEWEST_REPLY_TOKENS, ROOM_SHARE, Costs
from agent.core.limits import Budget, Limit, LimitReached, TimeLimit
from agent.model.budget import BudgetSpent
from agent.model.client import ModelClient
from agent.model.forecast import LAST_REPLY_TOKENS
from agent.text.wording import count

FEWEST_STEPS, FEWEST_SECONDS = 5, 10
"""A smaller limit has no room to spare."""
MOST_SECONDS_KEPT = 90
_WARN_AT_STEPS, _WARN_AT_LEAST = 10, 3
_WARNING = (
    "This turn is near its limit of {what}: about {left} for work. Finish what matters most, "
    "begin nothing large, and leave the files in a working state."
)


class HandOverDue(LimitReached):
    """The limit leaves room for one more reply, and no more."""


@dataclass(kw_only=True)
class LimitWatch:
    budget: Budget
    model: ModelClient
    conversation: Conversation
    time_limit: TimeLimit | None = None
    parent: "LimitWatch | None" = None
    """A subagent leaves room for its parent's hand-over too."""
    _has_stepped: bool = field(default=False, init=False)
    _has_warned: bool = field(default=False, init=False)

    def refusal(self) -> BudgetSpent | None:
        """Says why no turn can begin, if a budget has no room for a step and a hand-over."""
        for costs in self._costs(with_max_cost=False):
            # Before its first reply, nothing is known of what a conversation's steps cost.
            if costs.cap.left <= 0 or (self.model.forecast.charges and costs.steps_left() < 1):
                return costs.cap.refusal()
        return None

    def before_step(self) -> str | None:
        """Returns a warning for the model, at most once, or raises if the work must end."""
        if reached := self.budget.exhausted:
            raise reached
        if (due := self._due()) and self._has_stepped:
            raise due
        if due and self.parent:  # It has nothing to hand over yet.
            raise LimitReached(due.limit, str(due))
        warning = None if self._has_warned or due else self._warning()
        self._has_stepped = True
        self._has_warned |= bool(warning)
        return warning

    def has_room(self, steps: int) -> bool:
        fit = [self._steps_left(), *(c.steps_left(self._kept(c)) for c in self._costs())]
        return self.budget.affords(steps) and min(fit) >= steps and self.seconds_left() > 0

    def reply_tokens(self) -> int:
        """Returns the cap on the last reply which keeps it within every limit."""
        fit = [costs.reply_tokens(self._kept(costs)) for costs in self._costs()]
        return int(min([2 * LAST_REPLY_TOKENS, *fit]))

    def seconds_left(self) -> float:
        """Returns the time for work, after which the hand-over is due."""
        if not self.time_limit or self.time_limit.seconds < FEWEST_SECONDS:
            return inf
        return self.time_limit.left - self._seconds_kept() * self._hand_overs()

    def _seconds_kept(self) -> float:
        assert self.time_limit
        return min(self.time_limit.seconds * ROOM_SHARE, MOST_SECONDS_KEPT)

    def _steps_left(self) -> float:
        if self.budget.max_steps < FEWEST_STEPS:
            return inf
        return self.budget.steps_left - self._hand_overs()

    def _hand_overs(self) -> int:
        return 2 if self.parent else 1

    def _due(self) -> LimitReached | None:
        for costs in self._costs():
            kept = self._kept(costs)
            if costs.cap.left > 0 and costs.steps_left(kept) >= 1:
                continue
            can_reply = costs.reply_tokens(kept) >= FEWEST_REPLY_TOKENS
            if costs.cap != self.budget.cost_cap:
                kind = HandOverDue if can_reply else LimitReached
                return kind(Limit.BUDGET, str(costs.cap.refusal()))
            if can_reply:  # Otherwise --max-cost lets the work go on until it is reached.
                return HandOverDue(Limit.COST, self.budget.out_of_money)
        if (steps := self._steps_left()) < 1:
            kind = HandOverDue if steps == 0 else LimitReached
            return kind(Limit.STEPS, self.budget.out_of_steps)
        if self.time_limit and self.seconds_left() <= 0:
            return HandOverDue(Limit.TIME, self.time_limit.message)
        return None

    def _warning(self) -> str | None:
        steps = {"steps": (self._steps_left(), self.budget.steps_left / self.budget.max_steps)}
        for costs in self._costs():
            fit = (costs.steps_left(self._kept(costs)), costs.cap.left / costs.cap.limit)
            steps["cost"] = min(fit, steps.get("cost", fit))
        for what, (left, share) in steps.items():
            if 1 <= left <= (_WARN_AT_STEPS if share <= 0.5 else _WARN_AT_LEAST):
                return _WARNING.format(what=what, left=f"{count(int(left), 'more step')} remain")
        if self.time_limit and (seconds := self.seconds_left()) <= 2 * self._seconds_kept():
            return _WARNING.format(what="time", left=f"{seconds:.0f} s remain")
        return None

    def _costs(self, with_max_cost: bool = True) -> list[Costs]:
        caps = self.model.budget.caps()
        if with_max_cost and (own := self.budget.cost_cap):
            caps.append(own)
        return Costs.under(caps, self.model, self.conversation.request()) if caps else []

    def _kept(self, costs: Costs) -> float:
        if not (parent := self.parent):
            return 0
        (theirs,) = Costs.under([costs.cap], parent.model, parent.conversation.request())
        return theirs.hand_over + theirs.step  # Its cache may have gone cold meanwhile.
