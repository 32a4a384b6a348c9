"""The `access` tool."""

from typing import Annotated, Literal

from msgspec import Meta

from agent.tools.base import Arguments, Effect, Tool, ToolContext, ToolOutput

DESCRIPTION = (
    "Ask the user for an HTTP `host`, a TCP `service`, a `folder`, a `port` of yours in their "
    "browser, or as a last resort one `command` on their machine."
)


class AccessArguments(Arguments):
    kind: Literal["host", "service", "folder", "port", "command"]
    target: Annotated[str, Meta(description="HOST, [HOST:]PORT, a path, PORT, or a bash command")]
    reason: Annotated[str, Meta(pattern=r"\S")]


async def access(arguments: AccessArguments, context: ToolContext) -> ToolOutput:
    return await context.main_agent("ask for access").request_access(arguments, context)


TOOLS = (
    Tool(
        name="access",
        description=DESCRIPTION,
        arguments=AccessArguments,
        effect=Effect.ASKS,
        run=access,
        summarise=lambda a: f"{a.kind} {a.target}",
    ),
)
