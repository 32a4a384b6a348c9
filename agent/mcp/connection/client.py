"""One connection to a server, through the SDK."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from mcp import Client, types
from mcp.client.oauth import AuthorizationRequiredError, OAuthError
from mcp.shared import exceptions
from pydantic import ValidationError

from agent import __version__
from agent.mcp.access import ServerAccess
from agent.mcp.connection import oauth
from agent.mcp.connection.http import HttpLink
from agent.mcp.connection.leniency import Leniency
from agent.mcp.connection.stdio import StdioLink
from agent.mcp.link import LoginNeeded, McpLink, ServerUnavailable
from agent.mcp.names import tool_names
from agent.mcp.offer import ServerOffer
from agent.mcp.resources import reader_tool
from agent.sandbox.sandbox import Sandbox
from agent.text.escaping import well_formed
from agent.text.wording import shorten
from agent.tools.base import ToolError

T = TypeVar("T")
_MOST_PAGES = 100
_CLOSING_SECONDS = 3
_NO_LOGIN = 'It wants a login (HTTP 401), or else a key in its "headers".'

# The SDK's log would put a server's words on the terminal, unescaped.
for _name in ("mcp", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())
    logging.getLogger(_name).propagate = False


class Forgotten(ServerUnavailable):
    """The server no longer knows this connection, so it did not act on the request."""


class McpConnection:
    """A connection to one server.

    A task of its own holds the SDK's client, whose failures would otherwise cancel whoever opened
    it.
    """

    def __init__(self, access: ServerAccess, sandbox: Sandbox, confined: bool) -> None:
        self._entry = entry = access.entry
        self._folders = sandbox.spec.folders
        self._leniency = Leniency()
        self.link: McpLink = HttpLink(access) if entry.url else StdioLink(entry, sandbox, confined)
        self.instructions = ""
        self._opened = asyncio.Event()
        self._closing = asyncio.Event()
        self._holder: asyncio.Task[Exception | None] | None = None

    @property
    def usable(self) -> bool:
        held = self._holder is not None and not self._holder.done()
        return held and self._opened.is_set() and not (self.link.broken or self._closing.is_set())

    async def open(self) -> None:
        self._holder = asyncio.create_task(self._hold())
        await self._while_held(self._opened.wait(), "startup_timeout_sec")

    async def offer(self, server: str) -> ServerOffer:
        """Lists all that the server has. Only a failure to list its tools is raised."""
        client, left_out = self._client, self._leniency.left_out
        has = client.server_capabilities
        left_out.clear()
        tools: list[types.Tool] = []
        if has.tools is not None:
            listing = _all_pages(client.list_tools, "tools")
            tools = await self._while_held(listing, "startup_timeout_sec")
        prompts, resources, templates = await asyncio.gather(
            self._extras(has.prompts, client.list_prompts, "prompts"),
            self._extras(has.resources, client.list_resources, "resources"),
            self._extras(has.resources, client.list_resource_templates, "resource_templates"),
        )
        reader = reader_tool({tool.name for tool in tools})
        if resources or templates:
            tools.append(reader)
        tools = [tool for tool in tools if self._entry.offers(tool.name)]
        names = tool_names(server, {tool.name for tool in tools})
        commands = tool_names(server, {prompt.name for prompt in prompts})
        return ServerOffer(
            tools={names[tool.name]: tool for tool in tools},
            prompts={commands[prompt.name]: prompt for prompt in prompts},
            resources=[*resources, *templates],
            reader=names.get(reader.name, ""),
            left_out=list(dict.fromkeys(left_out)),
        )

    async def read(self, uri: str) -> types.ReadResourceResult:
        return await self._while_held(self._client.read_resource(uri), "tool_timeout_sec")

    async def prompt(self, name: str, arguments: dict[str, str]) -> types.GetPromptResult:
        return await self._while_held(self._client.get_prompt(name, arguments), "tool_timeout_sec")

    async def call(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        return await self._while_held(self._client.call_tool(name, arguments), "tool_timeout_sec")

    async def close(self) -> None:
        self._closing.set()
        if self._holder:
            if self._opened.is_set():
                await asyncio.wait([self._holder], timeout=_CLOSING_SECONDS)
            self._holder.cancel()
            await asyncio.wait([self._holder], timeout=_CLOSING_SECONDS)

    async def _hold(self) -> Exception | None:
        try:
            async with Client(
                self.link.streams(),
                client_info=types.Implementation(name="kimi-agent", version=__version__),
                validate_tool_results=False,  # The work is done by then, and the model can judge.
                list_roots_callback=self._roots,
                middleware=[self._leniency],
                cache=None,
            ) as self._client:
                self.instructions = self._client.instructions or ""
                self._opened.set()
                await self._closing.wait()
        except Exception as error:
            return error
        return None

    async def _roots(self, context: object) -> types.ListRootsResult:
        """Returns the workspace and the added folders, which have the same paths in the sandbox."""
        roots = [
            {"uri": folder.as_uri(), "name": well_formed(folder.name)} for folder in self._folders
        ]
        return types.ListRootsResult.model_validate({"roots": roots})

    async def _extras(
        self, capability: object, request: Callable[..., Awaitable[Any]], field: str
    ) -> list[Any]:
        """Lists prompts or resources. The tools must work even if that fails, or never ends."""
        if capability is None:
            return []
        listing = asyncio.wait_for(_all_pages(request, field), self._entry.startup_timeout_sec)
        outcome = await _outcome(listing)
        if not isinstance(outcome, Exception):
            return outcome
        if not (
            isinstance(outcome, exceptions.MCPError) and outcome.code == types.METHOD_NOT_FOUND
        ):
            why = shorten(str(outcome).partition("\n")[0], 200) or "no answer came"
            self._leniency.left_out.append(f"Its {field.replace('_', ' ')} cannot be listed: {why}")
        return []

    async def _while_held(self, work: Coroutine[Any, Any, T], limit: str) -> T:
        """Awaits `work` while the connection lasts, within the entry's time limit named `limit`.

        It raises ServerUnavailable, or ToolError if the server only refuses this request.
        """
        assert self._holder
        task, seconds = asyncio.create_task(_outcome(work)), getattr(self._entry, limit)
        both: list[asyncio.Task[Any]] = [task, self._holder]
        try:
            done, _ = await asyncio.wait(both, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            task.cancel()  # The SDK then tells the server to stop.
        if not done:
            waited = f'No answer came in {seconds:g} s. "{limit}" sets that limit.'
            diagnosis = await self.link.diagnosis()
            self._closing.set()  # It may be stuck, and would hold up every later call.
            raise ServerUnavailable(f"{waited}\n{diagnosis}".strip())
        outcome = task.result() if task in done else self._holder.result() or EOFError()
        if isinstance(outcome, Exception):
            raise await self._explain(outcome)
        return outcome

    async def _explain(self, error: Exception) -> ToolError:
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, ServerUnavailable):
            return error
        if isinstance(error, AuthorizationRequiredError):
            needs_more = error.reason == "insufficient_scope"
            return LoginNeeded(oauth.explain(error) if needs_more else _NO_LOGIN)
        if isinstance(error, OAuthError):
            return ServerUnavailable(oauth.explain(error))
        closed = isinstance(error, exceptions.ConnectionClosedError | EOFError)
        words = "" if closed else shorten(str(error) or type(error).__name__, 2000)
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            words = (
                f"Its answer is not valid MCP: {'.'.join(map(str, first['loc']))}: {first['msg']}."
            )
        refused = isinstance(error, exceptions.MCPError | ValidationError) and not closed
        forgotten = isinstance(error, exceptions.SessionNotFoundError)
        diagnosis = await self.link.diagnosis()
        if refused and self.usable and not forgotten:
            return ToolError(f"{words}\n{diagnosis}".strip() if self._entry.url else words)
        self._closing.set()
        parts = [diagnosis or words] if self._entry.url else [words, diagnosis]
        message = "\n".join(filter(None, parts)) or "It closed the connection."
        return Forgotten(message) if forgotten else ServerUnavailable(message)


async def _all_pages(request: Callable[..., Awaitable[Any]], field: str) -> list[Any]:
    items, cursor = [], None
    for _ in range(_MOST_PAGES):
        page = await request(cursor=cursor)
        items += getattr(page, field)
        if not (cursor := page.next_cursor):
            break
    return items


async def _outcome(work: Awaitable[T]) -> T | Exception:
    """Returns the work's result or its exception.

    If it were raised and nobody awaited the task, asyncio would print it.
    """
    try:
        return await work
    except Exception as error:
        return error
