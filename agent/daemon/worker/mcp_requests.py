"""What clients can ask about a session's MCP servers."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from agent.config.layers import project_request
from agent.config.trust import load_decisions
from agent.context.masking import masked
from agent.errors import UsageError
from agent.protocol import methods
from agent.protocol.wire import Json
from agent.session.controller import SessionController
from agent.text.escaping import well_formed
from agent.text.wording import shorten

if TYPE_CHECKING:
    from agent.core.agent import Agent


class McpRequests:
    def __init__(self, controller: Callable[[], SessionController]) -> None:
        self._controller = controller
        self.handlers = {"session.mcp": self._list, "session.mcp_connect": self._connect}

    async def _list(self, params: methods.Nothing) -> Json:
        from agent.mcp.status import status_of

        agent = await self._agent()
        servers = agent.runtime.servers
        listed = {
            "servers": [status_of(server) for server in servers.values()],
            "problems": [*map(well_formed, servers.problems)],
            "untrusted": self._untrusted_files(),
        }
        return masked(listed, agent.conversation.masker)

    async def _connect(self, params: methods.McpConnect) -> Json:
        from agent.mcp.names import server_name
        from agent.mcp.status import try_server

        agent = await self._agent()
        servers = agent.runtime.servers
        if (server := servers.get(server_name(params.name))) is None:
            raise UsageError(
                f"There is no MCP server {shorten(params.name, 60)!r}. "
                f"The servers are: {', '.join(servers) or 'none'}."
            )
        if params.restart and server.state == "ready":
            if self._controller().turn_running:
                raise UsageError("Cannot reconnect while a turn runs. Wait, or interrupt it.")
            await server.close()
        return {"server": masked(await try_server(server), agent.conversation.masker)}

    async def _agent(self) -> "Agent":
        controller = self._controller()
        agent = await controller.current_agent()
        if not controller.turn_running:
            await agent.runtime.servers.reload()
        return agent

    def _untrusted_files(self) -> list[str]:
        home, options = self._controller().home, self._controller().options
        request = project_request(home, options.workspace)
        if options.trust or request.digest == load_decisions(home, options.workspace).trusted:
            return []
        return [name for name, _ in request.mcp_files]
