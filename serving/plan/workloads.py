"""The table of kinds of traffic: what each needs, and what it would cost on the hosted API."""

from dataclasses import dataclass

from serving.errors import ServingError
from serving.traffic import AGENT_TRAFFIC

# A stream is assumed to be about as fast as Moonshot's own.
STREAM_TOKENS_PER_SECOND = 30
_AGENT_REPLY_SECONDS = AGENT_TRAFFIC.reply_tokens / STREAM_TOKENS_PER_SECOND


def hosted_cost(*, fresh: float, cached: float, output: float) -> float:
    """Returns the dollars that Moonshot asks for these tokens."""
    return (2.0 * fresh + 0.2 * cached + 10.0 * output) / 10**6


@dataclass(frozen=True, kw_only=True)
class Workload:
    """Holds what is assumed about one kind of traffic."""

    name: str
    typical_tokens: int
    """The mean length of a request, with its reply."""
    saved_states: int
    """KDA checkpoints to keep for each request's worth of cache."""
    input_per_output: float
    hit_rate: float
    reuses_prefixes: bool = True
    paused: float = 0
    """Sessions that wait for a tool or a person and keep their cache, for each one that runs."""

    def break_even(self, hourly_cost: float) -> tuple[float, float]:
        """Returns the output and total tokens a second at which both ways of hosting cost alike."""
        cached = self.input_per_output * self.hit_rate
        each = hosted_cost(fresh=self.input_per_output - cached, cached=cached, output=1)
        output = hourly_cost / 3600 / each
        return output, output * (1 + self.input_per_output)


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload(
            name="agent",
            typical_tokens=AGENT_TRAFFIC.typical_prompt + AGENT_TRAFFIC.reply_tokens,
            saved_states=3,
            input_per_output=AGENT_TRAFFIC.typical_prompt / AGENT_TRAFFIC.reply_tokens,
            hit_rate=AGENT_TRAFFIC.cached_share,
            paused=AGENT_TRAFFIC.mean_pause / _AGENT_REPLY_SECONDS,
        ),
        Workload(
            name="research",
            typical_tokens=200_000,
            saved_states=16,
            input_per_output=50,
            hit_rate=0.7,
        ),
        Workload(
            name="batch",
            typical_tokens=8000,
            saved_states=1,
            input_per_output=5,
            hit_rate=0.2,
            reuses_prefixes=False,
        ),
    )
}


def find_workload(name: str) -> Workload:
    if name not in WORKLOADS:
        raise ServingError(f"--workload takes one of {', '.join(WORKLOADS)}, not {name!r}.")
    return WORKLOADS[name]
