"""The model of agent traffic that `serve plan` sizes for and `serve load` replays.

Every number is an assumption. None was measured on a real team.
"""

from dataclasses import dataclass, replace


@dataclass(frozen=True, kw_only=True)
class AgentTraffic:
    """Describes one developer, who runs one session after another.

    A session is a row of requests. Each prompt is the one before, its reply, and new input.
    """

    shared_tokens: int = 8000
    """The start of every prompt: the system prompt, the tools and the project's instructions."""
    input_tokens: int = 2400
    """What a tool's result or the developer's message adds."""
    reply_tokens: int = 600
    requests_per_session: int = 40
    requests_per_turn: int = 10
    tool_seconds: float = 5
    developer_seconds: float = 120
    """The pause after a turn, in which the developer reads and types."""

    def prompt_tokens(self, request: int) -> int:
        """Returns the length of a session's prompt. Requests count from 0."""
        earlier = request * (self.input_tokens + self.reply_tokens)
        return self.shared_tokens + earlier + self.input_tokens

    def cached_tokens(self, request: int) -> int:
        """Returns how much of that prompt an earlier prompt began with."""
        return self.prompt_tokens(request - 1) if request else self.shared_tokens

    def pause_after(self, request: int) -> float:
        turn_ends = (request + 1) % self.requests_per_turn == 0
        return self.developer_seconds if turn_ends else self.tool_seconds

    @property
    def typical_prompt(self) -> int:
        """Returns the mean length of a prompt."""
        return sum(map(self.prompt_tokens, self._requests)) // self.requests_per_session

    @property
    def longest_request(self) -> int:
        return self.prompt_tokens(self.requests_per_session - 1) + self.reply_tokens

    @property
    def cached_share(self) -> float:
        """Returns the share of prompt tokens that are cached if no prompt is ever evicted."""
        cached = sum(map(self.cached_tokens, self._requests))
        return cached / sum(map(self.prompt_tokens, self._requests))

    @property
    def mean_pause(self) -> float:
        return sum(map(self.pause_after, self._requests)) / self.requests_per_session

    def within(self, context: int) -> "AgentTraffic":
        """Returns this traffic with its lengths scaled down, so that a session fits the context."""
        scale = min(1.0, context / self.longest_request)
        return replace(
            self,
            shared_tokens=int(self.shared_tokens * scale),
            input_tokens=max(1, int(self.input_tokens * scale)),
            reply_tokens=max(1, int(self.reply_tokens * scale)),
        )

    @property
    def _requests(self) -> range:
        return range(self.requests_per_session)


AGENT_TRAFFIC = AgentTraffic()
