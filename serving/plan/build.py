"""Builds a plan from the operator's options, and reads the files that they name."""

from dataclasses import dataclass, replace
from pathlib import Path

from serving import weights
from serving.errors import PlanDoesNotFit
from serving.experts.files import read_placement
from serving.plan import upstream
from serving.plan.hardware import find_gpu
from serving.plan.model import ModelShape, load_model
from serving.plan.planner import PlanInputs, ServingPlan, make_plan
from serving.plan.summary import explain_fit
from serving.plan.workloads import find_workload
from serving.tuned import read_tuning


@dataclass(frozen=True, kw_only=True)
class PlanOptions:
    """Holds the options of `serve plan` as they were given: names and paths, not yet looked up."""

    gpu: str
    count: int
    context: int
    typical: int | None
    workload: str
    weights: str | None
    revision: str | None
    draft_revision: str | None
    config: Path | None
    sizes: dict[str, int]
    speculation: bool
    hicache: bool
    placement: Path | None
    record_experts: bool
    extra: tuple[str, ...]
    kernels: bool
    tuning_file: Path | None


def build_plan(options: PlanOptions) -> ServingPlan:
    """Returns the best plan for the options, which may not fit."""
    source = options.weights or upstream.REPOSITORY
    if not weights.is_repository(source):
        source = str(Path(source).expanduser().absolute())
    model = load_model(options.config or _folder_with_config(source, options.revision))
    sizes, placement = dict(options.sizes), None
    if options.placement:
        placement = options.placement.absolute()
        sizes["redundant"] = redundant_experts(placement, model)
    inputs = PlanInputs(
        model=model,
        gpu=find_gpu(options.gpu),
        count=options.count,
        workload=find_workload(options.workload),
        context=options.context,
        typical=options.typical,
        sizes=sizes,
        speculation=options.speculation,
        hicache=options.hicache,
        weights=source,
        revision=options.revision,
        draft_revision=options.draft_revision,
        placement=placement,
        record_experts=options.record_experts,
        extra=options.extra,
        kernels=options.kernels,
        tuning=read_tuning(options.tuning_file) if options.tuning_file else None,
    )
    return make_plan(inputs)


def build_pinned_plan(options: PlanOptions) -> ServingPlan:
    """Returns a plan that can be deployed: it fits, and its repositories are pinned to commits."""
    plan = build_plan(options)
    if not plan.fits:
        raise PlanDoesNotFit(explain_fit(plan))
    inputs = plan.inputs
    if weights.is_repository(inputs.weights):
        commit = weights.pin(inputs.weights, inputs.revision, "--revision")
        inputs = replace(inputs, revision=commit)
    if plan.draft:
        option = "--draft-revision, or pass --no-speculation"
        commit = weights.pin(upstream.DRAFT_REPOSITORY, inputs.draft_revision, option)
        inputs = replace(inputs, draft_revision=commit)
    return replace(plan, inputs=inputs)


def redundant_experts(placement: Path, model: ModelShape) -> int:
    """Returns how many more slots than experts each layer of a placement file has."""
    experts = model.config.num_experts
    return int(read_placement(placement, len(model.layers), experts).shape[1]) - experts


def _folder_with_config(source: str, revision: str | None) -> Path | None:
    folder = weights.local_folder(source, revision)
    return folder if folder and (folder / "config.json").exists() else None
