"""What an editor can ask for."""

import asyncio
import functools
import os
from collections import defaultdict
from collections.abc import Callable, Coroutine, Mapping, Sequence
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import acp
from acp import RequestError, schema

from agent import __version__
from agent.acp import authentication, choices
from agent.acp.editor_session import EditorSession
from agent.acp.prompt import Block
from agent.acp.stdio import claim_stdio
from agent.acp.update_queue import UpdateQueue
from agent.acp.view import View
from agent.core.cancellation import uninterrupted
from agent.errors import AgentError, UsageError
from agent.model.endpoint import MissingKey
from agent.session.options import SessionOptions
from agent.session.replay import replay
from agent.storage import catalogue
from agent.storage.log import SessionLog
from agent.storage.paths import Home
from agent.storage.records import Record
from agent.storage.sessions import SessionStore, new_id
from agent.text.escaping import printable, well_formed
from agent.text.wording import shorten

P = ParamSpec("P")
T = TypeVar("T")
_McpServers = Sequence[object] | None

_AUTH_REQUIRED, _INVALID_PARAMS, _INTERNAL_ERROR = -32000, -32602, -32603
_PAGE = 100
_CAPABILITIES = schema.AgentCapabilities(
    load_session=True,
    prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
    mcp_capabilities=schema.McpCapabilities(http=True, sse=True),
    session_capabilities=schema.SessionCapabilities(
        list=schema.SessionListCapabilities(),
        resume=schema.SessionResumeCapabilities(),
        close=schema.SessionCloseCapabilities(),
        delete=schema.SessionDeleteCapabilities(),
    ),
    auth=schema.AgentAuthCapabilities(status=schema.AuthStatusCapabilities()),
)


async def serve(home: Home, flags: Mapping[str, Any], trust: bool) -> None:
    """Serves until stdin closes, or the task is cancelled."""
    reader, writer = await claim_stdio()
    server = AcpServer(home, flags, trust)
    try:
        # The SDK answers for the optional methods that are left out.
        await acp.run_agent(cast(acp.Agent, server), writer, reader, use_unstable_protocol=True)
    finally:
        await uninterrupted(server.close())  # Editors follow the end of stdin with a signal.


def _explained(
    method: Callable[P, Coroutine[Any, Any, T]],
) -> Callable[P, Coroutine[Any, Any, T]]:
    """Puts the cause in an error's message, since some editors show nothing else."""

    @functools.wraps(method)
    async def explaining(*arguments: P.args, **named: P.kwargs) -> T:
        try:
            return await method(*arguments, **named)
        except MissingKey as error:
            raise RequestError(_AUTH_REQUIRED, str(error)) from None
        except AgentError as error:
            code = _INVALID_PARAMS if isinstance(error, UsageError) else _INTERNAL_ERROR
            raise RequestError(code, well_formed(str(error))) from None

    return explaining


