"""Divides a GPU's memory between weights, the DSA cache and KDA states, as SGLang will."""

import math
from dataclasses import dataclass

from serving.plan.hardware import Gpu
from serving.plan.layout import ParallelLayout
from serving.plan.model import ModelShape

STATIC_FRACTION = 0.85
PAGE_TOKENS = 64
MAX_RUNNING = 256
# The draft model's config is not published. These allow for its weights, and for a cache of two
# layers with a window of 2,048 tokens.
DRAFT_BYTES = 2 * 10**9
_DRAFT_TOKEN_BYTES, _DRAFT_WINDOW = 2 * 576, 2048
# SGLang holds this back for the embeddings of images.
_IMAGE_CACHE_BYTES = 100 * 2**20
# The weights' size is an estimate, so the longest request gets room to spare where there is any.
_SPARE = 1.1


@dataclass(frozen=True, kw_only=True)
class Demand:
    """Says what the requests need."""

    context: int
    typical: int
    paused: float
    """Sessions that keep their cache between requests, for each request that runs."""
    slots: int
    """KDA states for each request: those that it runs on, and those that are saved for hits."""
    draft: bool


@dataclass(frozen=True, kw_only=True)
class GpuMemory:
    """Divides the memory of one GPU, in bytes. Counts are those of one attention group."""

    total: int
    weights: int
    reserved: int
    """For activations, graphs, communication and images."""
    slot: int
    state_ratio: float = 0
    """The ratio of state to cache that SGLang is given."""
    state_slots: int = 0
    cache_tokens: int = 0
    requests: int = 0
    """How many of the typical length run at once."""
    shortfall: int = 0

    @property
    def pool(self) -> int:
        return self.total - self.reserved - self.weights

    @property
    def state_pool(self) -> int:
        return self.state_slots * self.slot


def size_memory(model: ModelShape, gpu: Gpu, layout: ParallelLayout, demand: Demand) -> GpuMemory:
    """Splits the pool so that typical requests use up both parts together, and the longest fits.

    SGLang gives every PP stage the same pools, so each size is that of the stage where it is worst.
    """
    stages, attention_tp = layout.stages(model), layout.tp // layout.dp
    weights = max(_weights(model, layout, stage) for stage in stages)
    slot = max(model.state_bytes(stage, attention_tp, replay=demand.draft) for stage in stages)
    token = max(model.kv_bytes_per_token(stage, gpu.recipe.scaled_cache) for stage in stages)
    reserved = gpu.memory - int(gpu.memory * STATIC_FRACTION) + _IMAGE_CACHE_BYTES
    window = 0
    if demand.draft:
        weights += DRAFT_BYTES
        if layout.dcp == 1 and gpu.recipe.draft_window_needs_dcp:
            token += _DRAFT_TOKEN_BYTES
        else:
            window = _DRAFT_TOKEN_BYTES * _DRAFT_WINDOW // layout.dcp
    pool = gpu.memory - reserved - weights

    # Under DCP a page spans all its GPUs, and each holds its part of every one.
    page_tokens, page = PAGE_TOKENS * layout.dcp, PAGE_TOKENS * token
    typical = math.ceil(demand.typical / page_tokens) * page
    longest = (math.ceil(demand.context / page_tokens) + 1) * page
    states = demand.slots * slot
    # SGLang pads the state pool with a slot, and the draft's cache with a request.
    least_state = states + slot
    # Where the cache is the dear part, requests come first, and paused sessions go to HiCache.
    paused = min(int(typical * demand.paused), states)
    each = states + typical + paused + window
    balanced = pool * states / each
    most_windows = window * (min(pool // each, MAX_RUNNING) + 1)
    state = max(least_state, min(balanced, pool - _SPARE * longest - most_windows))
    # A thousandth of the pool covers the rounding of the ratio.
    shortfall = least_state + longest + 2 * window + max(0, pool) // 1000 - pool
    if shortfall > 0:
        return GpuMemory(
            total=gpu.memory, weights=weights, reserved=reserved, slot=slot, shortfall=shortfall
        )

    ratio = math.ceil(state / (pool - state) * 1000) / 1000
    slots = int(pool * ratio / (1 + ratio)) // slot - 1
    cache = pool - (slots + 1) * slot
    room = min(slots // demand.slots, cache // (typical + window))
    requests = max(1, min(room, MAX_RUNNING // layout.dp))
    return GpuMemory(
        total=gpu.memory,
        weights=weights,
        reserved=reserved,
        slot=slot,
        state_ratio=ratio,
        state_slots=slots,
        cache_tokens=(cache - (requests + 1) * window) // page * page_tokens,
        requests=requests,
    )


def _weights(model: ModelShape, layout: ParallelLayout, stage: range) -> int:
    parts = model.weights(stage)
    experts = parts.experts * (1 + layout.redundant / model.config.num_experts)
    split = (experts + parts.sharded) / layout.tp + parts.attention / (layout.tp // layout.dp)
    return int(split + parts.replicated)
