"""Carries published ports and TCP services over the channel, so they need no engine network."""

import asyncio
import contextlib
import errno
import logging
import os
import socket
from collections.abc import Callable, Iterable

from agent.config.hosts import Host
from agent.config.ports import LOCALHOST, Forward, PublishedPort, TcpService
from agent.errors import UsageError
from agent.sandbox.channel import Channel, ChannelLost
from agent.sandbox.connection import GuestStream, accept_forever, listen_in_guest
from agent.sandbox.network.policy import Blocked, NetworkPolicy
from agent.sandbox.network.problems import NetworkProblems
from agent.sandbox.network.upstream import Streams, Unreachable, connect_directly
from agent.text.escaping import well_formed
from agent.text.wording import in_one_line

logger = logging.getLogger(__name__)

_MAX_CONNECTIONS = 256
_MOST_SERVERS, _MOST_OFFERS_A_COMMAND = 20, 3
_BLOCK_BYTES = 2**18
_IPV4, _IPV6 = _LOOPBACK = ("127.0.0.1", "::1")
_FIRST_USER_PORT = 1024
_PARTING_SECONDS = 0.5


class Ports:
    """The ports and services of one sandbox. They are open while its guest runs."""

    def __init__(
        self,
        forwards: Iterable[Forward] = (),
        notify: Callable[[str], None] = lambda _: None,
        offers_servers: bool = False,
    ) -> None:
        """With `offers_servers`, the user is told of each server that starts to listen."""
        self.wanted = list(dict.fromkeys(forwards))
        self.servers: dict[int, str] = {}
        """The ports that commands have listened on, each with its command."""
        self.down: set[Host] = set()
        """The services that did not answer the last connection."""
        self.problems = NetworkProblems(notify)
        self._offers_servers = offers_servers
        self._open: dict[Forward, contextlib.ExitStack] = {}
        self._failures: dict[int, str] = {}
        self._watching: asyncio.Task[None] | None = None
        self._channel: Channel
        self._shares_loopback = False

    @property
    def open(self) -> list[Forward]:
        return list(self._open)

    async def attach(self, channel: Channel, shares_loopback: bool) -> None:
        """Opens what is wanted, for a new guest. What cannot open is reported."""
        self.detach()
        self._channel, self._shares_loopback = channel, shares_loopback
        for forward in list(self.wanted):
            try:
                await self.add(forward)
            except UsageError as error:
                self.wanted.remove(forward)
                self._failures[forward.port] = str(error)
                self.problems.report(str(error))
            else:
                if isinstance(forward, PublishedPort):
                    self.problems.tell_user(f"Published: {forward.describe()}")
        if self._offers_servers and not shares_loopback:
            self._watching = asyncio.create_task(self._watch_servers(channel))

    def detach(self) -> None:
        if self._watching:
            self._watching.cancel()
        while self._open:
            self._open.popitem()[1].close()

    async def add(self, forward: Forward) -> None:
        """Opens a port or a service, or raises UsageError."""
        if forward in self._open:
            return
        self._refuse_clash(forward)
        with contextlib.ExitStack() as closing:
            if isinstance(forward, TcpService):
                await self._connect(forward, closing)
            elif not self._is_open_anyway(forward):
                await self._publish(forward, closing)
            self._open[forward] = closing.pop_all()
        self.problems.withdraw(self._failures.pop(forward.port, ""))
        if forward not in self.wanted:
            self.wanted.append(forward)

    def remove(self, forward: Forward) -> None:
        """Closes a port or a service, and its connections."""
        if self._is_open_anyway(forward):
            raise UsageError("This sandbox has your machine's network, so that cannot be closed.")
        self.wanted = [other for other in self.wanted if other != forward]
        self._open.pop(forward, contextlib.ExitStack()).close()

    def _is_open_anyway(self, forward: Forward) -> bool:
        if isinstance(forward, PublishedPort):
            return self._shares_loopback and forward.port == forward.host_port
        is_local = forward.target.name in (LOCALHOST, *_LOOPBACK)
        return self._shares_loopback and is_local and forward.port == forward.target.port

    async def _watch_servers(self, channel: Channel) -> None:
        with contextlib.suppress(ChannelLost):
            while True:
                header, _ = await channel.request("servers")
                for server in header["servers"][:_MOST_SERVERS]:
                    self._offer(int(server["port"]), str(server["command"]))

    def _offer(self, port: int, command: str) -> None:
        self.servers[port] = command = well_formed(in_one_line(command, 80))
        if len(self.servers) > _MOST_SERVERS:
            del self.servers[next(iter(self.servers))]
        if list(self.servers.values()).count(command) > _MOST_OFFERS_A_COMMAND:
            return
        urls = [f.url for f in self._open if isinstance(f, PublishedPort) and f.port == port]
        offer = f"/publish {port} puts it at {PublishedPort(port, port).url}"
        link = f"It is at {urls[0]}" if urls else offer
        self.problems.tell_user(f"`{command}` listens on port {port} in the sandbox. {link}")

    def _refuse_clash(self, forward: Forward) -> None:
        """Keeps a service's port to itself. Published too, it could lead round in a circle."""
        for other in self._open:
            if other.port == forward.port and TcpService in (type(other), type(forward)):
                raise UsageError(
                    f"Port {forward.port} is taken, since {other.describe()}. Give the service "
                    "another port in the sandbox, with --connect SANDBOX_PORT:HOST:PORT."
                )

    async def _publish(self, published: PublishedPort, closing: contextlib.ExitStack) -> None:
        door = _PublishedServer(self._channel, published, self.problems)
        closing.callback(door.close)
        try:
            await door.listen()
        except OSError as error:
            port, cause = published.port, os.strerror(error.errno or 0).lower()
            raise UsageError(
                f"Cannot publish port {port} as {published.host_port} on this machine: {cause}. "
                f"Choose another, with --publish {port}:HOST_PORT, or /publish in the UI."
            ) from None

    async def _connect(self, service: TcpService, closing: contextlib.ExitStack) -> None:
        if self._is_open_anyway(service):
            return
        if self._shares_loopback:  # A relay there would serve every program on the machine.
            raise UsageError(
                f"This sandbox has your machine's network, so port {service.port} is not its own "
                f"to give. Have commands connect to {service.target} itself."
            )
        channel = self._channel
        for address in _LOOPBACK:
            try:
                listener = await listen_in_guest(channel, address, service.port)
            except ConnectionError:
                if address == _IPV6:  # The sandbox may have no IPv6.
                    return
                cause = "only root may use it" if service.port < _FIRST_USER_PORT else "it is taken"
                raise UsageError(
                    f"Cannot put {service.target} on port {service.port} of the sandbox: {cause}. "
                    f"Choose another, with --connect SANDBOX_PORT:{service.target}."
                ) from None
            accepting = accept_forever(
                channel, listener, lambda stream: self._reach(service, stream), _MAX_CONNECTIONS
            )
            closing.callback(GuestStream(channel, listener).close)
            closing.callback(asyncio.create_task(accepting).cancel)

    async def _reach(self, service: TcpService, stream: GuestStream) -> None:
        target = service.target
        stream.read_ahead()
        try:
            streams = await connect_directly(await _addresses_of(target), target.port)
        except Unreachable as error:
            self.down.add(target)
            self.problems.report(
                f"The service {target} does not answer: {error}. The user can start it, or "
                "correct --connect. Until then, connections to it are closed at once."
            )
        else:
            self.down.discard(target)
            await _splice(stream, streams)


