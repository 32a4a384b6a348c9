"""Decides which of this package's kernels a plan uses."""

import re
from typing import NamedTuple

from serving.constants import FEATURES_VARIABLE, SELECTION_VARIABLE
from serving.plan.planner import DEFAULT_CONTEXT, ServingPlan
from serving.tuned import KernelSelection, Tuning, current_build


class KernelDecision(NamedTuple):
    selection: KernelSelection | None
    """None leaves every kernel to SGLang."""
    reason: str


def heads_per_gpu(plan: ServingPlan) -> int:
    return plan.inputs.model.config.num_attention_heads * plan.layout.dp // plan.layout.tp


def planned_kernels(plan: ServingPlan) -> KernelDecision:
    inputs, recipe = plan.inputs, plan.recipe
    unchecked = []
    if not recipe.custom_kernels_checked:
        unchecked.append(f"on {recipe.vendor.name.upper()}")
    if plan.layout.dcp > 1:
        unchecked.append("with DCP")
    if plan.draft:
        unchecked.append("with speculation")
    if unchecked:
        reason = f"ours are not checked {' or '.join(unchecked)}"
        if inputs.tuning and recipe.custom_kernels_checked:
            reason += "; `--dcp 1 --no-speculation` lets your tuning count"
        return KernelDecision(None, reason)
    if not inputs.kernels:
        return KernelDecision(None, "as you asked")
    return tuned_kernels(
        inputs.tuning,
        inputs.gpu.name,
        heads_per_gpu(plan),
        without=recipe.custom_kernels_left_out,
        context=inputs.context,
    )


def tuned_kernels(
    tuning: Tuning | None, gpu: str, heads: int, without: tuple[str, ...] = (), context: int = 0
) -> KernelDecision:
    """Selects the kernels that `tuning` found right and faster, if its results apply here."""
    longer = f" --context {context}" if context > DEFAULT_CONTEXT else ""
    command = f"`serve tune --heads {heads}{longer}`"
    if tuning is None or not any(result.heads == heads for result in tuning.results):
        return KernelDecision(None, f"ours stay off until {command} finds them right and faster")
    if gpu not in re.split(r"\W+", tuning.gpu.lower()):
        return KernelDecision(None, f"ours were tuned on {tuning.gpu}; run {command} on this GPU")
    if tuning.build != current_build():
        return KernelDecision(None, f"ours have changed since they were tuned; run {command}")
    selection, held_back = tuning.select(heads, without), ""
    # In a graph it launches for the whole context, however short the requests. SGLang's does not.
    if any(sizes[-1] < context for sizes, _ in selection.points.get("index_decode", ())):
        del selection.points["index_decode"]
        held_back = f"index_decode was timed at a shorter context; run {command}"
    if not selection.points:
        reason = held_back or "`serve tune` found none of ours both right and faster"
        return KernelDecision(None, reason)
    reason = f"{', '.join(selection.points)}, at the sizes where `serve tune` found them faster"
    if held_back:
        reason += f"; {held_back}"
    return KernelDecision(selection, reason)


def with_kernels(environment: dict[str, str], selection: KernelSelection | None) -> dict[str, str]:
    """Adds the variables that make the plugin load the selected kernels."""
    if selection is None:
        return environment
    features = ",".join(filter(None, [environment.get(FEATURES_VARIABLE), "kernels"]))
    return environment | {FEATURES_VARIABLE: features, SELECTION_VARIABLE: selection.encoded()}