class AcpServer:
    def __init__(self, home: Home, flags: Mapping[str, Any], trust: bool) -> None:
        self._home = home
        self._flags = flags
        self._trust = trust
        self._sessions: dict[str, EditorSession] = {}
        self._closing: set[asyncio.Task[None]] = set()
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        """Requests run side by side, and one may load a session that another is closing."""
        self._shows_notices = False
        self._editor: acp.Client

    def on_connect(self, editor: acp.Client) -> None:
        self._editor = editor

    async def close(self) -> None:
        await asyncio.gather(*map(self._close, list(self._sessions)), *self._closing)

    async def initialize(
        self, client_capabilities: schema.ClientCapabilities | None = None, **_: Any
    ) -> schema.InitializeResponse:
        can = client_capabilities or schema.ClientCapabilities()
        self._shows_notices = bool(can.session and can.session.notices is not None)
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_capabilities=_CAPABILITIES,
            auth_methods=[authentication.method(bool(can.auth and can.auth.terminal))],
            agent_info=schema.Implementation(name="kimi-agent", version=__version__),
        )

    @_explained
    async def authenticate(self, **_: Any) -> None:
        authentication.state(self._home, self._flags)

    @_explained
    async def auth_status(self, **_: Any) -> schema.AuthStatusResponse:
        try:
            return schema.AuthStatusResponse(state=authentication.state(self._home, self._flags))
        except MissingKey:
            return schema.AuthStatusResponse(state="unauthenticated")

    @_explained
    async def new_session(
        self, cwd: str, mcp_servers: _McpServers = None, **_: Any
    ) -> schema.NewSessionResponse:
        session = self._begin(new_id(), cwd, mcp_servers, [])
        session.warm_up()
        return schema.NewSessionResponse(session_id=session.id, **_menus(session))

    @_explained
    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: _McpServers = None, **_: Any
    ) -> schema.LoadSessionResponse:
        session = await self._reopen(session_id, cwd, mcp_servers, visibly=True)
        return schema.LoadSessionResponse(**_menus(session))

    @_explained
    async def resume_session(
        self, cwd: str, session_id: str, mcp_servers: _McpServers = None, **_: Any
    ) -> schema.ResumeSessionResponse:
        session = await self._reopen(session_id, cwd, mcp_servers, visibly=False)
        return schema.ResumeSessionResponse(**_menus(session))

    @_explained
    async def list_sessions(
        self, cwd: str | None = None, cursor: str | None = None, **_: Any
    ) -> schema.ListSessionsResponse:
        if cursor and not (cursor.isascii() and cursor.isdigit() and len(cursor) < 10):
            raise UsageError("That cursor is not from session/list. List again without one.")
        workspace, start = _workspace(cwd) if cwd else None, int(cursor or 0)
        found = await asyncio.to_thread(catalogue.summaries, self._home.sessions, workspace)
        found = [summary for summary in found if summary.state != "damaged"]
        sessions = [
            schema.SessionInfo(
                session_id=summary.session,
                cwd=cwd or summary.workspace,
                title=printable(summary.title) or None,
                updated_at=summary.updated,
            )
            for summary in found[start : start + _PAGE]
        ]
        rest = str(start + _PAGE) if found[start + _PAGE :] else None
        return schema.ListSessionsResponse(sessions=sessions, next_cursor=rest)

    async def close_session(self, session_id: str, **_: Any) -> None:
        async with self._locks[session_id]:
            await self._close(session_id)

    @_explained
    async def delete_session(self, session_id: str, **_: Any) -> None:
        async with self._locks[session_id]:
            await self._close(session_id)
            for path in self._home.sessions.glob("*/*.jsonl"):
                if path.stem == session_id:
                    await asyncio.to_thread(catalogue.delete, path)

    @_explained
    async def prompt(self, session_id: str, prompt: list[Block], **_: Any) -> schema.PromptResponse:
        return await self._find(session_id).prompt(prompt)

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session := self._sessions.get(session_id):
            session.cancel()

    @_explained
    async def set_session_mode(self, session_id: str, mode_id: str, **_: Any) -> None:
        await self._find(session_id).configure("mode", mode_id)

    @_explained
    async def set_config_option(
        self, session_id: str, config_id: str, value: str | bool, **_: Any
    ) -> schema.SetSessionConfigOptionResponse:
        session = self._find(session_id)
        await session.configure(config_id, value)
        return schema.SetSessionConfigOptionResponse(config_options=session.options)

    def _begin(
        self, id: str, cwd: str, mcp_servers: _McpServers, records: Sequence[Record]
    ) -> EditorSession:
        view = View(UpdateQueue(self._editor, id), Path(cwd), self._shows_notices)
        servers = mcp_settings(mcp_servers or [], view.note)
        options = SessionOptions(
            _workspace(cwd), self._flags, self._trust, id=id, mcp_servers=servers
        )
        self._sessions[id] = EditorSession(options, self._home, records, view)
        return self._sessions[id]

    async def _reopen(
        self, id: str, cwd: str, mcp_servers: _McpServers, visibly: bool
    ) -> EditorSession:
        path = SessionStore(self._home.sessions, _workspace(cwd)).choose(id, latest=False)
        assert path
        if path.stem != id:
            raise UsageError(f"Name the session by its whole id, {path.stem}.")
        async with self._locks[id]:
            await self._close(id)
            log = await asyncio.to_thread(SessionLog.open, path)  # Says if another process has it.
            log.close()
            session = self._begin(id, cwd, mcp_servers, log.records)
            if visibly:
                session.view.show_history(replay(log.records))
            session.view.show_state(replay(log.records))
            await session.view.updates.flush()
            session.warm_up()
            return session

    async def _close(self, id: str) -> None:
        if session := self._sessions.pop(id, None):
            task = asyncio.create_task(session.close())
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)
            await asyncio.shield(task)

    def _find(self, id: str) -> EditorSession:
        if id not in self._sessions:
            raise UsageError(f"Session {shorten(id, 60)!r} is not open. Load it, or start one.")
        return self._sessions[id]


def _menus(session: EditorSession) -> dict[str, Any]:
    return {"modes": choices.modes(session.settings), "config_options": session.options}


def _workspace(cwd: str) -> Path:
    if not (os.path.isabs(cwd) and os.path.isdir(cwd)):
        raise UsageError(
            f"{shorten(cwd, 200)!r} is not the absolute path of a folder. Open a project's folder."
        )
    return Path(cwd).resolve()


def mcp_settings(servers: Sequence[object], warn: Callable[[str], None]) -> dict[str, Any]:
    """Converts the editor's servers to the shape of `mcpServers`."""
    settings: dict[str, Any] = {}
    for server in servers:
        if isinstance(server, schema.McpServerStdio):
            env = {variable.name: variable.value for variable in server.env}
            settings[server.name] = {"command": server.command, "args": server.args, "env": env}
        elif isinstance(server, schema.HttpMcpServer):
            headers = {header.name: header.value for header in server.headers}
            settings[server.name] = {"url": server.url, "headers": headers}
        elif isinstance(server, schema.SseMcpServer):
            headers = {header.name: header.value for header in server.headers}
            settings[server.name] = {"type": "sse", "url": server.url, "headers": headers}
        else:
            name = getattr(server, "name", "")
            warn(f"The MCP server {name} is left out. Give it a command, or a URL.")
    return settings
