"""Serves the host's requests on stdin and stdout until stdin closes.

One thread does it all, so it keeps working when a command has used up the process limit.
"""

from __future__ import annotations

import contextlib
import os
import pwd
import selectors
import shutil
import signal
import socket
import sys
import tempfile
import time
from typing import Any, Callable

from . import descendants, frames, guards, linux, sockets
from .capture import OutputCapture, SpillFolder
from .files import FileAccess
from .frames import Refused
from .job import Job
from .line import LineChannel
from .origins import Origins
from .terminal import PseudoTerminal
from .tunnel import Tunnel

_GRACE_SECONDS = 1.0
_PROXY_VARIABLES = (
    *("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"),
    *("YARN_HTTP_PROXY", "YARN_HTTPS_PROXY"),
)
# Java reads no proxy from the environment.
_JAVA_PROXY = (
    "-Dhttp.proxyHost=127.0.0.1 -Dhttp.proxyPort={0} -Dhttps.proxyHost=127.0.0.1"
    " -Dhttps.proxyPort={0} -Daether.connector.http.useSystemProperties=true"
)
_CERTIFICATE_VARIABLES = (
    *("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO"),
    *("NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO"),
)


class _Wait:
    """A request that is answered when its job exits, or at a deadline."""

    def __init__(self, request: dict[str, Any], job: Job) -> None:
        self.id = request["id"]
        self.job = job
        self.deadline = time.monotonic() + request["wait"]
        self.stop_at_deadline = request["stop"]
        self.stop_when_full = request.get("stop_when_full", False)
        self.keeps_output = request.get("keep_output", False)
        self.last = request["op"] == "run"
        self.line: LineChannel | None = None


