"""All that the UI shows of a session, as its events leave it."""

import math
import time
from dataclasses import dataclass, field

from agent.protocol import events
from agent.protocol.events import Event
from agent.protocol.transcript import Transcript

_LONG_WAIT_SECONDS = 4


def compact(number: int) -> str:
    for unit, size in (("M", 10**6), ("k", 10**3)):
        if number >= size:
            decimals = 0 if number >= 10 * size else 1
            return f"{number / size:.{decimals}f}".removesuffix(".0") + unit
    return str(number)


def tokens_in(characters: int) -> str:
    """Estimates tokens from characters, since endpoints count them only at the end of a reply."""
    return f"~{compact(math.ceil(characters / 4))} tokens"


@dataclass
class SessionState:
    transcript: Transcript = field(default_factory=Transcript)
    started: events.SessionStarted | None = None
    activity: events.Activity = field(default_factory=lambda: events.Activity(busy=False))
    approvals: dict[str, events.ApprovalAsked] = field(default_factory=dict)
    commands: dict[str, str] = field(default_factory=dict)
    status: events.SessionStatus = field(default_factory=events.SessionStatus)
    needs_key: bool = False
    goal: events.GoalUpdated | None = None
    """The goal that is being pursued."""
    goal_began: float = 0.0
    _turn_began: float | None = None
    _doing: Event | None = None
    _since: float = 0.0
    _call_characters: int = 0

    def apply(self, event: Event, moment: float | None) -> None:
        self.transcript.apply(event, moment)
        if isinstance(event, events.Result | events.Failure):
            self._turn_began = None
        match event:
            case events.SessionStatus():
                self.status = event
            case events.TurnBegan():
                self._turn_began = moment
            case events.SessionStarted():
                self.started, self.needs_key, self._doing = event, False, None
            case events.Activity():
                self.activity = event
                if not event.busy:
                    self._doing = self.goal = None
            case events.GoalUpdated() if moment:
                self.goal = None if event.has_ended else event
                self.goal_began = moment - event.seconds
                if event.state == "checking":
                    self._doing, self._since = event, moment
            case events.CommandsOffered():
                self.commands = event.commands
            case events.ApprovalAsked():
                self.approvals[event.approval] = event
            case events.ApprovalClosed():
                self.approvals.pop(event.approval, None)
            case events.Failure():
                self.approvals.clear()
                self.needs_key = event.kind == "no_key"
            case events.CallDelta():
                self._call_characters += len(event.text)
                self._doing = event
            case (
                events.ReasoningDelta() | events.TextDelta() | events.Result() | events.Compacted()
            ):
                self._doing = event
            case events.Progress() if isinstance(self._doing, events.Progress):
                self._doing = event
            case (
                events.StepStarted() | events.Retrying() | events.ToolStarted() | events.Progress()
            ):
                self._doing, self._since, self._call_characters = event, moment or 0.0, 0

    @property
    def turn_seconds(self) -> float:
        """How long the running turn has taken, or 0."""
        return max(0.0, time.time() - self._turn_began) if self._turn_began else 0.0

    def describe_work(self) -> str:
        """Says what the session is doing, or waiting for."""
        doing, waited = self._doing, max(0.0, time.time() - self._since)
        match doing:
            case events.Progress():
                return f"Preparing · {waited:.0f} s · {doing.text.strip()}"
            case events.Retrying() if waited < doing.delay_seconds:
                return (
                    f"Retry {doing.attempt} in {doing.delay_seconds - waited:.0f} s: {doing.reason}"
                )
            case events.Retrying():
                return f"Waiting for retry {doing.attempt}: {doing.reason}"
            case events.StepStarted():
                return self._describe_wait(waited)
            case events.GoalUpdated():
                return f"Running the goal's command on a clean copy · {waited:.0f} s"
            case events.ReasoningDelta():
                return "Thinking"
            case events.TextDelta():
                return "Writing"
            case events.CallDelta():
                return f"Writing a call to {doing.name} · {tokens_in(self._call_characters)}"
            case events.ToolStarted(name="shell") if waited >= _LONG_WAIT_SECONDS:
                return f"Running · {waited:.0f} s · ctrl-b or /bg makes it a job"
            case events.ToolStarted():
                return f"Running · {waited:.0f} s"
        return "Working" if self.started else "Starting the session"

    def _describe_wait(self, seconds: float) -> str:
        if seconds < _LONG_WAIT_SECONDS:
            return "Waiting for the model"
        known = self.transcript.context_tokens
        prompt = f"{compact(known)} tokens or more" if known else "the prompt"
        return f"Waiting {seconds:.0f} s for the first token: the model reads {prompt}"
