"""The `ask` tool."""

from typing import Annotated

from msgspec import Meta

from agent.text.wording import in_one_line
from agent.tools.base import Arguments, Effect, Tool, ToolContext, ToolError, ToolOutput

DESCRIPTION = (
    "Ask the user, and wait. Only for a decision that is theirs, and that would be costly to guess."
)
_MOST_OPTIONS = 8


class AskArguments(Arguments):
    question: str
    options: Annotated[list[str], Meta(description="Short answers")] = []  # noqa: RUF012


async def ask(arguments: AskArguments, context: ToolContext) -> ToolOutput:
    options = tuple(dict.fromkeys(in_one_line(option, 200) for option in arguments.options))
    if not arguments.question.strip() or len(options) > _MOST_OPTIONS or not all(options):
        raise ToolError(f"Give a question, and up to {_MOST_OPTIONS} options that are not empty.")
    return ToolOutput(await context.main_agent("ask the user").ask(arguments.question, options))


ASK = Tool(
    name="ask",
    description=DESCRIPTION,
    arguments=AskArguments,
    effect=Effect.READS,
    run=ask,
    summarise=lambda a: a.question,
)
