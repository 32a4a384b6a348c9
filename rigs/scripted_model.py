"""A scripted model on a loopback port. It refuses what Kimi refuses, and injects faults."""

import contextlib
import json
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from rigs.kimi_rules import objections
from rigs.script import Raw, Reply, http_error


@dataclass(frozen=True)
class Received:
    time: float
    """On the time.monotonic clock."""
    path: str
    headers: dict[str, str]
    raw: bytes
    body: dict[str, Any]


class ScriptedModel(ThreadingHTTPServer):
    def __init__(self, key: str | None = None, strict: bool = True, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.root = "/v1"
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.pages: dict[str, Any] = {"/models": {"data": [{"id": "kimi-k3.1-pro"}]}}
        """The JSON at other paths than that of completions."""
        self.key = key
        self.strict = strict
        self.requests: list[Received] = []
        self.refusals: list[str] = []
        self.closing = threading.Event()
        self.improvise: Callable[[Received], Reply | Raw] | None = None
        """Answers once the script has run out, for when order or number cannot be foreseen."""
        self._script: deque[Reply | Raw] = deque()
        self._reasoning_sent: set[str] = set()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.closing.set()
        self.shutdown()
        self.server_close()

    def will(self, *replies: Reply | Raw | str) -> None:
        self._script += [Reply(reply) if isinstance(reply, str) else reply for reply in replies]

    def forget_script(self) -> None:
        self._script.clear()

    def answer(self, request: Received) -> Reply | Raw:
        self.requests.append(request)
        if refusal := self.check_key(request.headers):
            return refusal
        problems = list(objections(request.body, self._reasoning_sent)) if self.strict else []
        if problems or not (self._script or self.improvise):
            self.refusals += problems or ["the script has run out"]
            return http_error(400, "invalid_request_error", self.refusals[-1])
        reply = (
            self.improvise(request)
            if self.improvise and not self._script
            else self._script.popleft()
        )
        if isinstance(reply, Reply):
            self._reasoning_sent.add(reply.reasoning)
        return reply

    def check_key(self, headers: dict[str, str]) -> Raw | None:
        given = headers.get("authorization", "").removeprefix("Bearer ")
        if self.key and given != self.key:
            return http_error(401, "invalid_authentication_error", f"Invalid key {given}")
        return None

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Clients hang up on purpose in these tests."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: ScriptedModel

    def do_GET(self) -> None:
        page = self.server.pages.get(self.path.removeprefix(self.server.root))
        found = Raw(404) if page is None else Raw(200, json.dumps(page))
        self._send_raw(self.server.check_key(self._headers()) or found)

    def do_POST(self) -> None:
        arrived = time.monotonic()
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path in self.server.pages:
            self.do_GET()
            return
        if not self.path.startswith(f"{self.server.root}/"):
            self._send_raw(Raw(404, '{"detail": "Not Found"}'))
            return
        answer = self.server.answer(
            Received(arrived, self.path, self._headers(), raw, json.loads(raw))
        )
        with contextlib.suppress(ConnectionError):
            self._send_raw(answer) if isinstance(answer, Raw) else self._stream(answer)

    def log_message(self, format: str, *args: Any) -> None:
        """Quiet."""

    def _headers(self) -> dict[str, str]:
        return {name.lower(): value for name, value in self.headers.items()}

    def _begin(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _send_raw(self, response: Raw) -> None:
        body = response.body.encode()
        headers = {"Content-Type": response.content_type, "Content-Length": str(len(body))}
        self._begin(response.status, headers | response.headers)
        self.wfile.write(body)

    def _stream(self, reply: Reply) -> None:
        self._begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        events = [json.dumps(chunk) for chunk in reply.chunks()]
        events = events[: reply.fault_after] if reply.fault else [*events, "[DONE]"]
        if reply.fault == "garbage":
            events.append('{"choices": [{"del')
        elif reply.fault == "error_event":
            events.append(http_error(500, "engine_overloaded_error", "Try again").body)
        for index, event in enumerate(events):
            if index == 1 and reply.first_token_delay:
                self.server.closing.wait(reply.first_token_delay)
            if reply.pause:
                self.server.closing.wait(reply.pause)
            self._write_chunk(f"data: {event}\n\n".encode())
        if reply.fault == "silence":
            while not self.server.closing.wait(0.05):
                self._write_chunk(b": keep-alive\n\n")
        if reply.fault in ("silence", "cut"):
            self.close_connection = True
        else:
            self._write_chunk(b"")

    def _write_chunk(self, data: bytes) -> None:
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
