"""One client of the daemon."""

import asyncio
import contextlib
import hmac
import logging
from typing import Any, Protocol

from agent.daemon.hosted import HostedSession
from agent.daemon.registry import Registry
from agent.protocol import methods
from agent.protocol.methods import PROTOCOL_VERSION, checked, dispatch
from agent.protocol.wire import HANDSHAKE_FAILED, Json, RpcError, encode, serve

logger = logging.getLogger(__name__)


_HELLO_SECONDS = 10


class DaemonState(Protocol):
    sessions: Registry
    stops_work: bool

    def greet(self, hello: methods.Hello) -> None: ...

    def status(self) -> Json: ...

    def stop(self, reason: str) -> None: ...


class ClientConnection:
    def __init__(
        self, daemon: DaemonState, writer: asyncio.StreamWriter, token: str | None
    ) -> None:
        """If there is a token, the client must send it in its hello."""
        self._daemon = daemon
        self._writer = writer
        self._token = token
        self._greeted = False
        self._feeds: dict[HostedSession, asyncio.Task[None]] = {}
        self._handlers: dict[str, Any] = {
            "hello": self._hello,
            "daemon.status": self._status,
            "daemon.stop": self._stop,
            "daemon.resume": self._resume,
            "sessions.list": self._list,
            "session.open": self._open,
            "session.attach": self._attach,
            "session.detach": self._detach,
            "session.focus": self._focus,
            "session.here": self._here,
        }

    async def serve(self, reader: asyncio.StreamReader) -> None:
        loop = asyncio.get_running_loop()
        self._hello_timer = loop.call_later(_HELLO_SECONDS, self._writer.close)
        try:
            # On the port, anything but a hello ends the connection: it may be a web page's request.
            await serve(
                reader, self._writer, self._handle, lambda: self._greeted or not self._token
            )
        finally:
            self._hello_timer.cancel()
            self._writer.close()
            for session in list(self._feeds):
                self._leave(session)

    async def dismiss(self, reason: str) -> None:
        await asyncio.sleep(0.05)  # For the last events.
        if not self._writer.is_closing():
            self._writer.write(encode(method="stopping", params={"reason": reason}))
        self._writer.close()
        with contextlib.suppress(OSError):
            await asyncio.wait_for(self._writer.wait_closed(), 1)

    async def _handle(self, method: str, params: Json) -> Any:
        if method != "hello" and not self._greeted:
            raise RpcError(
                HANDSHAKE_FAILED, f'Send hello {{"protocol": {PROTOCOL_VERSION}}} first.'
            )
        if method.startswith("session.") and method not in self._handlers:
            session = self._daemon.sessions.get(checked(params, methods.OnSession).session)
            return await session.call(method, params)
        return await dispatch(self._handlers, method, params)

    async def _hello(self, params: methods.Hello) -> Json:
        given = params.token.encode(errors="replace")
        if self._token and not hmac.compare_digest(given, self._token.encode()):
            logger.warning("Refused a client of the port that sent a wrong token")
            raise RpcError(
                HANDSHAKE_FAILED, "Wrong token. `kimi-agent daemon status` says where it is."
            )
        # Only a client of the socket may name the Python that takes over.
        from_port = methods.Hello(params.protocol, upgrade=params.upgrade)
        self._daemon.greet(from_port if self._token else params)
        if params.protocol != PROTOCOL_VERSION:
            raise RpcError(
                HANDSHAKE_FAILED,
                f"This daemon speaks protocol {PROTOCOL_VERSION}, not {params.protocol}. "
                "Upgrade kimi-agent, and let running turns finish.",
            )
        self._greeted = True
        self._hello_timer.cancel()
        status = self._daemon.status()
        return {name: status[name] for name in ("protocol", "version", "pid")}

    async def _status(self, params: methods.Nothing) -> Json:
        return self._daemon.status()

    async def _stop(self, params: methods.Nothing) -> None:
        self._daemon.stops_work = True
        self._daemon.stop("stop")

    async def _resume(self, params: methods.Nothing) -> Json:
        self._daemon.sessions.take_up(stopped_too=True)
        return {"sessions": await self._daemon.sessions.taken_up()}

    async def _list(self, params: methods.Listing) -> Json:
        return {"sessions": await self._daemon.sessions.describe_stored(params.workspace)}

    async def _open(self, params: methods.Open) -> Json:
        session = await self._daemon.sessions.open(params)
        joined = session.running
        return await self._join(session, params.after) | {"joined": joined}

    async def _attach(self, params: methods.Attach) -> Json:
        return await self._join(self._daemon.sessions.get(params.session), params.after)

    async def _detach(self, params: methods.OnSession) -> None:
        self._leave(self._daemon.sessions.get(params.session))

    async def _focus(self, params: methods.Focus) -> None:
        session = self._daemon.sessions.get(params.session)
        if self in session.clients:
            session.clients[self] = params.focused
            session.review()

    async def _here(self, params: methods.OnSession) -> None:
        self._daemon.sessions.get(params.session).note_key()

    async def _join(self, session: HostedSession, after: int) -> Json:
        session.clients.setdefault(self, False)
        try:
            await session.call()
        except BaseException:
            self._leave(session)
            raise
        if earlier := self._feeds.get(session):
            earlier.cancel()
        self._feeds[session] = asyncio.create_task(self._feed(session, after))
        if self._writer.is_closing():
            self._leave(session)
        return {"session": session.id, "seq": session.stream.last}

    def _leave(self, session: HostedSession) -> None:
        if feed := self._feeds.pop(session, None):
            feed.cancel()
        session.clients.pop(self, None)
        session.review()

    async def _feed(self, session: HostedSession, after: int) -> None:
        with contextlib.suppress(OSError):
            async for frames in session.stream.follow(after):
                self._writer.write(frames)
                await self._writer.drain()
