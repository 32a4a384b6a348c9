"""Summarises a plan in the form that `serve plan --json` prints."""

from dataclasses import asdict, replace
from typing import Any

from serving.errors import ServingError
from serving.plan.arguments import arguments, environment, node_arguments
from serving.plan.choices import choices
from serving.plan.planner import (
    MIN_CONTEXT,
    ServingPlan,
    make_plan,
    ranked_plans,
    smallest_that_fits,
)
from serving.plan.ranking import CLOSE
from serving.plan.team import TeamEstimate

_GB = 10**9


def summarise(
    plan: ServingPlan,
    hourly_cost: float | None,
    host: str,
    port: int,
    team: TeamEstimate | None = None,
) -> dict[str, Any]:
    inputs, memory = plan.inputs, plan.memory
    argv = [*arguments(plan), *node_arguments(plan.nodes, host, port)]
    smallest = None if plan.fits else smallest_that_fits(inputs)
    break_even = None
    if hourly_cost is not None:
        output, total = inputs.workload.break_even(hourly_cost)
        break_even = {
            "output_tokens_per_second": round(output, 1),
            "tokens_per_second": round(total),
        }
    chosen = choices(plan) if plan.fits else []
    scaled = plan.recipe.scaled_cache
    return {
        "fits": plan.fits,
        "reason": explain_fit(plan),
        "argv": argv if plan.fits else [],
        "env": environment(plan) if plan.fits else {},
        "kv_bytes_per_token": inputs.model.kv_bytes_per_token(inputs.model.layers, scaled),
        "max_running_requests": plan.running,
        "full_context_requests": plan.full_context_requests,
        "replicas": team.replicas if team else int(plan.fits),
        "estimated": True,
        "config": inputs.model.origin,
        "gpu": inputs.gpu.name,
        "count": inputs.count,
        "nodes": plan.nodes,
        "context": inputs.context,
        "typical_tokens": inputs.typical_tokens,
        "workload": inputs.workload.name,
        "layout": asdict(plan.layout),
        "upstream": plan.merits.status,
        "layouts": _layouts(plan) if plan.fits else [],
        "memory": {
            "total": memory.total,
            "weights": memory.weights,
            "cache": max(0, memory.pool) - memory.state_pool,
            "state": memory.state_pool,
            "reserved": memory.reserved,
        },
        "state_bytes_per_slot": memory.slot,
        "state_slots": memory.state_slots * plan.layout.dp,
        "cache_tokens": plan.cache_tokens,
        "host_bytes_per_node": plan.host_bytes_per_node,
        "shortfall_bytes_per_gpu": memory.shortfall,
        "smallest_count": smallest.inputs.count if smallest else None,
        "better_count": _better_count(plan),
        "choices": [{"topic": c.topic, "value": c.value, "reason": c.reason} for c in chosen],
        "break_even": break_even,
        "team": asdict(team) if team else None,
    }


def _better_count(plan: ServingPlan) -> int | None:
    """Returns a number of GPUs whose replicas would clearly outscore one replica of them all."""
    inputs = plan.inputs
    if not plan.fits or inputs.sizes:
        return None
    for count in reversed(range(inputs.gpu.per_node, inputs.count, inputs.gpu.per_node)):
        if inputs.count % count:
            continue
        try:
            smaller = make_plan(replace(inputs, count=count))
        except ServingError:  # No layout can use this many GPUs.
            continue
        if CLOSE * smaller.merits.score * (inputs.count // count) > plan.merits.score:
            return count
    return None


def _layouts(best: ServingPlan) -> list[dict[str, Any]]:
    plans = ranked_plans(best.inputs)
    if all(plan.merits.score <= best.merits.score for plan in plans):
        why_best = "chosen: the highest score"
    else:
        why_best = "chosen: near the highest score, at less risk"
    return [
        {
            "layout": asdict(plan.layout),
            "max_running_requests": plan.running,
            "full_context_requests": plan.full_context_requests,
            "pace": round(plan.merits.pace, 3),
            "score": round(plan.merits.score, 1),
            "upstream": plan.merits.status,
            "reason": plan.merits.why_behind(best.merits) if place else why_best,
        }
        for place, plan in enumerate(plans)
    ]


def explain_fit(plan: ServingPlan) -> str:
    """Says how much fits, or else how much is missing and what would fit."""
    inputs, memory = plan.inputs, plan.memory
    setup = f"{inputs.count} x {inputs.gpu.name.upper()}"
    if plan.fits:
        return (
            f"{setup} fits, with room for an estimated {plan.running} x {inputs.typical_tokens:,} "
            f"tokens at once, or {plan.full_context_requests} x {inputs.context:,}."
        )
    what = (
        "the weights alone do not fit"
        if memory.pool < 0
        else f"one request of {inputs.context:,} tokens does not fit"
    )
    short = memory.shortfall / _GB
    text = (
        f"On {setup}, {what}: {short:,.1f} GB short on each GPU, {short * inputs.count:,.0f} GB in "
        "all."
    )
    if smallest := smallest_that_fits(inputs):
        lead = "With no parallel size fixed, the" if inputs.sizes else "The"
        gpus = f"{smallest.inputs.count} x {inputs.gpu.name.upper()}"
        text += f" {lead} smallest set-up that fits is {gpus}."
    context = inputs.context // 2
    while context >= max(MIN_CONTEXT, inputs.typical or 0):
        if make_plan(replace(inputs, context=context)).fits:
            return f"{text} With --context {context}, this one does."
        context //= 2
    return text
