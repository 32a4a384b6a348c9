"""Runs the daemon until it is idle, stopped or outdated. Only one runs at a time."""

import asyncio
import contextlib
import fcntl
import logging
import os
import secrets
import signal
import time
from collections.abc import AsyncIterator
from functools import partial

from agent import __version__
from agent.config.layers import own_settings
from agent.daemon.connection import ClientConnection
from agent.daemon.registry import Registry
from agent.daemon.upgrade import Installation
from agent.errors import UsageError
from agent.protocol.client import daemon_options
from agent.protocol.methods import PROTOCOL_VERSION, Hello
from agent.protocol.wire import Json
from agent.storage.paths import Home, make_private_folder, write_private
from agent.storage.unfinished import mark_stopped

logger = logging.getLogger(__name__)


def run_daemon(home: Home, port: int | None, stay: bool) -> bool:
    """Runs the daemon until it stops. Returns False at once if another one is running."""
    make_private_folder(home.daemon)
    make_private_folder(home.socket.parent)
    with open(home.daemon / "lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        settings = own_settings(home)
        service = Daemon(home, port or settings.daemon_port, None if stay else settings.daemon_idle)
        successor = asyncio.run(service.run())
    if successor:
        logger.info("Upgrading: the daemon starts again with %s", successor)
        options = daemon_options(port, stay)
        os.execv(successor, [successor, "-P", "-m", "agent.daemon", *options])
    return True


def _discard_output() -> None:
    """Points stdout and stderr at /dev/null, since what is printed is not masked or bounded."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)


class Daemon:
    def __init__(self, home: Home, port: int | None, idle_seconds: float | None) -> None:
        self.sessions = Registry(home, self._review)
        self.stops_work = False
        """The user gave the order to stop, so the next daemon must not go on by itself."""
        self._home = home
        self._port = port
        self._idle_seconds = idle_seconds
        self._began = time.time()
        self._installation = Installation()
        self._successor: str | None = None
        self._connections: set[ClientConnection] = set()
        self._idle_timer: asyncio.TimerHandle | None = None
        self._reason = ""
        self._stopping = asyncio.Event()

    async def run(self) -> str | None:
        """Returns the Python that is to take over, after an upgrade."""
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self.stop, "stop")
        async with self._listening():
            logger.info("The daemon is listening: version %s, port %s", __version__, self._port)
            _discard_output()
            self.sessions.take_up(stopped_too=False)
            self._review()
            await self._stopping.wait()
        logger.info("The daemon is stopping (%s)", self._reason)
        await self.sessions.close()
        if self.stops_work:
            try:
                mark_stopped(self._home.sessions)
            except UsageError as error:
                logger.warning("The next daemon may take the work up again: %s", error)
        await asyncio.gather(*(client.dismiss(self._reason) for client in list(self._connections)))
        return self._successor if self._reason == "upgrade" else None

    def stop(self, reason: str) -> None:
        if reason == "stop" or not self._reason:  # An order to stop wins over an upgrade.
            self._reason = reason
        self.sessions.closed = True
        self._stopping.set()

    def greet(self, hello: Hello) -> None:
        if hello.upgrade and not self._successor:
            self._successor = self._installation.successor(hello)
            if self._successor:
                logger.info("A newer installation takes over once no turn is running")
        self._review()
        self.sessions.refuse_if_closed()

    def status(self) -> Json:
        return {
            "protocol": PROTOCOL_VERSION,
            "version": __version__,
            "pid": os.getpid(),
            "started": self._began,
            "socket": str(self._home.socket),
            "port": self._port,
            "token_file": str(self._home.daemon / "token") if self._port else None,
            "stays": self._idle_seconds is None,
            "clients": len(self._connections),
            "upgrading": bool(self._successor),
            "sessions": self.sessions.describe_open(),
        }

    def _review(self) -> None:
        """Upgrades, or restarts the idle timer. It runs on every change, so nothing is polled."""
        if self._idle_timer:
            self._idle_timer.cancel()
        if self.sessions.busy:
            return
        if self._successor:
            self.stop("upgrade")
        elif self._idle_seconds and not self._connections:
            loop = asyncio.get_running_loop()
            self._idle_timer = loop.call_later(self._idle_seconds, self.stop, "idle")

    @contextlib.asynccontextmanager
    async def _listening(self) -> AsyncIterator[None]:
        with contextlib.ExitStack() as cleanup:
            if self._port:
                cleanup.callback((await self._listen_on_port(self._port)).close)
            path = self._home.socket
            server = await asyncio.start_unix_server(partial(self._accept, None), path)
            cleanup.callback(server.close)
            cleanup.callback(path.unlink, missing_ok=True)
            path.chmod(0o600)
            yield

    async def _listen_on_port(self, port: int) -> asyncio.Server:
        path = self._home.daemon / "token"
        if not (path.exists() and path.read_bytes().strip()):
            write_private(path, secrets.token_hex(32).encode())
        token = path.read_text(errors="replace").strip()
        try:
            return await asyncio.start_server(partial(self._accept, token), "127.0.0.1", port)
        except (OSError, OverflowError) as error:
            raise UsageError(
                f"Cannot listen on port {port}: {error}. Choose another (`daemon_port`)."
            ) from None

    async def _accept(
        self, token: str | None, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        connection = ClientConnection(self, writer, token)
        self._connections.add(connection)
        self._review()
        try:
            with contextlib.suppress(asyncio.CancelledError):
                await connection.serve(reader)
        finally:
            self._connections.discard(connection)
            self._review()
