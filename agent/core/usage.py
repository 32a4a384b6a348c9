"""The usage tracker counts what a turn spends, and gathers its answer."""

import msgspec

from agent.context.conversation import Conversation
from agent.context.prompt_cache import COMPACTED, describe_miss, explain_miss, follows_a_pause
from agent.core.limits import Budget
from agent.model.client import ModelClient
from agent.protocol.events import Emit, Notice, UsageCounted
from agent.storage.records import AssistantMessage, Charge, Record


class UsageTracker:
    def __init__(
        self, conversation: Conversation, budget: Budget, attended: bool, emit: Emit
    ) -> None:
        self._conversation = conversation
        self._attended = attended
        self._emit = emit
        self._model: ModelClient
        self.begin_turn(budget)

    def begin_turn(self, budget: Budget) -> None:
        self.budget = budget
        self.answer = ""
        self._answer_was_cut = False

    def use(self, model: ModelClient, cache_ttl: str) -> None:
        def wants_an_hour() -> bool:
            if cache_ttl != "auto":
                return cache_ttl == "1h"
            return self._attended or follows_a_pause(self._conversation.records)

        self._model, model.wants_an_hour = model, wants_an_hour

    def record(self, record: Record) -> None:
        """Takes a reply of the model's, or the charge for one."""
        if isinstance(record, Charge):
            self._charge(record)
            return
        if isinstance(record, AssistantMessage):
            self.budget.steps += 1
            text = self._conversation.masker(record.text)
            self.answer = self.answer + text if self._answer_was_cut else text
            self._answer_was_cut = record.finish == "length" and not record.calls
        self._conversation.record(record)

    def _charge(self, charge: Charge) -> None:
        if not charge.aside:
            miss = explain_miss(self._conversation.records, charge, self._model.profile.is_kimi)
            charge = msgspec.structs.replace(charge, miss=miss)
        self.budget.charge(charge)
        model, event = self._model, usage_event(charge)
        if model.window and model.window != model.profile.window:
            event = msgspec.structs.replace(event, context_window=model.window)
        self._emit(event)
        self._conversation.record(charge)
        if charge.miss and charge.miss != COMPACTED:  # That one has just been announced.
            self._emit(Notice(describe_miss(charge)))


def usage_event(charge: Charge) -> UsageCounted:
    return UsageCounted(
        charge.usage,
        charge.cost_usd,
        charge.estimated,
        saved_usd=charge.saved_usd or msgspec.UNSET,
        miss=charge.miss or msgspec.UNSET,
        aside=charge.aside or msgspec.UNSET,
        subscription=charge.subscription or msgspec.UNSET,
    )