class _PublishedServer:
    """Listens on the host's loopback, and passes each connection to the sandbox's port."""

    def __init__(self, channel: Channel, port: PublishedPort, problems: NetworkProblems) -> None:
        self._channel = channel
        self._port = port
        self._problems = problems
        self._servers: list[asyncio.Server] = []
        self._connections: set[asyncio.Task[None]] = set()
        self._slots = asyncio.Semaphore(_MAX_CONNECTIONS)

    async def listen(self) -> None:
        """Takes both addresses, since a browser may use either for `localhost`."""
        # macOS would let us take the loopback from a server that listens on every address.
        with contextlib.suppress(Unreachable):
            (await connect_directly(list(_LOOPBACK), self._port.host_port))[1].close()
            raise OSError(errno.EADDRINUSE, "in use")
        for address in _LOOPBACK if _has_ipv6_loopback() else [_IPV4]:
            server = await asyncio.start_server(
                self._accept, address, self._port.host_port, limit=_BLOCK_BYTES, backlog=512
            )
            self._servers.append(server)

    def close(self) -> None:
        for server in self._servers:
            server.close()
        for task in self._connections:
            task.cancel()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(self._serve((reader, writer)))
        self._connections.add(task)
        task.add_done_callback(self._connections.discard)
        task.add_done_callback(lambda _: writer.close())

    async def _serve(self, streams: Streams) -> None:
        async with self._slots:
            stream = GuestStream(self._channel)
            # It starts once the request to connect has gone, which saves a round trip.
            splicing = asyncio.create_task(_splice(stream, streams))
            try:
                await stream.connect(self._port.port)
                await splicing
            except ConnectionError:
                self._problems.tell_user(
                    f"{self._port.url} was opened, but nothing listens on port {self._port.port} "
                    "in the sandbox. Start the server there."
                )
            finally:
                splicing.cancel()
                stream.close()


def _has_ipv6_loopback() -> bool:
    with contextlib.suppress(OSError), socket.socket(socket.AF_INET6) as probe:
        probe.bind((_IPV6, 0))
        return True
    return False


async def _addresses_of(target: Host) -> list[str]:
    """Resolves a service. Whoever controls a name must not be able to aim it at this machine."""
    if target.name == LOCALHOST:
        return list(_LOOPBACK)
    try:
        return await NetworkPolicy([str(target)], private_networks=True).addresses(target)
    except Blocked:
        raise Unreachable("its name leads to a local address, which must be named itself") from None


async def _splice(stream: GuestStream, streams: Streams) -> None:
    """Copies both ways, until both have ended or one breaks."""
    reader, writer = streams

    async def inward() -> None:
        while data := await reader.read(_BLOCK_BYTES):
            await stream.write(data)
        await stream.write_eof()

    async def outward() -> None:
        while data := await stream.read():
            writer.write(data)
            await writer.drain()
        writer.write_eof()

    ways = [asyncio.create_task(inward()), asyncio.create_task(outward())]
    try:
        await asyncio.wait(ways, return_when=asyncio.FIRST_EXCEPTION)
        # A server may answer and close before it has read all. Its answer is still on its way.
        await asyncio.wait(ways, timeout=_PARTING_SECONDS)
    finally:
        writer.close()
        for way in ways:
            if not way.cancel() and (error := way.exception()):
                logger.debug("A forwarded connection broke: %s", type(error).__name__)
