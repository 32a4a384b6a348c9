"""When a turn goes on, and what the model is told between steps."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from agent.context.advice import Advice
from agent.core.finishing import FinishingCheck
from agent.core.handover.watch import LimitWatch
from agent.core.limits import Limit, LimitReached, RepetitionGuard
from agent.model.stream.calls import MOST_CALLS, REPEATED, TOO_MANY_CALLS
from agent.storage.records import COACHED, AssistantMessage, CallResult, Note, UserMessage
from agent.text.harness_tags import harness_note

if TYPE_CHECKING:
    from agent.context.small_models.coach import Coach

_MAX_CUT_REPLIES = 3
_CUT_OFF = "Your reply reached the output limit. Go on from where it stopped, briefly."
_ONLY_THOUGHT = (
    "You reached the output limit while thinking, and that is lost. Think less, and act."
)
_CUT_CALLS = {
    REPEATED: "Your reply was cut, since it kept repeating itself. The repeated calls ran once.",
    TOO_MANY_CALLS: f"Your reply was cut after {MOST_CALLS} calls. Send the others now.",
}


class TurnPolicy:
    def __init__(
        self,
        watch: LimitWatch,
        coach: "Coach | None",
        steering: list[UserMessage],
        record: Callable[[UserMessage], None],
        finishing: FinishingCheck | None = None,
        tell_of_jobs: Callable[[], None] = lambda: None,
    ) -> None:
        """Whatever is put in `steering` joins the turn at its next step."""
        self._steering = steering
        self._record = record
        self._tell_of_jobs = tell_of_jobs
        self.watch = watch
        self._coach = coach
        self._finishing = finishing
        self._repetition = RepetitionGuard()
        self._cut_replies = 0

    def before_step(self) -> None:
        warning = self.watch.before_step()
        self.watch.budget.check()
        if warning:
            self.watch.conversation.record(Note(harness_note(warning)))
        while self._steering:
            self._record(self._steering.pop(0))
        self._tell_of_jobs()

    def after_step(self, message: AssistantMessage, results: Sequence[CallResult]) -> Advice | None:
        if self._finishing:
            self._finishing.observe(message, results)
        self._cut_replies = self._cut_replies + 1 if message.finish == "length" else 0
        if self._cut_replies > _MAX_CUT_REPLIES:
            raise LimitReached(
                Limit.OUTPUT,
                f"The model's reply reached its output limit {self._cut_replies} times in a row. "
                "Its window may be full.",
            )
        if message.calls and (warning := self._repetition.review(message, results)):
            return Advice(harness_note(warning))
        if message.finish in _CUT_CALLS:
            return Advice(harness_note(_CUT_CALLS[message.finish]))
        if self._coach and (advice := self._coach.after_step(message, results)):
            return advice
        # After the coach's own write, the model has said all that there is to say.
        saved = message.finish == COACHED and not any(result.is_error for result in results)
        if (message.calls and not saved) or self._steering:
            return Advice()
        if self._cut_replies:
            return Advice(harness_note(_CUT_OFF if message.text.strip() else _ONLY_THOUGHT))
        # The check takes two more steps, and must not turn an answer into a reached limit.
        if self._finishing and self.watch.has_room(2) and (text := self._finishing.reminder()):
            return Advice(harness_note(text))
        return None
