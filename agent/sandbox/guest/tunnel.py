"""Holds the sockets that the host drives by request: the proxy's, ports, and a program's streams.

Nothing is read until the host asks, and a write is answered only when done, so neither side
buffers without bound.
"""

from __future__ import annotations

import contextlib
import selectors
import socket
from typing import Any, Callable

from .frames import Refused

Reply = Callable[..., None]
_REFUSAL_SECONDS = 0.001


class Tunnel:
    """Reads and writes numbered sockets at the host's request."""

    def __init__(self, selector: selectors.BaseSelector, reply: Reply) -> None:
        self._selector = selector
        self._reply = reply
        self._sockets: dict[int, socket.socket] = {}
        self._adopted = 0
        self._waiting: dict[socket.socket, dict[int, Callable[[], bool]]] = {}

    def listen(self, address: str, port: int) -> dict[str, int]:
        family = _family(address)
        listener = socket.create_server((address, port), family=family, backlog=4096)
        return {"socket": self.adopt(listener), "port": listener.getsockname()[1]}

    def adopt(self, sock: socket.socket) -> int:
        sock.setblocking(False)
        self._adopted += 1
        self._sockets[self._adopted] = sock
        return self._adopted

    def ports_of(self, number: int) -> tuple[int, int]:
        """Returns the ports of an accepted connection: the client's, and ours."""
        sock = self._find(number)
        return sock.getpeername()[1], sock.getsockname()[1]

    def handle(self, request: dict[str, Any], body: bytes) -> None:
        action, request_id = request["action"], request["id"]
        if action == "listen":
            self._reply(request_id, self.listen(request["address"], request["port"]))
            return
        if action == "connect":
            self._sockets[request["socket"]] = _connected(request["port"])
            self._reply(request_id, {})
            return
        sock = self._find(request["socket"])
        if action == "accept":
            self._when(sock, selectors.EVENT_READ, request_id, lambda: self._accept(sock))
        elif action == "read":
            self._when(sock, selectors.EVENT_READ, request_id, lambda: ({}, sock.recv(2**18)))
        elif action == "write":
            self._when(sock, selectors.EVENT_WRITE, request_id, _writer(sock, body))
        elif action == "write_eof":
            sock.shutdown(socket.SHUT_WR)
            self._reply(request_id, {})
        else:
            if self._waiting.pop(sock, None):
                self._selector.unregister(sock)
            self._sockets.pop(request["socket"]).close()

    def _find(self, number: int) -> socket.socket:
        if number not in self._sockets:
            raise Refused("closed", "The connection is closed.")
        return self._sockets[number]

    def _accept(self, listener: socket.socket) -> tuple[dict[str, Any], bytes]:
        connection, _ = listener.accept()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return {"socket": self.adopt(connection)}, b""

    def _when(
        self,
        sock: socket.socket,
        event: int,
        request_id: int,
        attempt: Callable[[], tuple[dict[str, Any], bytes]],
    ) -> None:
        """Answers as soon as `attempt` no longer blocks."""

        def answered() -> bool:
            try:
                answer = attempt()
            except BlockingIOError:
                return False
            except OSError as error:
                answer = {"error": str(error), "code": "closed"}, b""
            self._reply(request_id, *answer)
            return True

        self._waiting.setdefault(sock, {})[event] = answered
        self._serve(sock)

    def _serve(self, sock: socket.socket) -> None:
        waiting = self._waiting.get(sock)
        if waiting is None:
            return
        for event in [event for event, answered in waiting.items() if answered()]:
            del waiting[event]
        with contextlib.suppress(KeyError):
            self._selector.unregister(sock)
        if waiting:
            self._selector.register(sock, sum(waiting), lambda: self._serve(sock))


def _family(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def _connected(port: int) -> socket.socket:
    """Connects to a port on either loopback address. The host may write and read at once."""
    for address in ("127.0.0.1", "::1"):
        with contextlib.suppress(OSError), contextlib.ExitStack() as closing:
            sock = closing.enter_context(socket.socket(_family(address)))
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sock.settimeout(_REFUSAL_SECONDS)
            # With no refusal, the server's queue is full, and the kernel goes on trying.
            with contextlib.suppress(socket.timeout):
                sock.connect((address, port))
            sock.setblocking(False)
            closing.pop_all()
            return sock
    raise Refused("closed", "Nothing listens there.")


def _writer(connection: socket.socket, data: bytes) -> Callable[[], tuple[dict[str, Any], bytes]]:
    rest = bytearray(data)

    def attempt() -> tuple[dict[str, Any], bytes]:
        while rest:
            del rest[: connection.send(rest)]
        return {}, b""

    return attempt
