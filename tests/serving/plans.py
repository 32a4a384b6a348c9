"""Makes the plans that several test files need."""

import functools

from serving.plan.hardware import GPUS
from serving.plan.model import load_model
from serving.plan.planner import PlanInputs, make_plan
from serving.plan.workloads import WORKLOADS

MODEL = load_model(None)


def plan_inputs(gpu="h200", count=16, workload="agent", **more):
    return PlanInputs(MODEL, GPUS[gpu], count, WORKLOADS[workload], **more)


@functools.cache
def grid():
    return tuple(_grid())


def _grid():
    for gpu in GPUS:
        for count in (8, 16, 24, 32, 64):
            for workload in WORKLOADS:
                for context in (32_768, 262_144, 1_048_576):
                    if (plan := make_plan(plan_inputs(gpu, count, workload, context=context))).fits:
                        yield plan
