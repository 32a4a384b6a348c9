"""A server's prompts, as the slash commands /mcp__SERVER__PROMPT."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

from agent.mcp.names import server_of
from agent.mcp.server import McpServer
from agent.text.wording import shorten
from agent.tools.base import ToolContext, ToolError, ToolOutput

if TYPE_CHECKING:
    from mcp import types


def usage_of(prompt: "types.Prompt") -> str:
    """Returns a prompt's arguments and its purpose, in a line."""
    words = [
        a.name.upper() if a.required else f"[{a.name.upper()}]" for a in prompt.arguments or ()
    ]
    purpose = (prompt.description or prompt.title or "").strip().partition("\n")[0]
    return shorten(": ".join(filter(None, [" ".join(words), purpose])), 120)


async def fetch_prompt(
    typed: str, servers: Mapping[str, McpServer], context: ToolContext
) -> ToolOutput:
    """Returns the text and images of the prompt that a command names, or raises ToolError."""
    name, *rest = typed[1:].split(maxsplit=1)
    if (server := servers.get(server_of(name))) is None:
        known = ", ".join(servers) or "none"
        raise ToolError(f"/{shorten(name, 80)} names no MCP server. The servers are: {known}.")
    try:
        prompts = (await server.offer()).prompts
        if name not in prompts:
            known = shorten(", ".join(f"/{each}" for each in prompts), 1000) or "none"
            raise ToolError(f"There is no /{shorten(name, 80)}. That server's prompts: {known}.")
        arguments = _arguments(name, prompts[name], "".join(rest).strip())
        result = await server.prompt(prompts[name].name, arguments)
    finally:
        context.masker.add(server.access.tokens)
    from agent.mcp.results import prompt_output

    output = prompt_output(result, context)
    if rest and not prompts[name].arguments:
        return ToolOutput(f"{output.text}\n\n{rest[0]}", images=output.images)
    return output


def _arguments(name: str, prompt: "types.Prompt", text: str) -> dict[str, str]:
    """Takes NAME=VALUE by name and other words in order. The last argument gets all the rest."""
    wanted = [argument.name for argument in prompt.arguments or ()]
    given = {}
    while text and (free := [each for each in wanted if each not in given]):
        named = re.match(r"([^\s=]+)=", text)
        if named and named[1] in free:
            key, text = named[1], text[named.end() :]
        else:
            key = free[0]
        word = re.match(r'"[^"]*"(?!\S)|\'[^\']*\'(?!\S)|\S*', text)
        assert word
        if len(free) == 1 and word.end() < len(text):
            given[key], text = text, ""
        else:
            is_quoted = len(word[0]) > 1 and word[0][0] == word[0][-1] in "\"'"
            given[key] = word[0][1:-1] if is_quoted else word[0]
            text = text[word.end() :].lstrip()
    if missing := [a.name for a in prompt.arguments or () if a.required and a.name not in given]:
        raise ToolError(f"/{name} needs {missing[0].upper()}. Write /{name} {usage_of(prompt)}")
    return given
