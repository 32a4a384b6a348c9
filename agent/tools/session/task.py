"""The `task` tool."""

from typing import Annotated

from msgspec import Meta

from agent.tools.base import Arguments, Effect, Tool, ToolContext, ToolError, ToolOutput

DESCRIPTION = (
    "Give self-contained work, such as a wide search, to a subagent, and get only "
    "its report. It knows this conversation and can only read. Several can run at once."
)


class TaskArguments(Arguments):
    prompt: str
    fresh: Annotated[bool, Meta(description="It knows only the prompt, and thinks less")] = False
    write: Annotated[bool, Meta(description="It may also edit and run commands, alone")] = False
    parallel: Annotated[
        bool, Meta(description="It writes in its own copy, beside others; merged after")
    ] = False

    @property
    def may_change(self) -> bool:
        return self.write or self.parallel


async def task(arguments: TaskArguments, context: ToolContext) -> ToolOutput:
    if not arguments.prompt.strip():
        raise ToolError("The prompt is empty. Say what the subagent should do and report.")
    return await context.main_agent("start subagents").delegate(arguments, context)


TASK = Tool(
    name="task",
    description=DESCRIPTION,
    arguments=TaskArguments,
    effect=lambda arguments: Effect.WRITES if arguments.may_change else Effect.READS,
    run=task,
    summarise=lambda arguments: arguments.prompt,
)
