"""A plan as `serve plan --json` prints it."""

from dataclasses import asdict, replace
from typing import Any

from serving.plan import upstream
from serving.plan.arguments import arguments, choices, environment, host_bytes_per_node, placing
from serving.plan.planner import Plan, make_plan, smallest_that_fits

_GB = 10**9


def summarise(plan: Plan, hourly_cost: float | None, host: str, port: int) -> dict[str, Any]:
    wish, memory = plan.wish, plan.memory
    argv = [*arguments(plan), *placing(plan.nodes, host, port)]
    smallest = None if plan.fits else smallest_that_fits(wish)
    output, total = wish.workload.break_even(hourly_cost or 0)
    scaled = wish.gpu.family != "blackwell"
    return {
        "fits": plan.fits,
        "reason": reason(plan),
        "argv": argv if plan.fits else [],
        "env": environment(plan) if plan.fits else {},
        "kv_bytes_per_token": wish.model.kv_bytes_per_token(wish.model.layers, scaled),
        "max_running_requests": plan.running,
        "estimated": True,
        "config": wish.model.origin,
        "gpu": wish.gpu.name,
        "count": wish.count,
        "nodes": plan.nodes,
        "context": wish.context,
        "workload": wish.workload.name,
        "layout": asdict(plan.layout),
        "upstream": upstream.status_of(wish.gpu, plan.layout),
        "memory": {
            "total": memory.total,
            "weights": memory.weights,
            "cache": max(0, memory.pool) - memory.state_pool,
            "state": memory.state_pool,
            "reserved": memory.reserved,
        },
        "state_bytes_per_slot": memory.slot,
        "host_bytes_per_node": host_bytes_per_node(plan),
        "shortfall_bytes_per_gpu": memory.shortfall,
        "smallest_count": smallest.wish.count if smallest else None,
        "choices": [
            {"topic": c.topic, "value": c.value, "reason": c.reason}
            for c in choices(plan)
            if plan.fits
        ],
        "break_even": None
        if hourly_cost is None
        else {"output_tokens_per_second": round(output, 1), "tokens_per_second": round(total)},
    }


def reason(plan: Plan) -> str:
    wish, memory = plan.wish, plan.memory
    setup = f"{wish.count} x {wish.gpu.name.upper()}"
    if plan.fits:
        return f"{setup} fits, with room for {plan.running} x {wish.context:,} tokens at once."
    what = (
        "the weights alone do not fit"
        if memory.pool < 0
        else f"one request of {wish.context:,} tokens does not fit"
    )
    short = memory.shortfall / _GB
    text = (
        f"On {setup}, {what}: {short:,.1f} GB short on each GPU, {short * wish.count:,.0f} GB in "
        "all."
    )
    if smallest := smallest_that_fits(wish):
        lead = "With no parallel size fixed, the" if wish.sizes else "The"
        gpus = f"{smallest.wish.count} x {wish.gpu.name.upper()}"
        text += f" {lead} smallest set-up that fits is {gpus}."
    shorter = (wish.context >> n for n in range(1, 11) if wish.context >> n >= 1024)
    if context := next((c for c in shorter if make_plan(replace(wish, context=c)).fits), None):
        text += f" With --context {context}, this one does."
    return text
