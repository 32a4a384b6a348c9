"""Sums up a round of load, and judges whether the server held it."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from serving.operate.load.developer import Measurement


@dataclass(frozen=True, kw_only=True)
class Targets:
    """Holds what 95% of requests must meet."""

    first_token: float
    stall: float
    speed: float


@dataclass(frozen=True)
class Spread:
    median: float
    p95: float
    """95% of requests did at least this well."""
    worst: float


@dataclass(frozen=True, kw_only=True)
class ReplicaLoad:
    url: str
    requests: int
    tokens: int
    """Of prompts and replies."""


@dataclass(frozen=True, kw_only=True)
class LoadRound:
    developers: int
    seconds: float
    requests: int
    failed: int
    first_token: Spread | None
    stall: Spread | None
    speed: Spread | None
    output_tokens_per_second: float
    cached_share: float
    ideal_cached_share: float
    """If every prompt had found its session's last prompt and reply, or the shared start."""
    replicas: list[ReplicaLoad]
    imbalance: float | None
    """How many fewer requests the idlest replica had, as a share of the busiest one's."""
    misses: list[str]
    """Why the server did not hold these developers. It is empty if it did."""
    measurements: list[Measurement]


def summarise(
    measurements: list[Measurement],
    *,
    developers: int,
    seconds: float,
    targets: Targets,
    replicas: Iterable[str] = (),
) -> LoadRound:
    """Sums up a round. Naming the `replicas` makes one that got nothing count too."""
    good = [each for each in measurements if not each.error]
    first_token = _spread(sorted(each.first_token for each in good))
    stall = _spread(sorted(each.stall for each in good))
    speed = _spread(sorted((each.speed for each in good if each.speed), reverse=True))
    prompts = sum(each.prompt_tokens for each in good) or 1
    urls = {*replicas, *(each.replica for each in good if each.replica)}
    loads = [_load_of(url, good) for url in sorted(urls)]
    counts = [load.requests for load in loads]
    misses = list(_missed_targets(first_token, stall, speed, targets))
    if errors := [each.error for each in measurements if each.error]:
        misses.insert(0, f"{len(errors)} of {len(measurements)} requests failed: {errors[0]}")
    return LoadRound(
        developers=developers,
        seconds=seconds,
        requests=len(measurements),
        failed=len(errors),
        first_token=first_token,
        stall=stall,
        speed=speed,
        output_tokens_per_second=sum(each.output_tokens for each in good) / seconds,
        cached_share=sum(each.cached_tokens for each in good) / prompts,
        ideal_cached_share=sum(each.ideal_cached_tokens for each in good) / prompts,
        replicas=loads,
        imbalance=1 - min(counts) / max(counts) if len(counts) > 1 and any(counts) else None,
        misses=misses,
        measurements=measurements,
    )


def developers_held(rounds: list[LoadRound]) -> int:
    return max((each.developers for each in rounds if not each.misses), default=0)


def _spread(best_first: list[float]) -> Spread | None:
    if not best_first:
        return None
    return Spread(*(best_first[math.ceil(share * len(best_first)) - 1] for share in (0.5, 0.95, 1)))


def _load_of(url: str, measurements: list[Measurement]) -> ReplicaLoad:
    sizes = [
        each.prompt_tokens + each.output_tokens for each in measurements if each.replica == url
    ]
    return ReplicaLoad(url=url, requests=len(sizes), tokens=sum(sizes))


def _missed_targets(
    first_token: Spread | None, stall: Spread | None, speed: Spread | None, targets: Targets
) -> Iterator[str]:
    if first_token and first_token.p95 > targets.first_token:
        yield f"First tokens took {first_token.p95:.2f} s, and may take {targets.first_token:g}."
    if stall and stall.p95 > targets.stall:
        yield f"Streams stalled for {stall.p95:.2f} s, and may stall for {targets.stall:g}."
    if speed and speed.p95 < targets.speed:
        yield f"Streams ran at {speed.p95:.1f} tokens a second, and must reach {targets.speed:g}."
