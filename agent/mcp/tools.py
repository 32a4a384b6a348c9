"""What the model calls: mcp__SERVER, which loads that server's tools, and those tools.

Both are made from their names alone, so they work the same after a resume or an undo.
"""

import asyncio
import difflib
import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Meta

from agent.mcp.names import server_of
from agent.mcp.schemas import repair, without_added_nulls
from agent.mcp.server import McpServer
from agent.text.wording import shorten
from agent.tools.base import AnyTool, Arguments, Effect, Tool, ToolContext, ToolError, ToolOutput
from agent.tools.schema import Verbatim

if TYPE_CHECKING:
    from mcp import types

Declare = Callable[[list[dict[str, Any]]], None]

# Up to this many characters, another step to choose among them would cost more than it saves.
_LOADED_WHOLE = 10_000
_RESTARTED = "[The server was started again, so what it held in memory is gone.]\n"


class LoadArguments(Arguments):
    tools: Annotated[list[str], Meta(description="Names to load. Omit at first.")] = []  # noqa: RUF012


def find_tool(name: str, servers: Mapping[str, McpServer], declare: Declare) -> AnyTool:
    """Makes the tool of that name. `declare` adds tools to the conversation."""
    server = servers.get(server_of(name))
    if server is None:
        return Tool(
            name=name,
            description="",
            arguments=Verbatim,
            effect=Effect.READS,
            run=partial(_absent, name, servers),
            summarise=_summary,
        )
    if name == f"mcp__{server.config.name}":
        purpose = shorten(server.config.entry.description, 300)
        return Tool(
            name=name,
            description=f"Load the tools of the MCP server {server.config.name}. {purpose}".strip(),
            arguments=LoadArguments,
            effect=Effect.INSPECTS if server.config.in_sandbox else Effect.READS,
            run=partial(_load, server, declare),
            summarise=lambda arguments: ", ".join(arguments.tools) or "load its tools",
        )
    # Only the sandbox can make a call harmless in plan mode. `readOnlyHint` is a mere claim.
    effect = Effect.EXECUTES if server.config.in_sandbox else Effect.WRITES
    return Tool(
        name=name,
        description="",
        arguments=Verbatim,
        effect=effect,
        run=partial(_call, server, declare, name),
        summarise=_summary,
    )


def first_line(tool: "types.Tool") -> str:
    return shorten((tool.description or tool.title or "").strip().partition("\n")[0], 120)


def _summary(arguments: Verbatim) -> str:
    """Shows the arguments uncut, since this is what the user approves."""
    return json.dumps(arguments.values, ensure_ascii=False)


def _declaration(name: str, tool: "types.Tool") -> dict[str, Any]:
    description = shorten((tool.description or tool.title or tool.name).strip(), 4000)
    function = {"name": name, "description": description, "parameters": repair(tool.input_schema)}
    return {"type": "function", "function": function}


async def _load(
    server: McpServer, declare: Declare, arguments: LoadArguments, context: ToolContext
) -> ToolOutput:
    offer = await server.offer()
    from agent.mcp.results import bounded

    tools = offer.tools
    names = {tool.name: name for name, tool in tools.items()} | {name: name for name in tools}
    names = {name.split("__", 2)[2]: name for name in tools} | names
    if unknown := [name for name in arguments.tools if name not in names]:
        raise _unknown(unknown[0], server, tools)
    chosen = dict.fromkeys(names[name] for name in arguments.tools) or tools
    declarations = [_declaration(name, tools[name]) for name in chosen]
    size = len(json.dumps(declarations, ensure_ascii=False))
    if arguments.tools and size > context.output_limit * 2:
        raise ToolError(f"Not loaded: that is {size:,} characters of tools. Choose fewer.")
    if not tools:
        lines = ["This server has no tools."]
    elif arguments.tools or size <= min(_LOADED_WHOLE, context.output_limit):
        declare(declarations)
        lines = [f"Loaded: {', '.join(chosen)}."]
    else:
        room = context.output_limit * 3 // 4 // len(tools)  # So that every name is shown.
        lines = [f"It has {len(tools)} tools. Call this again with those you need as `tools`."]
        for name, tool in tools.items():
            short = name.split("__", 2)[2]
            lines.append(f"{short}: {first_line(tool)}"[: max(room, len(short))])
    lines += offer.left_out
    if server.instructions and not arguments.tools:
        lines.append(f"The server says: {shorten(server.instructions, 4000)}")
    context.masker.add(server.access.tokens)
    return ToolOutput(bounded("\n".join(lines), context))


async def _call(
    server: McpServer, declare: Declare, name: str, arguments: Verbatim, context: ToolContext
) -> ToolOutput:
    tools = (await server.offer(afresh=False)).tools
    from agent.mcp.results import as_output

    if name not in tools:  # The server may have added it since.
        tools = (await server.offer()).tools
    if name not in tools:
        raise _unknown(name, server, tools)
    declare([_declaration(name, tools[name])])  # AGENTS.md may have named it before any loading.
    values = without_added_nulls(tools[name].input_schema, arguments.values)
    try:
        if name == server.offered.reader:
            result = await _read_resource(server, values.get("uri"))
        else:
            result = await server.call(tools[name].name, values)
    finally:
        context.masker.add(server.access.tokens)  # The call may have refreshed them.
    output = await asyncio.to_thread(as_output, result, context)
    notes = context.sandbox.take_problems() if server.config.in_sandbox else []
    text = "\n".join([output.text, *(f"[{note}]" for note in notes)])
    return replace(output, text=_RESTARTED + text if server.take_restart() else text)


async def _read_resource(server: McpServer, uri: object) -> "types.CallToolResult":
    from agent.mcp.resources import as_listing, as_result

    if uri:
        return as_result(await server.read(str(uri)))
    return as_listing((await server.offer()).resources)


async def _absent(name: str, servers: Mapping[str, McpServer], *_: object) -> ToolOutput:
    raise ToolError(
        f"This session has no MCP server {shorten(server_of(name), 80)!r}. "
        f"It has: {', '.join(servers) or 'none'}. The user can see why with `kimi-agent mcp`."
    )


def _unknown(name: str, server: McpServer, tools: Mapping[str, object]) -> ToolError:
    loader = f"mcp__{server.config.name}"
    short = [tool.removeprefix(f"{loader}__") for tool in tools]
    near = difflib.get_close_matches(name.removeprefix(f"{loader}__")[:200], short, 3)
    advice = f"Did you mean {' or '.join(f'{loader}__{n}' for n in near)}? " if near else ""
    return ToolError(f"There is no tool {shorten(name, 80)!r}. {advice}{loader} lists them.")
