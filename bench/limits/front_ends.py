"""Trials of the limits on what a client sends to the daemon, and an editor to `acp`."""

import contextlib
import json
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import psutil

from agent.protocol.methods import PROTOCOL_VERSION
from agent.protocol.wire import encode
from agent.storage.paths import Home
from agent.storage.records import UserMessage
from agent.storage.unfinished import FORMAT_VERSION, UnfinishedWork, write_unfinished
from bench.limits.place import Ending, Place, Rows, Trial, mebibytes, wait_for
from rigs.script import Reply, call, calling
from rigs.scripted_model import Received


class _DaemonLine:
    """A connection to the daemon, on which a trial sends what it likes."""

    def __init__(self, place: Place, connection: socket.socket) -> None:
        self._place = place
        self.send = connection.sendall
        self._frames = map(json.loads, connection.makefile("rb"))

    def answer(self) -> Any:
        return next(frame for frame in self._frames if "id" in frame)

    def call(self, method: str, **params: Any) -> Any:
        self.send(encode(id=0, method=method, params=params))
        return self.answer()["result"]

    def open(self, **more: Any) -> Any:
        place = self._place
        settings = {"base_url": place.model.url, "sandbox": "none", "mode": "auto"}
        more |= {"workspace": str(place.workspace), "environment": place.environment}
        return self.call("session.open", settings=settings, **more)["session"]


def _with_daemon(talk: Callable[[_DaemonLine], str], place: Place) -> Ending:
    place.command("daemon", "start")
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(Home(*[place.folder / "home"] * 3).socket))
            credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            daemon, began = psutil.Process(struct.unpack("3i", credentials)[0]), time.monotonic()
            line = _DaemonLine(place, connection)
            line.call("hello", protocol=PROTOCOL_VERSION)
            said, seconds = talk(line), time.monotonic() - began
            cpu_seconds, peaks = zip(*_usage(daemon), strict=True)
        return Ending(said, seconds, sum(cpu_seconds), max(peaks))
    finally:
        place.command("daemon", "stop")


def _usage(daemon: psutil.Process) -> Iterator[tuple[float, float]]:
    """Yields the CPU seconds and peak megabytes of the daemon, and of each process below it."""
    for process in (daemon, *daemon.children(recursive=True)):
        with contextlib.suppress(psutil.Error, OSError, IndexError):  # It has just ended.
            peak = Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]
            yield sum(process.cpu_times()[:4]), int(peak) * 1024 / 1e6


def _long_request(line: _DaemonLine) -> str:
    for block in chain(mebibytes(320), [b"\n"]):
        line.send(block)
    refusal = line.answer()
    line.call("daemon.status")
    return str(refusal)


def _many_requests(line: _DaemonLine) -> str:
    params = {"session": line.open(), "query": "a"}
    line.send(b"".join(encode(id=n, method="session.files", params=params) for n in range(320)))
    return f"{sum('result' in line.answer() for _ in range(320))} answered"


def _large_diff(place: Place) -> Ending:
    def talk(line: _DaemonLine) -> str:
        diff = line.call("session.diff", session=line.open(latest=True))
        return f"{len(diff['patch']):,} characters, cut: {diff['cut']}"

    place.calls(call("shell", command="seq 700000 > a; seq 700001 > b"))
    return _with_daemon(talk, place)


def _coloured_diff(place: Place) -> Ending:
    code = (
        "from agent.tui.widgets.content import coloured_diff;"
        "lines = ['+++ b/a.py', '@@ -0,0 +1,4000 @@', *['+' + 'x = 1; ' * 715] * 4000];"
        "print(len(coloured_diff(chr(10).join(lines)).plain.splitlines()), 'lines')"
    )
    place.program = [sys.executable, "-P", "-c", code]
    return place.command()


def _jobs_output(place: Place) -> Ending:
    def talk(line: _DaemonLine) -> str:
        session = line.open()
        line.call("session.send", session=session, text="Go")
        while len(place.model.requests) < 3:
            time.sleep(0.05)
        return f"{len(line.call('session.jobs', session=session, job=1)['output']):,} characters"

    flood = call("shell", command="seq 30000", background=True)
    place.model.will(calling(flood), calling(call("job", id=1, wait=5)), "Done")
    return _with_daemon(talk, place)


def _until_it_closes(line: _DaemonLine) -> None:
    """Sends a task, leaves, and waits until the daemon has closed the session."""
    session = line.open()
    line.call("session.send", session=session, text="Go")
    line.call("session.detach", session=session)
    while line.call("daemon.status")["sessions"]:
        time.sleep(0.05)


