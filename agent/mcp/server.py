"""A session's server: started when first needed, and again whenever it has gone."""

import asyncio
import contextlib
import importlib
import logging
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from agent.mcp.access import ServerAccess
from agent.mcp.config import ServerConfig
from agent.mcp.link import LoginNeeded, ServerUnavailable
from agent.mcp.offer import ServerOffer
from agent.sandbox.network.policy import Blocked
from agent.sandbox.sandbox import Sandbox
from agent.storage.paths import Home
from agent.text.escaping import printable
from agent.tools.base import ToolError

if TYPE_CHECKING:
    from mcp import types

    from agent.mcp.connection.client import McpConnection

logger = logging.getLogger(__name__)

T = TypeVar("T")
ServerState = Literal["idle", "ready", "needs_login", "failed"]


class McpServer:
    def __init__(
        self, config: ServerConfig, sandbox: Sandbox, home: Home, tell: Callable[[str], None]
    ) -> None:
        """Raises ServerUnavailable if the server could never start. `tell` reaches the user."""
        self.config = config
        self.instructions = ""
        self.offered = ServerOffer()
        """What it offered when it was last asked."""
        self.problem = ""
        """Why it last failed, unless it has worked since."""
        self.on_new_prompts: Callable[[], None] = lambda: None
        self._sandbox = sandbox
        self._tell = tell
        spec = sandbox.spec
        try:
            self.access = ServerAccess(
                config, home=home, workspace=spec.workspace, passed=spec.env, policy=sandbox.policy
            )
        except ValueError as error:
            raise self._left_out(str(error)) from None
        if config.in_sandbox and not sandbox.backend.isolated:
            raise self._left_out(
                "it may run only in a sandbox. Choose one with --sandbox, or, to run it on this "
                "machine, put it in your own mcp.json."
            )
        self._lock = asyncio.Lock()
        self._connection: McpConnection | None = None
        self._has_run = self._restarted = self._is_listed = self._needs_login = False
        self._told = ""

    @property
    def state(self) -> ServerState:
        if self.problem:
            return "needs_login" if self._needs_login else "failed"
        return "ready" if self._connection and self._connection.usable else "idle"

    def take_restart(self) -> bool:
        """Tells whether the server was restarted, and so lost its state, since the last call."""
        restarted, self._restarted = self._restarted, False
        return restarted

    async def offer(self, afresh: bool = True, quietly: bool = False) -> ServerOffer:
        """Starts the server if need be. With `quietly`, the caller tells the user of a failure."""
        with self._reporting("is not available", quietly):
            connection = await self._connect()
            if afresh or not self._is_listed:
                before = self.offered
                try:
                    self.offered = await connection.offer(self.config.name)
                except ServerUnavailable:
                    raise
                except ToolError as error:
                    raise ServerUnavailable(str(error)) from None
                self._is_listed = True
                if self.offered.prompts != before.prompts:
                    self.on_new_prompts()
        return self.offered

    async def call(self, name: str, arguments: dict[str, Any]) -> "types.CallToolResult":
        """Calls a tool by the server's own name for it."""
        with self._reporting("failed during a call, which may have had its effect"):
            return await self._ask(lambda connection: connection.call(name, arguments))

    async def read(self, uri: str) -> "types.ReadResourceResult":
        with self._reporting("is not available"):
            return await self._ask(lambda connection: connection.read(uri))

    async def prompt(self, name: str, arguments: dict[str, str]) -> "types.GetPromptResult":
        with self._reporting("is not available"):
            return await self._ask(lambda connection: connection.prompt(name, arguments))

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.close()

    async def _ask(self, request: Callable[["McpConnection"], Awaitable[T]]) -> T:
        """Only a request that certainly did nothing is sent again."""
        from agent.mcp.connection.client import Forgotten

        try:
            return await request(await self._connect())
        except Forgotten:
            logger.info("The MCP server %s forgot its session; retrying", self.config.name)
            return await request(await self._connect())

    async def _connect(self) -> "McpConnection":
        async with self._lock:
            if self._connection and self._connection.usable:
                await self._connection.link.admit()
                return self._connection
            await self.close()
            # The SDK takes a second to load, and the session must stay responsive.
            client = await asyncio.to_thread(importlib.import_module, "agent.mcp.connection.client")
            connection: McpConnection = client.McpConnection(
                self.access, self._sandbox, self.config.confined
            )
            await connection.link.admit()
            self._connection, self._is_listed = connection, False
            try:
                await connection.open()
            except BaseException:
                await self.close()
                raise
            logger.info("Started the MCP server %s %s", self.config.name, self.config.whereabouts)
            self._restarted, self._has_run = self._has_run, True
            self.instructions, self._told = connection.instructions, ""
            return connection

    @contextlib.contextmanager
    def _reporting(self, what: str, quietly: bool = False) -> Iterator[None]:
        try:
            yield
        except (ServerUnavailable, Blocked) as error:
            config, problem = self.config, str(error)
            self._needs_login = isinstance(error, LoginNeeded)
            if self._needs_login:
                what = "needs the user to log in"
                problem = f"{problem}\nIn a terminal, run: kimi-agent mcp login {config.name}"
            self.problem = printable(self.access.masker(problem.strip()))
            message = printable(
                f"The MCP server {config.name} ({config.origin}) {what}. {self.problem}"
            )
            logger.warning("%s", message)
            if message != self._told and not quietly:
                self._told = message
                self._tell(message)
            raise ServerUnavailable(message) from None
        self.problem = ""

    def _left_out(self, why: str) -> ServerUnavailable:
        message = f'{self.config.origin}: the MCP server "{self.config.name}" is left out: {why}'
        logger.warning("%s", message)
        return ServerUnavailable(message)
