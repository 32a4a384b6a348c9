"""The `web_search` tool."""

from typing import Annotated

from msgspec import Meta

from agent.tools.base import Arguments, Effect, Tool, ToolContext, ToolError, ToolOutput

DESCRIPTION = "Search the web. Fetch results, and cite their URLs."


class WebSearchArguments(Arguments):
    query: Annotated[str, Meta(min_length=1, max_length=1000)]


async def web_search(arguments: WebSearchArguments, context: ToolContext) -> ToolOutput:
    if context.web_search is None:
        raise ToolError("There is no search service. The user can name one in `search_url`.")
    try:
        return ToolOutput(await context.web_search(arguments.query))
    except LookupError as error:
        raise ToolError(f"The search service failed: {error}. Tell the user if it lasts.") from None


TOOLS = (
    Tool(
        name="web_search",
        description=DESCRIPTION,
        arguments=WebSearchArguments,
        effect=Effect.READS,
        run=web_search,
        summarise=lambda a: a.query,
    ),
)
