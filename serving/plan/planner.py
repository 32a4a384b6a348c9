"""Choosing a layout."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from serving.errors import ServingError
from serving.plan import upstream
from serving.plan.hardware import Gpu
from serving.plan.layout import MAX_RUNNING, Layout, Memory, size_memory
from serving.plan.model import Model
from serving.plan.workloads import Workload
from serving.tune.results import Tuning

DEFAULT_CONTEXT = 262_144
_MOST_GPUS = 128
_TP_SIZES = (32, 16, 8, 4, 2, 1)


@dataclass(frozen=True)
class Wish:
    model: Model
    gpu: Gpu
    count: int
    """GPUs for one replica."""
    workload: Workload
    context: int = DEFAULT_CONTEXT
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


@dataclass(frozen=True)
class Plan:
    wish: Wish
    layout: Layout
    memory: Memory
    draft: bool

    @property
    def fits(self) -> bool:
        return self.memory.requests > 0

    @property
    def nodes(self) -> int:
        return math.ceil(self.wish.count / self.wish.gpu.per_node)

    @property
    def running(self) -> int:
        """Requests of the whole context at once."""
        return min(self.memory.requests, MAX_RUNNING // self.layout.dp) * self.layout.dp

    @property
    def hicache(self) -> bool:
        return self.wish.hicache and self.wish.workload.name != "batch"

    @property
    def lazy_states(self) -> bool:
        """It needs the overlap scheduler, which PP turns off."""
        return self.wish.gpu.family == "amd" and self.layout.pp == 1


def make_plan(wish: Wish) -> Plan:
    """The first layout that fits, or else the one that comes closest."""
    longest, gpu = wish.model.config.max_position_embeddings, wish.gpu
    if not 1024 <= wish.context <= longest:
        raise ServingError(f"--context takes 1,024 to {longest:,} tokens, not {wish.context:,}.")
    if wish.count < 1 or (wish.count > gpu.per_node and wish.count % gpu.per_node):
        raise ServingError(
            f"--count {wish.count} does not fill whole nodes of {gpu.per_node} GPUs. Give a "
            "multiple."
        )
    plans = [_sized(wish, layout) for layout in _candidates(wish)]
    fitting = [plan for plan in plans if plan.fits]
    if not fitting:
        return min(plans, key=lambda plan: plan.memory.shortfall)
    first = fitting[0].layout
    if wish.workload.name != "batch" or first.dcp > 1:
        return fitting[0]
    alike = (plan for plan in fitting if replace(plan.layout, dp=first.dp) == first)
    return max(alike, key=lambda plan: plan.running)


def smallest_that_fits(wish: Wish) -> Plan | None:
    per_node = wish.gpu.per_node
    for count in (*range(1, per_node), *range(per_node, _MOST_GPUS + 1, per_node)):
        try:
            plan = make_plan(replace(wish, count=count, sizes={}))
        except ServingError:
            continue
        if plan.fits:
            return plan
    return None


def _sized(wish: Wish, layout: Layout) -> Plan:
    amd = wish.gpu.family == "amd"
    # Under load, speculation costs more than it saves; but AMD's verified recipes all have it.
    draft = wish.speculation and (amd or wish.workload.name != "batch")
    draft = draft and upstream.has_draft(wish.gpu, layout)
    running_slots = 5 - (amd or layout.pp > 1) - amd
    slots = running_slots + wish.workload.saved_states
    return Plan(
        wish, layout, size_memory(wish.model, wish.gpu, layout, wish.context, slots, draft), draft
    )


def _candidates(wish: Wish) -> list[Layout]:
    sizes, count = wish.sizes, wish.count
    tp, pp = sizes.get("tp"), sizes.get("pp")
    if any(size < 1 or count % size for size in (tp, pp) if size is not None) or (
        tp and pp and tp * pp != count
    ):
        raise ServingError(f"TP times PP must come to --count {count}. Correct --tp or --pp.")
    tps = (
        [tp or count // (pp or 1)]
        if tp or pp
        else [size for size in _TP_SIZES if count % size == 0]
    )
    if not (tp or pp) and tps[0] > wish.gpu.per_node:
        tps = [size for size in tps if size >= wish.gpu.per_node]
    layouts = [replace(layout, **sizes) for size in tps for layout in _with_tp(wish, size)]
    if usable := [layout for layout in layouts if not layout.objection(wish.model)]:
        return usable
    raise ServingError(f"That layout cannot run: {layouts[0].objection(wish.model)}. Change it.")


def _with_tp(wish: Wish, tp: int) -> Iterator[Layout]:
    """In order of preference: SGLang's recipe for this kind of GPU, then what gains more room."""
    family, base = wish.gpu.family, Layout(tp, wish.count // tp)
    dcp = min(tp // wish.sizes.get("dp", 1) or 1, 16)
    moves_experts = wish.placement or wish.record_experts or wish.sizes.get("redundant")
    ep = tp if family == "hopper" or moves_experts else 1
    plain = replace(base, ep=ep)
    shared = replace(plain, dcp=dcp, ep=2 if family == "blackwell" and tp == 8 and ep == 1 else ep)
    if family == "hopper":
        yield plain
        yield from (replace(plain, dp=dp) for dp in (2, 4, 8) if wish.workload.name == "batch")
        yield shared
    elif wish.workload.name == "research" and tp <= 8:
        yield from (plain, shared)
    else:
        yield from (shared, plain)
