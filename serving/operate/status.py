"""Reads a server's caches and queue from its metrics, and says which setting to change."""

import logging
from collections import defaultdict
from dataclasses import dataclass

from prometheus_client.parser import text_string_to_metric_families

from serving.errors import ServerError
from serving.operate.client import BadResponse, EndpointClient
from serving.router import LIVE_PATH

logger = logging.getLogger(__name__)

_FULL, _SLACK = 0.9, 0.6
_ENOUGH_REQUESTS = 20
_FIRST_TOKEN = "time_to_first_token_seconds"


@dataclass(frozen=True)
class ServerMetrics:
    """Holds a server's figures since it started. Shares are from 0 to 1, or None if it has none."""

    requests: int
    hit_rate: float | None
    cache_use: float | None
    state_use: float | None
    """These two count what is kept for reuse, besides what running requests hold."""
    running: int
    queued: int
    retracted: int
    first_token_mean: float | None
    first_token_p95: float | None
    """The bound of the histogram's bucket."""


@dataclass(frozen=True)
class ReplicaStatus:
    url: str
    metrics: ServerMetrics | None
    """It is None for a replica that is down."""


@dataclass(frozen=True, kw_only=True)
class FleetStatus:
    router_up: bool
    replicas: list[ReplicaStatus]
    total: ServerMetrics
    faults: list[str]


def read_fleet(router: EndpointClient, replicas: list[EndpointClient]) -> FleetStatus:
    texts, found, faults = [], [], []
    for number, replica in enumerate(replicas):
        if replica.answers("/ready"):
            texts.append(_metrics_text(replica))
            found.append(ReplicaStatus(replica.root, parse_metrics(texts[-1])))
        else:
            found.append(ReplicaStatus(replica.root, None))
            faults.append(
                f"Replica {number} is not serving. Unless it is starting, run "
                f"`kimi-agent serve restart --replica {number}`."
            )
    router_up = router.answers(LIVE_PATH)
    if not (router_up or texts):
        raise ServerError(
            f"No part of the fleet at {router.root} answers. Run `kimi-agent serve up`."
        )
    if not router_up:
        faults.insert(0, "The router is down. Run `kimi-agent serve restart --router`.")
    total = parse_metrics("\n".join(texts))
    return FleetStatus(router_up=router_up, replicas=found, total=total, faults=faults)


def read_metrics(client: EndpointClient) -> ServerMetrics:
    return parse_metrics(_metrics_text(client))


def _metrics_text(client: EndpointClient) -> str:
    try:
        return client.text("GET", "/metrics/")
    except BadResponse as error:
        if error.status not in (307, 404):
            raise
    try:
        return client.text("GET", "/metrics")
    except BadResponse as error:
        logger.info("The request for /metrics failed with status %d", error.status)
        raise ServerError(
            f"{client.root} has no metrics. Start SGLang with --enable-metrics, and name it or its "
            "router, not the proxy of `serve keys`."
        ) from None


def parse_metrics(text: str) -> ServerMetrics:
    totals: dict[str, float] = defaultdict(float)
    buckets: dict[float, float] = defaultdict(float)
    try:
        for sample in (
            s for family in text_string_to_metric_families(text) for s in family.samples
        ):
            name = sample.name.removeprefix("sglang:")
            if name == f"{_FIRST_TOKEN}_bucket":
                buckets[float(sample.labels["le"])] += sample.value
            elif sample.labels.get("pp_rank", "0") == "0":  # Every stage counts the same requests.
                totals[name] += sample.value
    except (ValueError, KeyError):
        raise ServerError("The server's metrics cannot be read. Is it SGLang?") from None

    def share(part: float, whole: float) -> float | None:
        return part / whole if whole else None

    def use(pool: str) -> float | None:
        held = totals[f"{pool}_used_tokens"] + totals[f"{pool}_evictable_tokens"]
        return share(held, held + totals[f"{pool}_available_tokens"])

    count = totals[f"{_FIRST_TOKEN}_count"]
    bounds = (bound for bound in sorted(buckets) if count and buckets[bound] >= 0.95 * count)
    return ServerMetrics(
        requests=int(totals["num_requests_total"]),
        hit_rate=share(totals["cached_tokens_total"], totals["prompt_tokens_total"]),
        cache_use=use("kv"),
        state_use=use("mamba"),
        running=int(totals["num_running_reqs"]),
        queued=int(totals["num_queue_reqs"]),
        retracted=int(totals["num_retracted_requests_total"]),
        first_token_mean=share(totals[f"{_FIRST_TOKEN}_sum"], count),
        first_token_p95=next((bound for bound in bounds if bound != float("inf")), None),
    )


def advice(status: ServerMetrics) -> list[str]:
    cache, state, found = status.cache_use or 0, status.state_use, []
    if state is not None and state > _FULL and cache < _SLACK:
        found.append(
            "State slots are full while the cache has room, so prefixes lose the state that a hit "
            "needs. Raise --mamba-full-memory-ratio, or plan for a shorter --typical."
        )
    elif state is not None and cache > _FULL and state < _SLACK:
        found.append(
            "The cache is full while state slots have room. Lower --mamba-full-memory-ratio, or "
            "plan for a longer --typical."
        )
    elif cache > _FULL and (status.hit_rate or 0) < _SLACK:
        found.append(
            "The cache is full and often misses. Raise --hicache-ratio, or add DCP or a replica."
        )
    if status.retracted:
        found.append(
            "Running requests were dropped for lack of cache. Lower --max-running-requests, or "
            "plan for a longer --typical."
        )
    elif status.queued > status.running:
        room = (
            "Add a replica." if cache > _FULL else "Raise --max-running-requests, or add a replica."
        )
        found.append(f"More requests wait than run. {room}")
    if not found and status.requests >= _ENOUGH_REQUESTS and (status.hit_rate or 0) < _SLACK:
        found.append(
            "There is room, yet prompts miss. Run `kimi-agent serve warm` in each project, or set "
            "--hybrid-cache-checkpoints-level 3."
        )
    return found
