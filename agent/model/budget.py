"""A session's budget, and the day's. The client asks it before every attempt at a request."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from agent.config.settings import Settings
from agent.errors import AgentError, UsageError
from agent.model.profiles import STAND_IN_PRICE, Price
from agent.storage.ledger import DayLedger
from agent.storage.records import Charge, Record, RequestsUnderWay
from agent.storage.usage import Usage

logger = logging.getLogger(__name__)

DAYS_BUDGET = "day's budget"
_IN_TOKENS = Price(1e6, 1e6, 1e6)
_RAISE_DOLLARS = "Raise it with --budget USD, or /budget in the UI."
_RAISE_TOKENS = "Raise it with --budget-tokens N, or /budget in the UI."
_RAISE_DAY = "Raise it with `kimi-agent config set daily_budget USD`, or go on tomorrow."


class BudgetSpent(AgentError):
    exit_code = 3
    tag = "budget"


@dataclass(frozen=True)
class Cap:
    """One limit on spending, as it stands."""

    limit: float
    spent: float
    """The requests that are under way count at their likely cost."""
    name: str
    remedy: str = ""
    in_tokens: bool = False

    @property
    def left(self) -> float:
        return round(self.limit - self.spent, 12)

    def cost(self, usage: Usage, price: Price | None, hour_long: bool = False) -> float:
        if self.in_tokens:
            return _IN_TOKENS.cost(usage)
        return (price or STAND_IN_PRICE).cost(usage, usage.input - usage.cached, hour_long)

    def describe(self) -> str:
        decimals = 2 if self.limit >= 1 else 4
        used = f"{self.spent:,.0f}" if self.in_tokens else f"${self.spent:.{decimals}f}"
        return f"{self._title} ({used} used)"

    @property
    def _title(self) -> str:
        limit = f"{self.limit:,.0f} tokens" if self.in_tokens else f"${self.limit:g}"
        return f"{self.name} of {limit}"

    def refusal(self) -> BudgetSpent:
        if self.left <= 0:
            return BudgetSpent(f"The {self.describe()} is spent. {self.remedy}")
        # A hand-over may still follow, and would outdate the amount.
        return BudgetSpent(f"The {self._title} has too little left to go on. {self.remedy}")


class SessionBudget:
    """All the clients of a session share one, so no kind of request can get round it."""

    def __init__(self, settings: Settings, ledgers: Path) -> None:
        self.settings = settings
        self.write: Callable[[Record], None] | None = None
        """Adds to the session's log."""
        self._usd = 0.0
        self._tokens = 0
        self._under_way: list[Charge] = []
        self._last_written = RequestsUnderWay()
        self._ledgers = ledgers
        self._ledger = DayLedger(ledgers, date.today())

    def count(self, records: Sequence[Record]) -> None:
        """Counts the charges among the records, whether or not their turns were undone."""
        charges = [record for record in records if type(record) is Charge]
        self._usd += sum(map(_dollars, charges))
        self._tokens += sum(map(_tokens, charges))

    def session_caps(self, *, with_under_way: bool = True) -> list[Cap]:
        caps, more = [], self._under_way if with_under_way else []
        if limit := self.settings.budget:
            usd = self._usd + sum(map(_dollars, more))
            caps.append(Cap(limit, usd, "session's budget", _RAISE_DOLLARS))
        if limit := self.settings.budget_tokens:
            tokens = self._tokens + sum(map(_tokens, more))
            caps.append(Cap(limit, tokens, "session's budget", _RAISE_TOKENS, in_tokens=True))
        return caps

    def caps(self) -> list[Cap]:
        if not self.settings.daily_budget:
            return self.session_caps()
        return [*self.session_caps(), self._day_cap()]

    @contextlib.contextmanager
    def admit(self, likely: Charge) -> Iterator[Callable[[Charge], None]]:
        """Lets one request go out, or raises BudgetSpent. It yields what takes the real charge."""
        for cap in self.session_caps():
            if cap.left <= 0:
                raise cap.refusal()
        ledger, billed = self._today(), 0.0
        is_entered = self._enter(ledger, _dollars(likely))
        self._under_way.append(likely)

        def settle(charge: Charge) -> None:
            nonlocal billed
            billed = _dollars(charge)
            self.count([charge])

        try:
            self._write_under_way()
            yield settle
        finally:
            self._under_way.remove(likely)
            try:
                if is_entered:
                    ledger.add(billed - _dollars(likely))
                self._write_under_way()
            except UsageError as error:  # Then the likely cost stands.
                logger.warning("A request's end was not stored: %s", error)

    def _enter(self, ledger: DayLedger, usd: float) -> bool:
        """Every session keeps the ledger, but only one with a daily budget depends on it."""
        try:
            is_admitted = ledger.add(usd, if_below=self.settings.daily_budget)
        except UsageError as error:
            if self.settings.daily_budget:
                raise
            logger.warning("The day's spending was not stored: %s", error)
            return False
        if not is_admitted:
            raise self._day_cap().refusal()
        return True

    def _write_under_way(self) -> None:
        record = RequestsUnderWay(tuple(self._under_way) if self.session_caps() else ())
        if self.write and record != self._last_written:
            self.write(record)
            self._last_written = record

    def _day_cap(self) -> Cap:
        assert self.settings.daily_budget
        return Cap(self.settings.daily_budget, self._today().total(), DAYS_BUDGET, _RAISE_DAY)

    def _today(self) -> DayLedger:
        if self._ledger.day != date.today():
            self._ledger = DayLedger(self._ledgers, date.today())
        return self._ledger


def _dollars(charge: Charge) -> float:
    return STAND_IN_PRICE.cost(charge.usage) if charge.cost_usd is None else charge.cost_usd


def _tokens(charge: Charge) -> int:
    return charge.usage.input + charge.usage.output