class GuestServer:
    """Answers each request with its `_op_` method, and keeps the jobs."""

    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        self._decoder = frames.Decoder()
        self._selector = selectors.DefaultSelector()
        self._tunnel = Tunnel(self._selector, _reply)
        self._jobs: dict[int, Job] = {}
        self._running: dict[int, Job] = {}
        self._origins = Origins(self._running)
        self._lines: dict[int, LineChannel] = {}
        self._waits: list[_Wait] = []
        self._awaiting_quiet: list[int] = []
        self._awaiting_end: dict[Job, int] = {}
        self._resting: dict[Job, float] = {}
        """The jobs that flood their terminals, and when each is read again."""

    def serve(self) -> None:
        wake_reader, wake_writer = os.pipe()
        os.set_blocking(wake_writer, False)
        signal.set_wakeup_fd(wake_writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self._watch(wake_reader, lambda: os.read(wake_reader, 4096))
        self._watch(0, self._read_requests)
        while True:
            deadlines = [*(wait.deadline for wait in self._waits), self._origins.next_look]
            deadline = min(filter(None, [*deadlines, *self._resting.values()]), default=None)
            timeout = None if deadline is None else deadline - time.monotonic()
            for key, _ in self._selector.select(timeout):
                key.data()
            self._reap()
            for job in [job for job, end in self._resting.items() if end <= time.monotonic()]:
                del self._resting[job]
                self._read_output(job)
            self._waits = [wait for wait in self._waits if not self._settle(wait)]
            while self._awaiting_quiet and not any(job.stopped for job in self._running.values()):
                _reply(self._awaiting_quiet.pop(), {})
            servers = self._origins.new_servers()
            if servers and self._origins.watcher is not None:
                _reply(self._origins.watcher, {"servers": servers})
                self._origins.watcher = None

    def end_all_processes(self) -> None:
        descendants.kill_all(descendants.of_guest)
        for job in self._jobs.values():
            job.kill()

    def _watch(self, descriptor: int, on_readable: Callable[[], object]) -> None:
        self._selector.register(descriptor, selectors.EVENT_READ, on_readable)

    def _read_requests(self) -> None:
        data = os.read(0, 2**20)
        if not data:
            raise SystemExit
        for request, body in self._decoder.feed(data):
            try:
                getattr(self, "_op_" + request["op"])(request, body)
            except Refused as error:
                _reply(request["id"], {"error": str(error), "code": error.code})
            except (OSError, UnicodeError) as error:
                reason = getattr(error, "strerror", None) or error
                message = f"{request.get('path', request['op'])}: {reason}."
                _reply(request["id"], {"error": message, "code": "failed"})

    def _op_hello(self, request: dict[str, Any], certificates: bytes) -> None:
        self._workspace = request["workspace"]
        os.chdir(self._workspace)
        if request["private_home"]:
            os.environ["HOME"] = os.path.join(self._scratch, "home")
            os.mkdir(os.environ["HOME"])
            os.environ["USER"] = os.environ["LOGNAME"] = _user_name()
        proxy = self._tunnel.listen("127.0.0.1", 0) if request["proxy"] else {}
        if proxy:
            port = proxy["port"]
            os.environ.update(dict.fromkeys(_PROXY_VARIABLES, f"http://127.0.0.1:{port}"))
            for name in ("MAVEN_OPTS", "GRADLE_OPTS"):
                os.environ[name] = f"{_JAVA_PROXY.format(port)} {os.environ.get(name, '')}".strip()
        if certificates:
            with open(os.path.join(self._scratch, "certificates.pem"), "wb") as bundle:
                bundle.write(certificates)
            os.environ.update(dict.fromkeys(_CERTIFICATE_VARIABLES, bundle.name))
        os.environ["PATH"] = os.pathsep.join([*request["path"], os.environ.get("PATH", os.defpath)])
        os.environ.update(request["env"])
        self._env = dict(os.environ, PWD=self._workspace)
        spill_folder = os.path.join(self._scratch, "output")
        self._spills = SpillFolder(spill_folder)
        self._files = FileAccess(self._workspace, spill_folder, **request["files"])
        programs = [name for name in request["programs"] if shutil.which(name)]
        network = {"proxy": proxy.get("socket"), "network": sockets.network_identity()}
        _reply(request["id"], {"programs": programs, "python": sys.executable, **network})

    def _op_unguarded(self, request: dict[str, Any], _: bytes) -> None:
        _reply(request["id"], {"paths": guards.unguarded(request["hidden"], request["read_only"])})

    def _op_tunnel(self, request: dict[str, Any], body: bytes) -> None:
        self._tunnel.handle(request, body)

    def _op_origin(self, request: dict[str, Any], _: bytes) -> None:
        ports = self._tunnel.ports_of(request["socket"])
        _reply(request["id"], {"command": self._origins.command_of(*ports)})

    def _op_servers(self, request: dict[str, Any], _: bytes) -> None:
        """Answers once a command has begun to listen."""
        self._origins.watcher = request["id"]

    def _op_resolve(self, request: dict[str, Any], _: bytes) -> None:
        _reply(request["id"], {"path": self._files.name_of(self._files.locate(request["path"]))})

    def _op_read(self, request: dict[str, Any], _: bytes) -> None:
        _reply(request["id"], {}, self._files.read(request["path"], request["max_bytes"]))

    def _op_part(self, request: dict[str, Any], _: bytes) -> None:
        data, size = self._files.read_part(request["path"], request["start"], request["length"])
        _reply(request["id"], {"size": size}, data)

    def _op_write(self, request: dict[str, Any], body: bytes) -> None:
        self._files.write(request["path"], body, request["expected_crc"])
        _reply(request["id"], {})

    def _op_list(self, request: dict[str, Any], _: bytes) -> None:
        _reply(request["id"], self._files.list_folder(request["path"], request["with_sizes"]))

    def _op_describe(self, request: dict[str, Any], _: bytes) -> None:
        path, is_folder = self._files.describe(request["path"])
        _reply(request["id"], {"path": path, "is_folder": is_folder})

    def _op_run(self, request: dict[str, Any], stdin: bytes | int) -> None:
        os.chdir(self._workspace)
        if "terminal" in request:
            terminal, env = PseudoTerminal(*request["terminal"]), {**self._env, **request["env"]}
            capture = OutputCapture(request["limit"], None)
            job = Job(request["job"], request["argv"], env, terminal, capture)
        else:
            capture = OutputCapture(
                request["limit"], self._spills, request.get("last_frames", False)
            )
            job = Job(request["job"], request["argv"], self._env, stdin, capture)
        job.in_background = request["op"] == "start"
        self._track(job)
        self._waits.append(_Wait(request, job))

    _op_start = _op_run

    def _op_attach(self, request: dict[str, Any], _: bytes) -> None:
        """Starts a job whose stdin and stdout are connections of the tunnel."""
        os.chdir(os.path.join(self._workspace, request["path"]))
        try:
            env = {**self._env, "PWD": os.getcwd(), **request["env"]}
            program, *arguments = request["argv"]
            argv = [shutil.which(program, path=env["PATH"]) or program, *arguments]
            # A pair each: asyncio takes an output that can be read for one that has closed.
            (feed, stdin), (drain, stdout) = socket.socketpair(), socket.socketpair()
            capture = OutputCapture(request["limit"], self._spills)
            job = Job(
                request["job"],
                argv,
                env,
                stdin=stdin.detach(),
                capture=capture,
                stdout=stdout.detach(),
            )
            self._track(job)
        finally:
            os.chdir(self._workspace)
        adopt = self._tunnel.adopt
        _reply(request["id"], {"stdin": adopt(feed), "stdout": adopt(drain)})

    def _track(self, job: Job) -> None:
        self._jobs[job.number] = self._running[job.pid] = job
        self._origins.stir()
        self._read_output(job)

    def _read_output(self, job: Job) -> None:
        self._watch(job.output_fd, lambda: self._pump(job))

    def _op_ask(self, request: dict[str, Any], question: bytes) -> None:
        number = request["job"]
        if "argv" in request:
            self._lines[number] = LineChannel(self._selector)
            self._op_run(request, self._lines[number].their_end)
        elif number in self._jobs and self._jobs[number].exit_code is None:
            self._waits.append(_Wait(request, self._jobs[number]))
        else:
            raise Refused("no_job", "That program has ended.")
        self._waits[-1].line = self._lines[number]
        self._lines[number].ask(question)

    def _find(self, request: dict[str, Any]) -> Job:
        if request["job"] not in self._jobs:
            raise Refused("no_job", "That job no longer exists. Start it again.")
        return self._jobs[request["job"]]

    def _op_type(self, request: dict[str, Any], keys: bytes) -> None:
        terminal = self._find(request).open_terminal
        if terminal is None:
            raise Refused("ended", "The program has ended, so it takes no more input.")
        terminal.type(keys)
        _reply(request["id"], {})

    def _op_look(self, request: dict[str, Any], _: bytes) -> None:
        """Answers with a terminal's state, and all that was printed before it was in that state."""
        job = self._find(request)
        terminal = job.open_terminal
        state = terminal.state(job.pid, job.number) if terminal else {}
        if job not in self._resting:
            job.drain()
        facts, output = job.report()
        _reply(request["id"], {**facts, **state}, output)

    def _op_poll(self, request: dict[str, Any], _: bytes) -> None:
        job = self._find(request)
        if request["stop"] and job.exit_code is not None:
            job.kill()
        self._waits.append(_Wait(request, job))

    def _op_quiet(self, request: dict[str, Any], _: bytes) -> None:
        """Answers once earlier writes are done, and the jobs that were told to stop have ended."""
        self._awaiting_quiet.append(request["id"])

    def _op_end(self, request: dict[str, Any], _: bytes) -> None:
        """Answers when a job has ended, however long that takes."""
        job = self._find(request)
        if job.exit_code is None:
            self._awaiting_end[job] = request["id"]
        else:
            _reply(request["id"], job.state())

    def _op_detach(self, request: dict[str, Any], _: bytes) -> None:
        """Ends the wait for these commands, and lets them run on."""
        for wait in self._waits:
            if wait.last and wait.job.number in request["jobs"] and not wait.job.stopped:
                wait.deadline, wait.stop_at_deadline = time.monotonic(), False

    def _op_recent(self, request: dict[str, Any], _: bytes) -> None:
        _reply(request["id"], {}, self._find(request).capture.recent())

    def _op_peek(self, request: dict[str, Any], _: bytes) -> None:
        job = self._jobs.get(request["job"])
        _reply(request["id"], {}, job.capture.tail() if job else b"")

    def _pump(self, job: Job) -> None:
        job.pump()
        self._origins.stir()
        if not job.output_open:
            self._selector.unregister(job.output_fd)
            os.close(job.output_fd)
        elif job.terminal and (end := job.terminal.rests_until):
            self._selector.unregister(job.output_fd)
            self._resting[job] = end

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    return
                if pid in self._running:
                    job = self._running.pop(pid)
                    job.on_exit(status)
                    if job in self._awaiting_end:
                        _reply(self._awaiting_end.pop(job), job.state())

    def _settle(self, wait: _Wait) -> bool:
        job = wait.job
        answer = wait.line and wait.line.take_answer()
        if answer and not job.stopped:
            job.drain()
            facts, output = job.report()
            _reply(wait.id, {**facts, "answered": len(answer)}, output + answer)
            return True
        if job.exit_code is None:
            has_said_enough = wait.stop_when_full and job.capture.is_full and not job.stopped
            if time.monotonic() < wait.deadline and not has_said_enough:
                return False
            if wait.stop_at_deadline:
                if job.stopped:
                    job.kill()
                else:
                    job.terminate()
                wait.deadline = time.monotonic() + _GRACE_SECONDS
                return False
        if wait.keeps_output:
            _reply(wait.id, job.state())
        else:
            _reply(wait.id, *job.report())
        if wait.last and job.exit_code is None:
            job.in_background = True
        elif wait.last:
            job.discard_output()
            del self._jobs[job.number]
        return True


def _user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return "agent"


def _reply(request_id: int, header: dict[str, Any], body: bytes = b"") -> None:
    data = memoryview(frames.encode({"id": request_id, **header}, body))
    while data:
        data = data[os.write(1, data) :]


def main() -> None:
    linux.hide_memory()
    linux.adopt_orphans()
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit())
    scratch = tempfile.mkdtemp(prefix="kimi-agent-")
    server = GuestServer(scratch)
    try:
        with contextlib.suppress(BrokenPipeError):
            server.serve()
    finally:
        server.end_all_processes()
        shutil.rmtree(scratch, ignore_errors=True)
