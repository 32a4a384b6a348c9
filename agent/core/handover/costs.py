"""What a step and a hand-over would take from a limit on spending."""

from dataclasses import dataclass
from math import inf

from agent.model.budget import Cap
from agent.model.client import ModelClient
from agent.model.forecast import LAST_REPLY_TOKENS
from agent.model.transport import Request
from agent.storage.usage import Usage

ROOM_SHARE = 0.2
"""The most of a limit that is kept for the last reply."""
FEWEST_REPLY_TOKENS = 100
_NOTE_TOKENS = 100
_AMPLE = Usage(input=8000, output=LAST_REPLY_TOKENS)
"""A long result of the last step, and the reply."""


@dataclass(frozen=True)
class Costs:
    """The costs are in the cap's own unit."""

    cap: Cap
    model: ModelClient
    usage: Usage
    """That of the next request."""

    @classmethod
    def under(cls, caps: list[Cap], model: ModelClient, request: Request) -> list["Costs"]:
        usage = model.likely_usage(request)
        return [cls(cap, model, usage) for cap in caps]

    @property
    def step(self) -> float:
        return self._of(self.usage)

    @property
    def hand_over(self) -> float:
        """That of a hand-over which follows the next step."""
        tokens = self.usage.input + self.usage.output + _NOTE_TOKENS
        asking = self._of(Usage(tokens, self.model.forecast.cached_of(self.usage.input)))
        reply = min(self._of(_AMPLE), self.cap.limit * ROOM_SHARE)
        return asking + max(reply, self._of(Usage(output=2 * FEWEST_REPLY_TOKENS)))

    def steps_left(self, kept: float = 0) -> float:
        """Returns how many steps fit before the hand-over, if `kept` is not to be touched."""
        return (self.cap.left - kept - self.hand_over) / self.step if self.step else inf

    def reply_tokens(self, kept: float = 0) -> float:
        """Returns how long a hand-over that is asked for now can be."""
        asking = self._of(Usage(self.usage.input + _NOTE_TOKENS, self.usage.cached))
        each = self._of(Usage(output=1))
        return (self.cap.left - kept - asking) / each if each else inf

    def _of(self, usage: Usage) -> float:
        return self.cap.cost(usage, self.model.profile.price, self.model.wants_an_hour())
