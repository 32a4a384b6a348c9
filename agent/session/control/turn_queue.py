"""The messages that wait for their turn, and whether the next may begin."""

import contextlib
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING

from agent.core.agent import Agent
from agent.protocol.events import Emit, Failure, Result
from agent.session.budget.control import load_budgets, name_unstarted
from agent.storage.records import UserMessage

if TYPE_CHECKING:
    from agent.session.controller import SessionController


class TurnQueue:
    def __init__(self, controller: "SessionController", emit: Emit) -> None:
        self.messages: deque[UserMessage] = deque()
        self.current: UserMessage | None = None
        """The message from the queue whose turn is running."""
        self.is_held = True
        """After an interruption or a failure, the queue may no longer make sense, so it waits."""
        self.waits_for_budget = False
        self._controller = controller
        self._emit = emit
        self._changes_under_way = 0

    def __len__(self) -> int:
        return len(self.messages)

    def __iter__(self) -> Iterator[UserMessage]:
        return iter(self.messages)

    @property
    def is_due(self) -> bool:
        return self._has_turns_to_take and not self.is_held

    def take_steering(self, steering: list[UserMessage]) -> None:
        """Puts first what came too late to join its turn."""
        self.messages.extendleft(reversed(steering))
        steering.clear()

    def hold(self) -> None:
        self.is_held, self.waits_for_budget = True, False

    def hold_for_budget(self, agent: Agent) -> None:
        self.is_held = self.waits_for_budget = True  # A job's end must wait for it too.
        if self.messages:
            self._emit(name_unstarted(agent, list(self.messages)))

    def release(self) -> None:
        self.is_held = self.waits_for_budget = False

    @contextlib.contextmanager
    def giving_way(self) -> Iterator[None]:
        """Marks a change of settings, so that no turn begins with outdated ones."""
        self._changes_under_way += 1
        try:
            yield
        finally:
            self._changes_under_way -= 1

    async def work(self, take_turn: Callable[[Agent, UserMessage], Awaitable[object]]) -> None:
        """Opens the session, and takes turns until none is left or the queue is held."""
        controller = self._controller
        agent = await controller.opener.ready()
        while self.is_due and not self._changes_under_way:
            if self._is_out_of_budget(agent):
                return
            await controller.news.before_turn(agent, controller.options)
            if self._may_still_begin(agent):
                self.current = agent.jobs.take_wake() or self.messages.popleft()
                try:
                    with agent.jobs.waking():
                        await take_turn(agent, self.current)
                finally:
                    self.current = None
            if controller.agent is None:  # It is opened again for the user's next message.
                return
            agent = await controller.opener.ready()

    @property
    def _has_turns_to_take(self) -> bool:
        agent = self._controller.agent
        return bool(self.messages or (agent and agent.jobs.is_wake_due))

    def _is_out_of_budget(self, agent: Agent) -> bool:
        """If so, it says that, and holds the queue."""
        controller = self._controller
        if agent.budget_refusal():  # The day's may have been raised.
            load_budgets(agent, controller.options, controller.home)
        if refusal := agent.budget_refusal():
            self._emit(Failure(str(refusal), "budget"))
            controller.attendant.tell_of_stop(Result("limit", error=str(refusal)), "budget")
            self.hold_for_budget(agent)
        return bool(refusal)

    def _may_still_begin(self, agent: Agent) -> bool:
        """The user may have been quicker than the look at the files, or the day been spent."""
        is_changing = self._controller.opener.pending_settings or self._changes_under_way
        return self._has_turns_to_take and not (is_changing or agent.budget_refusal())
