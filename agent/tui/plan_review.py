"""The question that ends a turn in plan mode: approve the plan, edit it, or send it back."""

from collections.abc import Callable

from agent.protocol import events
from agent.protocol.events import ApprovalAsked, Event
from agent.tui.commands.command import Surface
from agent.tui.commands.settings import change_mode

PLAN = "plan"
"""The question's kind. Only the UI asks it, so no program can leave plan mode by saying yes."""
_BUILD = "I approve the plan. Carry it out."
_EDITED = "I have edited the plan. This version replaces yours:"


class PlanReview:
    def __init__(
        self, ui: Surface, edit: Callable[[str], str | None], keep: Callable[[str], None]
    ) -> None:
        """`keep` takes an edited plan that was not sent."""
        self._ui, self._edit, self._keep = ui, edit, keep
        self._turn: str | None = None
        """The latest turn, while it is one in plan mode that the user has not answered."""
        self._plan = self._edited = ""
        self._is_finished = False

    def apply(self, event: Event) -> None:
        match event:
            case events.TurnBegan():
                self._close()
                self._turn = event.turn if event.planning else None
            case events.MessageFinished():
                self._plan = event.text
            case events.Result():
                self._is_finished = event.status == "done"
            case events.SessionStarted() if event.mode != "plan":
                self._close()
            case events.TurnMoved() | events.Reset():
                self._close()

    @property
    def question(self) -> ApprovalAsked | None:
        state = self._ui.state
        is_idle = state.started and not state.activity.busy
        if not (self._turn and self._is_finished and self._plan.strip() and is_idle):
            return None
        return ApprovalAsked(self._turn, PLAN, self._edited, "", "", "", None)

    async def answer(self, choice: str, words: str) -> None:
        if choice == "edit":
            edited = self._edit(self._edited or self._plan)
            if edited and edited.strip():
                self._edited = "" if edited.strip() == self._plan.strip() else edited
            return
        if choice == "close" or (choice == "no" and not words.strip()):
            self._close()
            return
        edited, self._edited = self._edited, ""
        turn, self._turn = self._turn, None
        if not turn:  # A second key press, or another terminal, was quicker.
            return
        is_sent = False
        try:
            if choice == "no" or await self._leave_plan_mode(choice):
                parts = [_EDITED, edited] if edited else []
                text = "\n\n".join([*parts, words if choice == "no" else _BUILD])
                await self._ui.link.call("session.send", text=text)
                is_sent = True
        finally:
            if not is_sent:
                self._turn, self._edited = turn, edited

    async def _leave_plan_mode(self, choice: str) -> bool:
        before = (await self._ui.link.call("session.settings"))["other_mode"]
        return await change_mode(self._ui, "ask" if choice == "ask" else before)

    def _close(self) -> None:
        if self._edited:
            self._keep(f"{_EDITED}\n\n{self._edited}")
        self._turn, self._plan, self._edited, self._is_finished = None, "", "", False
