"""Estimates how many replicas a team needs, and what they cost beside the hosted API."""

import math
from dataclasses import dataclass, replace

from serving.errors import ServingError
from serving.plan.planner import HICACHE_RATIO, ServingPlan
from serving.plan.workloads import STREAM_TOKENS_PER_SECOND, hosted_cost
from serving.traffic import AGENT_TRAFFIC, AgentTraffic

# All of these are assumptions.
WORKING_HOURS = 160
MONTH_HOURS = 730
_PREFILL_EFFICIENCY = 0.2
# Streams stand still during a prefill, and requests come in bursts.
_MOST_PREFILL_TIME = 1 / 3
_MOST_ADMISSION_USE = 0.8


@dataclass(frozen=True, kw_only=True)
class TeamEstimate:
    """Holds the replicas for a team that all work at once. Costs are dollars a month."""

    developers: int
    replicas: int
    developers_per_replica: int
    limits: dict[str, int]
    """How many developers a replica's admission, cache and prefill would each allow."""
    prefill_tokens_per_second: int
    gpu_price: float
    """Dollars an hour for one GPU."""
    cost: float
    cost_per_developer: float
    cost_per_developer_when_full: float
    hosted_cost_per_developer: float
    traffic: AgentTraffic


def size_team(plan: ServingPlan, developers: int, hourly_cost: float | None) -> TeamEstimate:
    """`hourly_cost` is that of one replica. Without it, the GPU's assumed rent counts."""
    inputs, traffic = plan.inputs, _traffic(plan.inputs.typical_tokens)
    if inputs.workload.name != "agent":
        raise ServingError(
            f"--developers sizes for agents, not for {inputs.workload.name} work. Leave out one of "
            "--developers and --workload."
        )
    cached = traffic.typical_prompt * traffic.cached_share
    fresh = traffic.typical_prompt - cached
    operations = inputs.count * inputs.gpu.teraflops * 10**12 * _PREFILL_EFFICIENCY
    prefill_speed = operations / (2 * inputs.model.active_parameters)
    prefill = fresh / prefill_speed
    running = prefill + traffic.reply_tokens / STREAM_TOKENS_PER_SECOND
    period = running + traffic.mean_pause
    # HiCache keeps a copy of what is on the GPUs, so the two do not add up.
    tokens = plan.cache_tokens * (HICACHE_RATIO if plan.hicache else 1)
    limits = {
        "admission": _MOST_ADMISSION_USE * plan.running * period / running,
        "cache": tokens / inputs.typical_tokens,
        "prefill": _MOST_PREFILL_TIME * period / prefill,
    }
    each = max(1, int(min(limits.values())))
    replicas = math.ceil(developers / each)
    gpu_price = inputs.gpu.price if hourly_cost is None else hourly_cost / inputs.count
    replica_cost = inputs.count * gpu_price * MONTH_HOURS
    requests = WORKING_HOURS * 3600 / period
    hosted = requests * hosted_cost(fresh=fresh, cached=cached, output=traffic.reply_tokens)
    return TeamEstimate(
        developers=developers,
        replicas=replicas,
        developers_per_replica=each,
        limits={name: max(1, int(limit)) for name, limit in limits.items()},
        prefill_tokens_per_second=int(round(prefill_speed, -2)),
        gpu_price=gpu_price,
        cost=round(replicas * replica_cost, 2),
        cost_per_developer=round(replicas * replica_cost / developers, 2),
        cost_per_developer_when_full=round(replica_cost / each, 2),
        hosted_cost_per_developer=round(hosted, 2),
        traffic=traffic,
    )


def _traffic(typical: int) -> AgentTraffic:
    """Returns the usual traffic, with sessions as long as it takes for this mean request."""
    usual = AGENT_TRAFFIC
    step = usual.input_tokens + usual.reply_tokens
    requests = round(2 * (typical - usual.shared_tokens) / step) - 1
    if requests < usual.requests_per_turn:
        mean = usual.typical_prompt + usual.reply_tokens
        return usual.within(usual.longest_request * typical // mean)
    return replace(usual, requests_per_session=requests)
