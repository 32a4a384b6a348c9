"""A session in the daemon: its events, its clients, and the worker that runs it.

The worker has its client's folder and environment, and a crash in it costs no other session. It
runs only while there is work, a job or a client, so that other commands can have the log meanwhile.
"""

import asyncio
import contextlib
import logging
import os
import socket
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from agent.config.settings import Settings
from agent.daemon.keep_alive import JobKeepAlive
from agent.daemon.restart import prepare_restart
from agent.daemon.stream import Stream
from agent.errors import UsageError
from agent.protocol.events import Activity, Failure
from agent.protocol.methods import Open
from agent.protocol.wire import DISCONNECTED, MAX_REPLY_BYTES, Caller, Json, RpcError
from agent.storage.paths import Home
from agent.storage.unfinished import read_unfinished

logger = logging.getLogger(__name__)


_PATIENCE_SECONDS = 30
_CRASHED = "The session's process ended unexpectedly. Send a message to go on from its log."


class HostedSession:
    def __init__(self, home: Home, id: str, options: Open, on_change: Callable[[], None]) -> None:
        self.id = id
        self.options = options
        self.stream = Stream(id)
        self.on_crash: Callable[[], None] = lambda: None
        self.clients: dict[object, bool] = {}
        """Each attached client, and whether somebody is looking at it."""
        self._home = home
        self._on_change = on_change
        self._working = False
        self._approvals: set[str] = set()
        self._calls = 0
        self._jobs = JobKeepAlive(self.review)
        self._memory: Json = {}
        """The state that one worker leaves for the next."""
        self._worker: Caller | None = None
        self._leaving = False
        self._supervising: asyncio.Task[None] | None = None
        self._starting = asyncio.Lock()
        self._unseen_crash: asyncio.TimerHandle | None = None
        """The work goes on at that time, unless somebody at a client shows up before."""

    @property
    def busy(self) -> bool:
        return self._working or self._calls > 0 or self._jobs.holds or bool(self._unseen_crash)

    @property
    def running(self) -> bool:
        return self._worker is not None and not self._leaving

    @property
    def state(self) -> str:
        if self._approvals:
            return "waiting"
        return "working" if self._working else "idle"

    def reopen_with(self, options: Open) -> None:
        self.options = options
        self._memory.pop("settings", None)
        self._memory.pop("closed_doors", None)

    async def take_up(self, log: Path, is_wanted: Callable[[], bool]) -> bool:
        """Goes on with the stored work, if there is any. A UsageError says why it must wait."""
        self._calls += 1
        try:
            async with self._starting:
                if self.running:
                    return False
                ours = self.options.environment or os.environ
                options = await asyncio.to_thread(prepare_restart, self._home, log, ours)
                if not (is_wanted() and options and (work := read_unfinished(log))):
                    return False
                self.options, self._memory = options, work.memory | {"go_on": True}
                await self._start()
                return True
        finally:
            self._memory.pop("go_on", None)
            self._calls -= 1
            self.review()

    async def call(self, method: str | None = None, params: Json | None = None) -> Json:
        """Calls a method of the worker, and starts the worker first if need be.

        With no method, it only starts the worker.
        """
        self._calls += 1
        try:
            async with self._starting:
                worker = self._worker if self.running and self._worker else await self._start()
            if method is None:
                return {}
            if self._leaving:
                raise RpcError(DISCONNECTED, "The session is closing. Try again.")
            return await worker.call(method, **(params or {}))
        finally:
            self._calls -= 1
            self.review()

    def review(self) -> None:
        self._jobs.review(is_unused=not (self._working or self._calls or self.clients))
        is_needed = self.busy or self.clients or self._memory.get("goes_on_alone")
        if self._worker and not is_needed:
            if self.running:  # Its jobs end on purpose, so no restart must take them up.
                self._worker.notify("unneeded")
            self._dismiss(self._worker)
        elif self._worker and self.running:
            focused = any(self.clients.values())
            self._worker.notify("watched", focused=focused, attached=bool(self.clients))
        self._on_change()

    def note_key(self) -> None:
        if self._worker and self.running:
            self._worker.notify("key")
        elif self._unseen_crash:
            self._forget_crash()
            self._on_change()

    async def close(self) -> None:
        """Ends the worker. A running turn is interrupted, and ends in good order."""
        if self._worker:
            self._dismiss(self._worker)
        if self._supervising:
            await asyncio.wait([self._supervising], timeout=_PATIENCE_SECONDS)

    def _dismiss(self, worker: Caller) -> None:
        if not self._leaving:
            self._leaving = True
            worker.finish_sending()

    async def _start(self) -> Caller:
        await self.close()
        self._forget_crash()
        environment = dict(self.options.environment or os.environ)
        home = self._home
        folders = [str(home.config), str(home.state), str(home.cache)]
        ours, theirs = socket.socketpair()
        try:
            with theirs:
                process = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-P", "-m", "agent.worker", *folders),
                    stdin=theirs.fileno(),
                    cwd=self.options.workspace,
                    env=environment,
                    start_new_session=True,
                )
        except OSError as error:
            ours.close()
            raise UsageError(
                f"Cannot start a session in {self.options.workspace}: {error.strerror}. "
                "Check the folder, or run `kimi-agent daemon stop` and try again."
            ) from None
        logger.info("Started worker %d for session %s", process.pid, self.id)
        streams = await asyncio.open_unix_connection(sock=ours, limit=MAX_REPLY_BYTES)
        worker = self._worker = Caller(*streams, self._on_notification)
        self._leaving = False
        self._supervising = asyncio.create_task(self._supervise(worker, process))
        start: dict[str, Any] = {
            "session": self.id,
            "home": folders,
            "workspace": self.options.workspace,
            "settings": self.options.settings,
            "trust": self.options.trust,
            "offer_setup": self.options.offer_setup,
        }
        try:
            await worker.call("start", **(start | self._memory))
        except RpcError as error:
            self._dismiss(worker)
            where = "" if error.code > 0 else f" See {home.log_file}."
            raise UsageError(f"The session did not start. {error}{where}") from None
        return worker

    async def _supervise(self, worker: Caller, process: asyncio.subprocess.Process) -> None:
        await worker.listening
        crashed, self._leaving = not self._leaving, True
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), _PATIENCE_SECONDS / 3)
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        status = "killed" if process.returncode is None else f"exit code {process.returncode}"
        level = logging.WARNING if crashed or process.returncode != 0 else logging.INFO
        logger.log(level, "Worker %d of session %s ended: %s", process.pid, self.id, status)
        if crashed:
            queued = [message["text"] for message in self._memory.get("queue", [])]
            for event in (Failure(_CRASHED, "crashed"), Activity(False, queued)):
                self.stream.append(msgspec.to_builtins(event), time.time())
        if self._worker is worker:
            was_working, self._worker, self._working = self._working, None, False
            self._approvals.clear()
            self._jobs.release()
            if crashed and (self._memory.get("absence") or not self.clients):
                self.on_crash()
            elif crashed and was_working:  # The client may be a terminal that was left open.
                wait = self._memory.get("away_after") or Settings().away_after
                self._unseen_crash = asyncio.get_running_loop().call_later(wait, self._go_on_unseen)
        self._on_change()

    def _go_on_unseen(self) -> None:
        self._forget_crash()
        self.on_crash()
        self._on_change()

    def _forget_crash(self) -> None:
        if self._unseen_crash:
            self._unseen_crash.cancel()
        self._unseen_crash = None

    def _on_notification(self, method: str, params: Json) -> None:
        if method == "remember":
            self._memory = params
            return
        event = params["event"]
        self.stream.append(event, params["time"])
        if event["type"] == "approval":
            self._approvals.add(event["approval"])
        elif event["type"] == "approval_closed":
            self._approvals.discard(event["approval"])
        elif event["type"] == "status":
            self._jobs.observe(event)
            self.review()
        elif event["type"] == "activity":
            self._working = event["busy"]
            self.review()
