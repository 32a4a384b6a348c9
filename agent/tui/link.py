"""The UI's link to one session. It reconnects when the connection or the daemon ends."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from typing import Any

from msgspec.structs import asdict, replace

from agent.errors import AgentError
from agent.protocol.client import connect
from agent.protocol.events import Event, SessionStarted, parse_event
from agent.protocol.methods import Open
from agent.protocol.wire import DISCONNECTED, Caller, Json, RpcError
from agent.storage import last_seen
from agent.storage.paths import Home

logger = logging.getLogger(__name__)


_ENDINGS = {
    "stop": "The daemon was stopped. Your next message starts it again.",
    "upgrade": "The daemon was upgraded, which ends background jobs.",
}
_LOST = "The daemon ended unexpectedly. The session resumes from its log."


class DaemonLink:
    def __init__(
        self,
        home: Home,
        options: Open,
        on_event: Callable[[Event, float | None], None],
        on_offline: Callable[[str], None],
    ) -> None:
        self.session = options.resume
        self.joined = False
        """Whether the session was running already, with settings of its own."""
        self.caught_up = asyncio.Event()
        """It is set once the events from before the connection have come."""
        self._history_ends = math.inf
        self._home = home
        self._options = options
        self._given = options.settings
        self._opened: set[str | None] = set()
        self._on_event = on_event
        self._on_offline = on_offline
        self._daemon: Caller | None = None
        self._seq = 0
        self._used = options.resume is not None
        self._focused = True
        self._key_reported = 0.0
        self._ending = ""
        self._connecting = asyncio.Lock()
        self._watching: asyncio.Task[None] | None = None

    async def call(self, method: str, /, **params: Any) -> Json:
        daemon = await self.ready()
        return await daemon.call(method, session=self.session, **params)

    async def ready(self) -> Caller:
        async with self._connecting:
            for _ in range(5):  # A daemon may be on its way out.
                if self._daemon and not self._daemon.listening.done():
                    return self._daemon
                try:
                    await self._connect()
                except RpcError as error:
                    if error.code != DISCONNECTED:
                        raise
                    await asyncio.sleep(0.2)
        raise RpcError(DISCONNECTED, f"The daemon keeps going away. See {self._home.log_file}.")

    async def switch(self, session: str | None, same_settings: bool) -> None:
        """Switches to a session, or with None to a new one. The old one goes on if it has work."""
        carried = (await self.call("session.settings"))["settings"] if same_settings else {}
        async with self._connecting:
            self.close()
            self.session, self._seq, self._used = session, 0, session is not None
            self._options = replace(self._options, settings=self._given | carried)
        await self.ready()

    @property
    def has_news(self) -> bool:
        return bool(self.session and last_seen.has_news(self._home, self.session))

    def mark_seen(self) -> None:
        if self.session:
            last_seen.mark_seen(self._home, self.session)

    def report_focus(self, focused: bool) -> None:
        self._focused = focused
        if self._daemon:
            self._daemon.notify("session.focus", session=self.session, focused=focused)

    def report_key(self) -> None:
        """Tells the session that somebody is there, at most once a second."""
        if self._daemon and time.monotonic() - self._key_reported >= 1:
            self._key_reported = time.monotonic()
            self._daemon.notify("session.here", session=self.session)

    def close(self) -> None:
        if self._watching:
            self._watching.cancel()
        if self._daemon:
            self._daemon.listening.cancel()
        self._daemon = None

    async def _connect(self) -> None:
        daemon = await connect(self._home, self._on_notification)
        # A session that was never used has no log to come back to.
        resume = self.session if self._used else None
        options = replace(self._options, resume=resume, after=self._seq if resume else 0)
        if resume in self._opened:  # Its log has its budget, which /budget may have changed.
            others = {n: v for n, v in options.settings.items() if not n.startswith("budget")}
            options = replace(options, settings=others)
        try:
            opened = await daemon.call("session.open", **asdict(options))
        except BaseException:
            daemon.close()
            raise
        self.session, self.joined = opened["session"], opened["joined"]
        self._opened.add(self.session)
        self._daemon, self._ending = daemon, ""
        self._history_ends = opened["seq"]
        self.caught_up.clear()
        self._check_caught_up()
        self.report_focus(self._focused)
        self._watching = asyncio.create_task(self._come_back(daemon))

    def _check_caught_up(self) -> None:
        if self._seq >= self._history_ends:
            self.caught_up.set()

    async def _come_back(self, daemon: Caller) -> None:
        await asyncio.wait([daemon.listening])
        logger.info("The connection to the daemon ended (%s)", self._ending or "unexpectedly")
        self._on_offline(_ENDINGS.get(self._ending, _LOST))
        if self._ending == "stop":
            return
        try:
            await self.ready()
        except AgentError as error:
            self._on_offline(str(error))

    def _on_notification(self, method: str, params: Json) -> None:
        if method == "stopping":
            self._ending = params["reason"]
        if method != "event":
            return
        self._seq, fields = params["seq"], params["event"]
        self._used = self._used or fields["type"] in ("turn", "tool_result")
        event = parse_event(fields)
        if isinstance(event, SessionStarted):
            chosen = {"model": event.model, "effort": event.effort, "mode": event.mode}
            self._options = replace(self._options, settings=self._options.settings | chosen)
        if event:
            self._on_event(event, params["time"])
        self._check_caught_up()
