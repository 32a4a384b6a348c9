"""Limits on steps, cost and repetition."""

import re
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from math import inf

from msgspec import UNSET, UnsetType

from agent.model.budget import Cap
from agent.protocol.quota import Quota
from agent.storage.records import AssistantMessage, CallResult, Charge
from agent.storage.usage import Usage

WARN_AFTER_ROUNDS = 3
STOP_AFTER_ROUNDS = 6
_LONGEST_CYCLE = 8
# Durations, clock times, addresses and spill files differ between runs that are otherwise alike.
_NOISE = re.compile(
    r"(?<![\d.])\d+(?:\.\d+)? ?m?s\b|\d\d:\d\d:\d\d|0x[0-9a-f]{6,}|/output/\d+\.log"
)


class Limit(Enum):
    STEPS = auto()
    COST = auto()
    BUDGET = auto()
    TIME = auto()
    OUTPUT = auto()
    REPETITION = auto()
    HOOK = auto()


class LimitReached(Exception):
    def __init__(self, limit: Limit, message: str) -> None:
        super().__init__(message)
        self.limit = limit


@dataclass(frozen=True)
class TimeLimit:
    """It begins when it is made."""

    seconds: float
    message: str
    began: float = field(default_factory=time.monotonic)

    @classmethod
    def of_timeout(cls, seconds: float | None) -> "TimeLimit | None":
        if seconds is None:
            return None
        return cls(seconds, f"Reached the time limit of {seconds:g} s (--timeout).")

    @property
    def left(self) -> float:
        return self.began + self.seconds - time.monotonic()


class Budget:
    """The limits of one turn, or of the turns of one job. The session's are in `SessionBudget`."""

    def __init__(self, max_steps: int, max_cost: float | None, priced: bool) -> None:
        self.steps = 0
        self.usage = Usage()
        self.cost_usd = 0.0 if priced else None
        self.estimated = False
        self.quotas: tuple[Quota, ...] | UnsetType = UNSET
        self.on_charge: Callable[[Charge], None] = lambda _: None
        self.time_limit: TimeLimit | None = None
        """The job's. Its owner enforces it, and a turn only hands over in time."""
        self.max_steps = max_steps
        self.out_of_steps = f"Reached the limit of {max_steps} steps (--max-steps)."
        self.out_of_money = f"Reached the cost limit of ${max_cost or 0:g} (--max-cost)."
        self._begun = 0
        self._max_cost = max_cost

    def charge(self, charge: Charge) -> None:
        self.usage += charge.usage
        self.estimated |= charge.estimated
        if charge.cost_usd is not None:  # An endpoint may report it, where no price is known.
            self.cost_usd = round((self.cost_usd or 0) + charge.cost_usd, 12)
        self.on_charge(charge)

    @property
    def steps_left(self) -> int:
        return self.max_steps - self._begun

    @property
    def cost_cap(self) -> Cap | None:
        if not self._max_cost or self.cost_usd is None:
            return None
        return Cap(self._max_cost, self.cost_usd, "cost limit")

    @property
    def exhausted(self) -> LimitReached | None:
        if self.steps_left <= 0:
            return LimitReached(Limit.STEPS, self.out_of_steps)
        if self._max_cost and self.cost_usd and self.cost_usd >= self._max_cost:
            return LimitReached(Limit.COST, self.out_of_money)
        return None

    def affords(self, steps: int) -> bool:
        """Whether that many more steps fit, at the average cost of those so far."""
        cost = (self.cost_usd or 0) * (1 + steps / max(self._begun, 1))
        return steps <= self.steps_left and cost < (self._max_cost or inf)

    def check(self) -> None:
        """Admits one step. It counts at once, since several sessions may share the budget."""
        if reached := self.exhausted:
            raise reached
        self._begun += 1


class RepetitionGuard:
    """Notices steps that go round in a cycle with the same results."""

    def __init__(self) -> None:
        self._recent: deque[int] = deque(maxlen=_LONGEST_CYCLE)
        # For each cycle length: how many steps in a row have equalled the one a cycle before.
        self._streaks = dict.fromkeys(range(1, _LONGEST_CYCLE + 1), 0)

    def review(self, message: AssistantMessage, results: Sequence[CallResult]) -> str | None:
        """Returns a warning for the model, or raises once warnings have not helped."""
        calls = tuple((call.name, call.arguments) for call in message.calls)
        outcomes = tuple((_NOISE.sub("", result.text), result.images) for result in results)
        step = hash((calls or message.text, outcomes))
        for length, streak in self._streaks.items():
            repeats = len(self._recent) >= length and self._recent[-length] == step
            self._streaks[length] = streak + 1 if repeats else 0
        self._recent.append(step)
        rounds = max(1 + streak // length for length, streak in self._streaks.items())
        if rounds >= STOP_AFTER_ROUNDS:
            raise LimitReached(
                Limit.REPETITION,
                f"The model is in a loop: it repeated itself {rounds} times with the same results.",
            )
        if rounds >= WARN_AFTER_ROUNDS:
            return (
                f"Warning: you have repeated the same calls {rounds} times with the same results. "
                "Try another approach, or stop and say what blocks you. "
                f"At {STOP_AFTER_ROUNDS} times the session ends."
            )
        return None
