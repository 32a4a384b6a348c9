"""Chooses how to spread a model over the GPUs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from serving.errors import ServingError
from serving.plan import upstream
from serving.plan.hardware import Gpu
from serving.plan.layout import ParallelLayout
from serving.plan.memory import Demand, GpuMemory, size_memory
from serving.plan.model import ModelShape
from serving.plan.ranking import LayoutMerits, rank
from serving.plan.recipes import GpuRecipe
from serving.plan.workloads import Workload
from serving.tuned import Tuning

DEFAULT_CONTEXT = 262_144
MIN_CONTEXT = 1024
HICACHE_RATIO = 2
_MOST_GPUS = 128
_DP_SIZES = (1, 2, 4, 8)
_DCP_SIZES = (1, 2, 4, 8, 16)
_TP_SIZES = (32, 16, 8, 4, 2, 1)


@dataclass(frozen=True)
class PlanInputs:
    """Holds the model, the hardware and the operator's settings that a plan is made for."""

    model: ModelShape
    gpu: Gpu
    count: int
    """GPUs for one replica."""
    workload: Workload
    context: int = DEFAULT_CONTEXT
    typical: int | None = None
    """The mean length of a request, if it is not the workload's."""
    sizes: dict[str, int] = field(default_factory=dict)
    """The fields of the layout that the operator has fixed."""
    speculation: bool = True
    hicache: bool = True
    weights: str = upstream.REPOSITORY
    revision: str | None = None
    draft_revision: str | None = None
    placement: Path | None = None
    record_experts: bool = False
    extra: tuple[str, ...] = ()
    kernels: bool = True
    tuning: Tuning | None = None

    @property
    def typical_tokens(self) -> int:
        """Returns the mean length of a request, which by default is half the context at most."""
        if self.typical is not None:
            return self.typical
        return min(self.workload.typical_tokens, self.context // 2)


@dataclass(frozen=True)
class ServingPlan:
    """Holds the layout that was chosen for some inputs, and the memory that it needs."""

    inputs: PlanInputs
    layout: ParallelLayout
    memory: GpuMemory
    demand: Demand

    @property
    def draft(self) -> bool:
        """Tells whether it speculates with the draft model."""
        return self.demand.draft

    @property
    def recipe(self) -> GpuRecipe:
        return self.inputs.gpu.recipe

    @property
    def fits(self) -> bool:
        return self.memory.requests > 0

    @property
    def nodes(self) -> int:
        return math.ceil(self.inputs.count / self.inputs.gpu.per_node)

    @property
    def running(self) -> int:
        """Returns how many requests SGLang admits at once: as many typical ones as fit."""
        return self.memory.requests * self.layout.dp

    @property
    def full_context_requests(self) -> int:
        each = min(self.memory.requests, self.memory.cache_tokens // self.inputs.context)
        return each * self.layout.dp

    @property
    def cache_tokens(self) -> int:
        return self.memory.cache_tokens * self.layout.dp

    @property
    def merits(self) -> LayoutMerits:
        return LayoutMerits(
            layout=self.layout,
            status=upstream.status_of(self.inputs.gpu, self.layout),
            requests=self.running,
            draft=self.draft,
            scatters_prefixes=self.layout.dp > 1 and self.inputs.workload.reuses_prefixes,
        )

    @property
    def hicache(self) -> bool:
        return self.inputs.hicache and self.inputs.workload.reuses_prefixes

    @property
    def gpus_per_node(self) -> int:
        return min(self.inputs.count, self.inputs.gpu.per_node)

    @property
    def host_bytes_per_node(self) -> int:
        """Returns the RAM that HiCache pins."""
        if not self.hicache:
            return 0
        return HICACHE_RATIO * max(0, self.memory.pool) * self.gpus_per_node


def make_plan(inputs: PlanInputs) -> ServingPlan:
    """Plans with the best layout that fits, or else with the one that comes closest."""
    return ranked_plans(inputs)[0]


def ranked_plans(inputs: PlanInputs) -> list[ServingPlan]:
    """Returns a plan for every layout that fits, best first, or else only the closest."""
    _check(inputs)
    plans = [_sized(inputs, layout) for layout in _candidates(inputs)]
    if fitting := {plan.merits: plan for plan in plans if plan.fits}:
        return [fitting[merits] for merits in rank(fitting)]
    return [min(plans, key=lambda plan: plan.memory.shortfall)]


def _check(inputs: PlanInputs) -> None:
    longest, gpu = inputs.model.config.max_position_embeddings, inputs.gpu
    if not MIN_CONTEXT <= inputs.context <= longest:
        raise ServingError(
            f"--context takes {MIN_CONTEXT:,} to {longest:,} tokens, not {inputs.context:,}."
        )
    if inputs.count < 1 or (inputs.count > gpu.per_node and inputs.count % gpu.per_node):
        raise ServingError(
            f"--count {inputs.count} does not fill whole nodes of {gpu.per_node} GPUs. Give a "
            "multiple."
        )
    if not MIN_CONTEXT // 2 <= inputs.typical_tokens <= inputs.context:
        raise ServingError(
            f"--typical takes {MIN_CONTEXT // 2} tokens up to the --context of {inputs.context:,}, "
            f"not {inputs.typical_tokens:,}."
        )


def smallest_that_fits(inputs: PlanInputs) -> ServingPlan | None:
    per_node = inputs.gpu.per_node
    for count in (*range(1, per_node), *range(per_node, _MOST_GPUS + 1, per_node)):
        try:
            plan = make_plan(replace(inputs, count=count, sizes={}))
        except ServingError:  # No layout can use this many GPUs.
            continue
        if plan.fits:
            return plan
    return None


def _sized(inputs: PlanInputs, layout: ParallelLayout) -> ServingPlan:
    recipe = inputs.gpu.recipe
    draft = (
        inputs.speculation
        and (recipe.drafts_under_load or inputs.workload.name != "batch")
        and upstream.has_draft(inputs.gpu, layout)
    )
    running_slots = recipe.running_slots_with_pp if layout.pp > 1 else recipe.running_slots
    demand = Demand(
        context=inputs.context,
        typical=inputs.typical_tokens,
        paused=inputs.workload.paused,
        slots=running_slots + inputs.workload.saved_states,
        draft=draft,
    )
    memory = size_memory(inputs.model, inputs.gpu, layout, demand)
    return ServingPlan(inputs, layout, memory, demand)


def _candidates(inputs: PlanInputs) -> list[ParallelLayout]:
    """Returns the layouts that can run and have the sizes that the operator fixed."""
    layouts = [layout for tp in _tp_sizes(inputs) for layout in _layouts_with_tp(inputs, tp)]
    if usable := [layout for layout in layouts if not layout.objection(inputs.model)]:
        return usable
    raise ServingError(f"That layout cannot run: {layouts[0].objection(inputs.model)}. Change it.")


def _tp_sizes(inputs: PlanInputs) -> list[int]:
    count, per_node = inputs.count, inputs.gpu.per_node
    tp, pp = inputs.sizes.get("tp"), inputs.sizes.get("pp")
    fixed = [size for size in (tp, pp) if size is not None]
    if any(size < 1 or count % size for size in fixed) or (tp and pp and tp * pp != count):
        raise ServingError(f"TP times PP must come to --count {count}. Correct --tp or --pp.")
    if tp:
        return [tp]
    if pp:
        return [count // pp]
    sizes = [size for size in _TP_SIZES if count % size == 0]
    if sizes[0] > per_node:
        return [size for size in sizes if size >= per_node]
    return sizes


def _layouts_with_tp(inputs: PlanInputs, tp: int) -> Iterator[ParallelLayout]:
    recipe, fixed = inputs.gpu.recipe, inputs.sizes
    moves_experts = inputs.placement or inputs.record_experts or fixed.get("redundant")
    for dp in [fixed["dp"]] if "dp" in fixed else _DP_SIZES:
        for dcp in [fixed["dcp"]] if "dcp" in fixed else _DCP_SIZES:
            if recipe.whole_experts or moves_experts:
                ep = tp
            else:
                ep = recipe.ep_with_dcp.get(tp, 1) if dcp > 1 else 1
            layout = ParallelLayout(tp, pp=inputs.count // tp, ep=ep, dp=dp, dcp=dcp)
            yield replace(layout, **fixed)
