"""Lists the settings that a plan chooses, each with its reason and its flags for SGLang."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from serving.plan import upstream
from serving.plan.kernels import planned_kernels
from serving.plan.memory import MAX_RUNNING
from serving.plan.planner import HICACHE_RATIO, ServingPlan

# Without these, SGLang runs every chunk of a prompt before it decodes again. The number is the one
# in its verified recipe for throughput.
DECODE_STEPS = 32


class PlanChoice(NamedTuple):
    topic: str
    value: str
    reason: str
    arguments: list[str]


def choices(plan: ServingPlan) -> list[PlanChoice]:
    return [
        *_parallelism(plan),
        _moe_runner(plan),
        _kernels(plan),
        _speculation(plan),
        _prefill_chunk(plan),
        _admission(plan),
        _state_pool(plan),
        _checkpoints(plan),
        _hicache(plan),
    ]


def _parallelism(plan: ServingPlan) -> Iterator[PlanChoice]:
    layout = plan.layout
    reason = (
        f"{layout.tp} GPUs work on each layer at once" if layout.tp > 1 else "no layer is split"
    )
    yield PlanChoice("TP", str(layout.tp), reason, ["--tp-size", str(layout.tp)])
    yield _parallel_size(
        "PP",
        "--pp-size",
        layout.pp,
        on="each stage holds only its layers, and a token passes them in turn",
        off="TP uses every GPU",
    )
    whole = layout.ep == layout.tp
    yield _parallel_size(
        "EP",
        "--ep-size",
        layout.ep,
        on="whole experts on each GPU" if whole else "as in SGLang's recipe with DCP",
        off="every GPU has a slice of each expert, so none is hot",
    )
    yield _parallel_size(
        "attention DP",
        "--attn-dp-size",
        layout.dp,
        on="separate caches hold more requests, for a copy of attention's weights",
        off="one cache, so any request can hit any prefix",
    )
    yield _dcp(plan)


def _parallel_size(topic: str, flag: str, size: int, *, on: str, off: str) -> PlanChoice:
    """`on` is the reason for a size above 1, and `off` the reason for a size of 1."""
    if size == 1:
        return PlanChoice(topic, "1", off, [])
    return PlanChoice(topic, str(size), on, [flag, str(size)])


def _dcp(plan: ServingPlan) -> PlanChoice:
    recipe, dcp = plan.recipe, plan.layout.dcp
    if dcp == 1:
        return PlanChoice("DCP", "1", "each GPU keeps a whole copy of the cache", [])
    argv = ["--dcp-size", str(dcp)]
    all_linked = plan.nodes == 1 or plan.inputs.gpu.linked_nodes
    if recipe.dcp_backend and (all_linked or not recipe.dcp_backend_needs_nvlink):
        argv += ["--dcp-comm-backend", recipe.dcp_backend]
    reason = f"each GPU keeps 1/{dcp} of the cache, not a whole copy"
    return PlanChoice("DCP", str(dcp), reason, argv)


def _moe_runner(plan: ServingPlan) -> PlanChoice:
    if not plan.inputs.model.quantised:
        return PlanChoice("MoE runner", "auto", "the experts are not MXFP4", [])
    runner = plan.recipe.moe_runner
    argv = [] if runner == "auto" else ["--moe-runner-backend", runner]
    return PlanChoice("MoE runner", runner, plan.recipe.moe_runner_reason, argv)


def _kernels(plan: ServingPlan) -> PlanChoice:
    selection, reason = planned_kernels(plan)
    return PlanChoice("kernels", "ours" if selection else "SGLang's", reason, [])


def _speculation(plan: ServingPlan) -> PlanChoice:
    inputs, recipe = plan.inputs, plan.recipe
    if not plan.draft:
        if not inputs.speculation:
            reason = "as you asked"
        elif inputs.workload.name == "batch":
            reason = "under load it costs throughput"
        else:
            reason = "SGLang has no recipe for it with this layout"
        return PlanChoice("speculation", "off", reason, [])
    block = recipe.draft_block_with_dcp if plan.layout.dcp > 1 else recipe.draft_block
    argv = [
        *("--speculative-algorithm", "DFLASH"),
        *("--speculative-draft-model-path", upstream.DRAFT_REPOSITORY),
        *("--speculative-dflash-block-size", str(block)),
        *("--speculative-draft-attention-backend", recipe.draft_attention),
        *("--speculative-draft-kv-cache-dtype", "fp8_e4m3"),
        "--enable-linear-replayssm-spec",
        *recipe.draft_flags.split(),
    ]
    if inputs.draft_revision:
        argv += ["--speculative-draft-model-revision", inputs.draft_revision]
    reason = "as in SGLang's recipe; the draft model is a third party's preview"
    return PlanChoice("speculation", "DFLASH", reason, argv)


def _prefill_chunk(plan: ServingPlan) -> PlanChoice:
    recipe = plan.recipe
    chunk = recipe.prefill_chunk_with_dcp if plan.layout.dcp > 1 else recipe.prefill_chunk
    argv = ["--chunked-prefill-size", str(chunk), *recipe.prefill_flags.split()]
    argv += ["--prefill-decode-interval", str(DECODE_STEPS)]
    reason = f"SGLang's size for this GPU; other streams get {DECODE_STEPS} steps after each chunk"
    return PlanChoice("prefill chunk", f"{chunk:,}", reason, argv)


def _admission(plan: ServingPlan) -> PlanChoice:
    requests = str(max(1, plan.running))
    argv = ["--max-running-requests", requests]
    if plan.recipe.caps_decode_graphs:
        argv += ["--cuda-graph-max-bs-decode", requests]
    reason = f"as many as fit at {plan.inputs.typical_tokens:,} tokens each (--typical)"
    if plan.demand.paused:
        reason += ", with room for paused sessions"
    if plan.running > MAX_RUNNING - plan.layout.dp:
        reason = "more would fit, but would slow every stream"
    return PlanChoice("admission", f"{requests} at once", reason, argv)


def _state_pool(plan: ServingPlan) -> PlanChoice:
    ratio = plan.memory.state_ratio
    argv = ["--mamba-full-memory-ratio", str(ratio)]
    # Lazy states need the overlap scheduler, which PP turns off.
    if plan.recipe.lazy_states and plan.layout.pp == 1:
        argv += ["--mamba-radix-cache-strategy", "extra_buffer_lazy"]
    reason = (
        f"{plan.demand.slots} slots a request, {plan.inputs.workload.saved_states} of them for hits"
    )
    return PlanChoice("KDA state", f"{ratio / (1 + ratio):.0%} of the pool", reason, argv)


def _checkpoints(plan: ServingPlan) -> PlanChoice:
    workload = plan.inputs.workload.name
    if workload == "research":
        level, value = "3", "every chunk"
        reason = "any question about a document hits, without warming"
    else:
        level, value = "2", "branches, ends"
        reason = "few states; `serve warm` saves one where prompts part"
    argv = ["--hybrid-cache-checkpoints-level", level]
    if plan.inputs.workload.reuses_prefixes:
        argv += ["--schedule-policy", "lpm", "--radix-eviction-policy", "state_cost"]
    return PlanChoice("checkpoints", value, reason, argv)


def _hicache(plan: ServingPlan) -> PlanChoice:
    if not plan.hicache:
        reason = "prompts do not come back" if plan.inputs.hicache else "as you asked"
        return PlanChoice("HiCache", "off", reason, [])
    argv = ["--enable-hierarchical-cache", "--hicache-ratio", str(HICACHE_RATIO)]
    argv += plan.recipe.hicache_flags.split()
    gigabytes = math.ceil(plan.host_bytes_per_node / 10**9)
    reason = "an evicted prefix comes back from RAM, with no prefill"
    return PlanChoice("HiCache", f"{gigabytes:,} GB a node", reason, argv)
