"""Serves repositories over HTTP, through git's own backend."""

import base64
import os
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

Reply = tuple[int, dict[str, str], bytes]
Answer = Callable[[str, str, Mapping[str, str], bytes], Reply]
"""It takes the method, the path with its query, the headers in lower case, and the body."""


@contextmanager
def serving(answer: Answer) -> Iterator[str]:
    """Yields the URL of a server on loopback."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            sent = {name.lower(): value for name, value in self.headers.items()}
            status, headers, data = answer(self.command, self.path, sent, body)
            self.send_response(status)
            for name, value in {**headers, "Content-Length": str(len(data))}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

        do_POST = do_PATCH = do_GET

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def git_answer(root: Path, may: Callable[[str, bool], bool]) -> Answer:
    """`may` says whether a password allows reading or, with True, pushing."""

    def answer(method: str, target: str, headers: Mapping[str, str], body: bytes) -> Reply:
        login = base64.b64decode(headers.get("authorization", "").removeprefix("Basic ")).decode()
        if not login:
            return 401, {"WWW-Authenticate": 'Basic realm="git"'}, b""
        if not may(login.partition(":")[2], "git-receive-pack" in target):
            return 403, {}, b""
        path, _, query = target.partition("?")
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": headers.get("git-protocol", ""),
            "REMOTE_USER": "user",
            "REQUEST_METHOD": method,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": headers.get("content-type", ""),
            "HTTP_CONTENT_ENCODING": headers.get("content-encoding", ""),
        }
        done = subprocess.run(
            ["git", "http-backend"], env=variables, input=body, capture_output=True
        )
        head, _, data = done.stdout.partition(b"\r\n\r\n")
        fields = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        return int(fields.pop("Status", "200")[:3]), fields, data

    return answer
