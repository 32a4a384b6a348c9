"""The `plan` tool."""

from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta

from agent.text.wording import in_one_line
from agent.tools.base import Arguments, Effect, Tool, ToolContext, ToolError, ToolOutput

DESCRIPTION = (
    "For long work, show the user your plan. Resend it whole, beside other calls, as it changes."
)
_MOST_STEPS = 50


class PlanArguments(Arguments):
    steps: list[str]
    done: Annotated[int, Meta(ge=0, description="How many are finished")] = 0


def checklist(steps: Sequence[str], done: int) -> str:
    return "\n".join(f"[{'x' if n < done else ' '}] {step}" for n, step in enumerate(steps))


async def plan(arguments: PlanArguments, context: ToolContext) -> ToolOutput:
    steps = tuple(in_one_line(step, 200) for step in arguments.steps)
    if len(steps) > _MOST_STEPS or arguments.done > len(steps) or not all(steps):
        raise ToolError(
            f"Give up to {_MOST_STEPS} steps, none empty, and a `done` no higher than their number."
        )
    context.main_agent("keep a plan").set_plan(steps, arguments.done)
    return ToolOutput(checklist(steps, arguments.done) or "The plan is cleared.")


PLAN = Tool(
    name="plan",
    description=DESCRIPTION,
    arguments=PlanArguments,
    effect=Effect.READS,
    run=plan,
    summarise=lambda a: f"{a.done} of {len(a.steps)} done",
)
