"""Which of this package's kernels a plan uses."""

import re

from serving.plan.planner import DEFAULT_CONTEXT, Plan
from serving.plugin import FEATURES_VARIABLE
from serving.tune.results import SELECTION_VARIABLE, Selection, Tuning, current_build


def heads_per_gpu(plan: Plan) -> int:
    return plan.wish.model.config.num_attention_heads * plan.layout.dp // plan.layout.tp


def planned_kernels(plan: Plan) -> tuple[Selection | None, str]:
    """And why."""
    wish = plan.wish
    unchecked = {"on AMD": wish.gpu.family == "amd", "with DCP": plan.layout.dcp > 1}
    unchecked["with speculation"] = plan.draft
    if where := [name for name, applies in unchecked.items() if applies]:
        return None, f"ours are not checked {' or '.join(where)}"
    if not wish.kernels:
        return None, "as you asked"
    # On Blackwell, SGLang's cache has another layout and its attention another entry point.
    without = () if wish.gpu.family == "hopper" else ("attention",)
    return tuned_kernels(wish.tuning, wish.gpu.name, heads_per_gpu(plan), without, wish.context)


def tuned_kernels(
    tuning: Tuning | None, gpu: str, heads: int, without: tuple[str, ...] = (), context: int = 0
) -> tuple[Selection | None, str]:
    longer = f" --context {context}" if context > DEFAULT_CONTEXT else ""
    command = f"`serve tune --heads {heads}{longer}`"
    if tuning is None or not any(result.heads == heads for result in tuning.results):
        return None, f"ours stay off until {command} finds them right and faster"
    if gpu not in re.split(r"\W+", tuning.gpu.lower()):
        return None, f"ours were tuned on {tuning.gpu}; run {command} on this GPU"
    if tuning.build != current_build():
        return None, f"ours have changed since they were tuned; run {command}"
    selection, held_back = tuning.select(heads, without), ""
    # In a graph it launches for the whole context, however short the requests. SGLang's does not.
    if any(sizes[-1] < context for sizes, _ in selection.points.get("index_decode", ())):
        del selection.points["index_decode"]
        held_back = f"index_decode was timed at a shorter context; run {command}"
    if not selection.points:
        return None, held_back or "`serve tune` found none of ours both right and faster"
    why = f"{', '.join(selection.points)}, at the sizes where `serve tune` found them faster"
    return selection, f"{why}; {held_back}" if held_back else why


def with_kernels(environment: dict[str, str], selection: Selection | None) -> dict[str, str]:
    if selection is None:
        return environment
    features = ",".join(filter(None, [environment.get(FEATURES_VARIABLE), "kernels"]))
    return environment | {FEATURES_VARIABLE: features, SELECTION_VARIABLE: selection.encoded()}