def _abandoned_job(place: Place) -> Ending:
    def talk(line: _DaemonLine) -> str:
        _until_it_closes(line)
        (log,) = (place.folder / "home").glob("sessions/*/*.jsonl")
        return log.read_text().splitlines()[-1]

    place.set(job_keep_alive=1)
    place.model.will(calling(call("shell", command="sleep 10", background=True)), "Done")
    return _with_daemon(talk, place)


def _endless_waking(place: Place) -> Ending:
    def reply(request: Received) -> Reply:
        last, job = request.body["messages"][-1], len(place.model.requests) // 2 + 1
        if last["role"] == "tool":
            place.write(f"go{job - 1}", [])
            return Reply("Waiting")
        command = f"until [ -e go{job} ]; do sleep 0.01; done"
        start = call("shell", command=command, background=True)
        return calling(start, call("job", id=job, wait=0.001))

    def talk(line: _DaemonLine) -> str:
        _until_it_closes(line)
        return f"woken {len(place.model.requests) // 2 - 1} times"

    place.model.improvise = reply
    return _with_daemon(talk, place)


def _long_title(place: Place) -> Ending:
    def talk(line: _DaemonLine) -> str:
        line.call("session.title", session=line.open(latest=True), title="x" * 1000)
        return f"{len(line.call('sessions.list')['sessions'][0]['title'])} characters"

    place.calls(call("shell", command="true"))
    return _with_daemon(talk, place)


def _cut_work(hours: int, restarts: int, place: Place) -> Ending:
    work = UnfinishedWork(
        version=FORMAT_VERSION,
        workspace=bytes(place.workspace),
        state="working",
        time=time.time() - hours * 3600,
        queue=(UserMessage("Go"),),
        restarts=restarts,
    )
    write_unfinished(place.folder / "home/sessions/any/cut.jsonl", work)
    try:
        return place.command("daemon", "start")
    finally:
        place.command("daemon", "stop")


def _editors_message(place: Place) -> Ending:
    began = time.monotonic()
    process = place.start("acp", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdin and process.stdout
    start = b'{"jsonrpc": "2.0", "id": 1, "method": "session/prompt", "params": {"a": "'
    process.stdin.writelines(chain([start], mebibytes(320), [b'"}}\n']))
    process.stdin.close()
    return Ending(process.stdout.read().decode(), *wait_for(process, began))


def _hanging_hook(place: Place) -> Ending:
    (place.folder / "home").mkdir(exist_ok=True)
    hook = '[[hooks]]\nevent = "stopped"\nhost = true\ncommand = "sleep 50"\n'
    (place.folder / "home/config.toml").write_text(hook)
    return place.ask("run", "Go")


TRIALS: Rows = {
    "The wait for `waiting` and `stopped` hooks when a session closes": [
        Trial("a hook that takes 50 s", _hanging_hook, "was ended, since the session closed")
    ],
    "A request to the daemon": [
        Trial("a request of 320 MiB to the daemon", partial(_with_daemon, _long_request), "32 MiB")
    ],
    "Requests at once on a connection": [
        Trial("320 requests to the daemon", partial(_with_daemon, _many_requests), "320 answered")
    ],
    "The age of work that was cut short": [
        Trial("work of five days ago", partial(_cut_work, 120, 0), "more than 12 hours ago")
    ],
    "Restarts after crashes in one task": [
        Trial("work that crashed 30 times", partial(_cut_work, 0, 30), "after 3 restarts")
    ],
    "A diff that is sent to the UI": [
        Trial("a diff of 10 MiB from the daemon", _large_diff, "1,048,576 characters, cut: True")
    ],
    "Colours in a diff": [Trial("a diff of 4,000 long lines", _coloured_diff, "4000 lines")],
    "A job's output in `/jobs`": [Trial("160 KiB from a job", _jobs_output, "16,384 characters")],
    "Jobs with no client and no turn": [
        Trial("a job of 10 s, kept for 1 s", _abandoned_job, '"ending":"closed"')
    ],
    "Turns in a row that a job's end begins": [
        Trial("a model that always waits for another job", _endless_waking, "woken 20 times")
    ],
    "A session's title": [Trial("a title of 1,000 characters", _long_title, "100 characters")],
    "A message from an editor": [
        Trial("an editor's message of 320 MiB", _editors_message, "32 MiB")
    ],
}
