"""The sessions that the daemon has open."""

import asyncio
import logging
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec

from agent.config.settings import check_name, check_value
from agent.daemon.held_work import tell_of_hold
from agent.daemon.hosted import HostedSession
from agent.errors import UsageError
from agent.protocol.methods import Open
from agent.protocol.wire import DISCONNECTED, Json, RpcError
from agent.storage.catalogue import summaries
from agent.storage.paths import Home
from agent.storage.sessions import SessionStore
from agent.storage.unfinished import all_unfinished
from agent.text.escaping import well_formed
from agent.text.wording import shorten

logger = logging.getLogger(__name__)

# A session that nobody uses keeps its events, so that its clients can come back where they left.
_UNUSED_KEPT = 20


class Registry:
    def __init__(self, home: Home, on_change: Callable[[], None]) -> None:
        self.closed = False
        self._home = home
        self._on_change = on_change
        self._sessions: dict[str, HostedSession] = {}
        self._taking_up: dict[str, asyncio.Task[Json | None]] = {}

    @property
    def busy(self) -> bool:
        is_taking_up = any(map(self._is_taking_up, self._taking_up))
        return is_taking_up or any(session.busy for session in self._sessions.values())

    def get(self, id: str) -> HostedSession:
        self.refuse_if_closed()
        if id not in self._sessions:
            raise UsageError(f"Session {shorten(id, 60)!r} is not open. Use session.open.")
        return self._sessions[id]

    async def open(self, options: Open) -> HostedSession:
        self.refuse_if_closed()
        options = msgspec.structs.replace(options, workspace=os.path.realpath(options.workspace))
        if not os.path.isdir(options.workspace):
            raise UsageError(f"{options.workspace} is not a folder. Give one that exists.")
        for name, value in options.settings.items():
            check_value(check_name(name, "settings"), value, "settings")
        id = self._choose(options)
        if self._is_taking_up(id):  # If that is refused, these options must count.
            await asyncio.wait([self._taking_up[id]])
            self.refuse_if_closed()
        session = self._sessions.pop(id, None)
        session = session or self._host(id, options)
        if not session.running:
            session.reopen_with(options)
        unused = [s.id for s in self._sessions.values() if not (s.running or s.clients or s.busy)]
        for other in unused[:-_UNUSED_KEPT]:
            del self._sessions[other]
        self._sessions[id] = session
        return session

    def take_up(self, stopped_too: bool, only: str | None = None) -> None:
        """Goes on with the work that a crash or a shutdown cut short, or `daemon stop` too."""
        states = ("working", "stopped") if stopped_too else ("working",)
        for log, work in all_unfinished(self._home.sessions).items():
            id = log.stem
            if work.state not in states or only not in (None, id) or self.closed:
                continue
            if id not in self._sessions:
                self._sessions[id] = self._host(id, Open(os.fsdecode(work.workspace)))
            if not (self._sessions[id].running or self._is_taking_up(id)):
                task = asyncio.create_task(self._take_up(self._sessions[id], log))
                task.add_done_callback(lambda _: self._on_change())
                self._taking_up[id] = task

    async def taken_up(self) -> list[Json]:
        """Says what came of each session that was taken up since the last call."""
        tasks = dict(self._taking_up)
        outcomes = [await asyncio.shield(task) for task in tasks.values()]
        self._taking_up = dict(self._taking_up.items() - tasks.items())
        return [outcome for outcome in outcomes if outcome]

    async def _take_up(self, session: HostedSession, log: Path) -> Json | None:
        about = {"session": session.id, "workspace": well_formed(session.options.workspace)}
        try:
            if not await session.take_up(log, lambda: not self.closed):
                return None
        except UsageError as error:
            logger.warning("Session %s waits for the user. %s", session.id, error)
            about |= {"reason": well_formed(str(error))}
            await tell_of_hold(self._home, log, about)
            return about
        logger.info("Session %s goes on", session.id)
        return about | {"reason": None}

    def _is_taking_up(self, id: str) -> bool:
        return id in self._taking_up and not self._taking_up[id].done()

    def _host(self, id: str, options: Open) -> HostedSession:
        session = HostedSession(self._home, id, options, self._on_change)
        session.on_crash = partial(self.take_up, stopped_too=False, only=id)
        return session

    async def describe_stored(self, workspace: str | None) -> list[Json]:
        folder = Path(os.path.realpath(workspace)) if workspace else None
        stored = await asyncio.to_thread(summaries, self._home.sessions, folder)
        states = {s.id: s.state for s in self._sessions.values() if s.running}
        return [
            msgspec.to_builtins(summary) | {"state": states.get(summary.session, summary.state)}
            for summary in stored
        ]

    def describe_open(self) -> list[Json]:
        return [
            {
                "session": session.id,
                "workspace": well_formed(session.options.workspace),
                "state": session.state,
                "clients": len(session.clients),
            }
            for session in self._sessions.values()
            if session.running
        ]

    async def close(self) -> None:
        await self.taken_up()
        await asyncio.gather(*(session.close() for session in self._sessions.values()))

    def _choose(self, options: Open) -> str:
        store = SessionStore(self._home.sessions, Path(options.workspace))
        known = self._sessions.get(options.resume or "")
        if known and known.options.workspace == options.workspace and not options.latest:
            return known.id  # It may have no log yet.
        chosen = store.choose(options.resume, options.latest)
        return (chosen or store.new_path()).stem

    def refuse_if_closed(self) -> None:
        if self.closed:
            raise RpcError(DISCONNECTED, "The daemon is stopping. Connect again.")
