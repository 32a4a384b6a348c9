"""A web server on a loopback port that is slow, or redirects, and counts its visitors."""

import contextlib
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self


class SlowPages(ThreadingHTTPServer):
    """Answers /wait/SECONDS after that time, and /hop/N with a redirect to /hop/N-1."""

    request_queue_size = 512

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Page)
        self.host = f"127.0.0.1:{self.server_port}"
        self.lock = threading.Lock()
        self.visits = self.at_once = self.most_at_once = 0

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    @property
    def count(self) -> str:
        return f"{self.visits:,} visits, {self.most_at_once} at once"


class _Page(BaseHTTPRequestHandler):
    server: SlowPages

    def do_GET(self) -> None:
        action, figure = self.path.partition("?")[0].split("/")[-2:]
        if action == "wait":
            self._wait(float(figure))
        with contextlib.suppress(ConnectionError):
            if action == "hop" and int(figure):
                self.send_response(302)
                self.send_header("Location", f"/hop/{int(figure) - 1}")
            else:
                self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

    def _wait(self, seconds: float) -> None:
        server = self.server
        with server.lock:
            server.visits, server.at_once = server.visits + 1, server.at_once + 1
            server.most_at_once = max(server.most_at_once, server.at_once)
        time.sleep(seconds)
        with server.lock:
            server.at_once -= 1

    def log_message(self, format: str, *args: Any) -> None:
        """Logs nothing."""
