"""Three ways to drive the product: its tools, a session in process, and the real command."""

import asyncio
import json
import os
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass
from itertools import pairwise

import psutil

from agent.protocol.client import stop_daemon
from agent.protocol.events import Result
from agent.sandbox.backends.select import choose_backend
from agent.sandbox.network.policy import NetworkPolicy
from agent.sandbox.network.proxy import Proxy
from agent.sandbox.sandbox import Refused, Sandbox
from agent.sandbox.spec import SandboxSpec
from agent.session.controller import FrontEnd, SessionController
from agent.session.options import SessionOptions
from agent.storage.paths import Home
from agent.storage.records import UserMessage
from agent.tools.base import ToolContext, ToolError, ToolOutput
from agent.tools.catalogue import TOOLS
from agent.tools.schema import parse_arguments
from rigs.script import call
from rigs.snapshot import snapshot as snapshot

UNSANDBOXED = ("--sandbox", "none", "--mode", "auto")


class SandboxedTools:
    def __init__(self, kind, workspace, policy=None, **options):
        self.kind = kind
        spec = SandboxSpec(workspace, **options)
        backend = choose_backend(kind, spec, Home.locate().cache, print)
        self.sandbox = Sandbox(backend, spec, Proxy(policy or NetworkPolicy()))
        self.runner = asyncio.Runner()
        self.runner.run(self.sandbox.ready())

    async def start(self, name, /, **arguments):
        tool = TOOLS[name]
        try:
            parsed = parse_arguments(tool, json.dumps(arguments))
            return await tool.run(parsed, ToolContext(self.sandbox))
        except (ToolError, Refused) as error:
            return ToolOutput(str(error), is_error=True)

    def __call__(self, name, /, **arguments):
        return self.runner.run(self.start(name, **arguments))

    def shell(self, command, **options):
        return self("shell", command=command, **options)

    def close(self):
        if self.runner:
            self.runner.run(self.sandbox.close())
            self.runner.close()
            self.runner = None


@dataclass
class Turn:
    result: Result
    events: list

    def of(self, event_type):
        return [event for event in self.events if isinstance(event, event_type)]


async def say(session, prompt, images=(), is_last=False):
    return (await session.run_turn(UserMessage(prompt, images), is_last=is_last)).result


class Agent:
    def __init__(self, model, workspace, home):
        self.flags = {"base_url": model.url, "sandbox": "none", "mode": "auto"}
        self.workspace = workspace
        self.home = home

    def session(self, emit=lambda _: None, approver=None, again=False, **flags):
        options = SessionOptions(self.workspace, self.flags | flags, continue_latest=again)
        return SessionController(options, self.home, FrontEnd(emit, approver))

    def run(self, prompt="Do it.", *, again=False, interrupt_on=None, approver=None, **flags):
        events = []

        def emit(event):
            if not isinstance(event, Result):
                events.append(event)
            if interrupt_on and isinstance(event, interrupt_on):
                session.interrupt()

        async def turn():
            async with session:
                return await say(session, prompt, is_last=True)

        session = self.session(emit, approver, again, **flags)
        return Turn(asyncio.run(turn()), events)

    @property
    def log_path(self):
        (path,) = self.home.sessions.glob("*/*.jsonl")
        return path


@dataclass
class Finished:
    code: int
    stdout: str
    stderr: str

    @property
    def events(self):
        return [json.loads(line) for line in self.stdout.splitlines()]

    @property
    def result(self):
        assert self.events[-1]["type"] == "result"
        return self.events[-1]


class Command:
    def __init__(self, model, workspace):
        self.program = [sys.executable, "-P", "-m", "agent"]
        self.endpoint = ("--base-url", model.url)
        self.workspace = workspace
        self._started = []

    def start(self, *arguments, env=None, program=None, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            [*(program or self.program), *map(str, arguments)],
            env={**os.environ, **(env or {})},
            **{"cwd": self.workspace, **pipes, **options},
        )
        self._started.append(process)
        return process

    def finish(self, process, stdin=b"", timeout=90):
        stdout, stderr = process.communicate(stdin, timeout=timeout)
        assert b"Traceback (most recent call last)" not in stderr, stderr.decode()
        return Finished(process.returncode, stdout.decode(), stderr.decode())

    def __call__(self, *arguments, stdin=b"", timeout=90, **options):
        return self.finish(self.start(*arguments, **options), stdin, timeout)

    def run(self, *arguments, **options):
        return self("run", *self.endpoint, *UNSANDBOXED, *arguments, **options)

    def end_all(self):
        for process in self._started:
            with process:
                process.kill()


def stop_faultless_daemon(home):
    asyncio.run(stop_daemon(home))
    log = home.log_file.read_text() if home.log_file.exists() else ""
    assert " ERROR " not in log and " CRITICAL " not in log, log


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)


def unique_sleep():
    """A long sleep that no other process on this machine is running."""
    return f"sleep 300.{int.from_bytes(os.urandom(4))}"


def running(command):
    """Seen from the host, which sees into containers too."""
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if process.info["cmdline"] == command.split()
    ]


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    options = ["-c", "protocol.file.allow=always", "-c", "commit.gpgsign=false"]
    options += ["-c", "safe.directory=*"]
    command = ["git", *identity, *options, "-C", str(folder), *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def make_repository(folder, files):
    write_files(folder, files)
    git(folder, "init", "-b", "main")
    git(folder, "config", "user.name", "The User")
    git(folder, "config", "user.email", "user@example.invalid")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "First commit")


def write_files(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def tool_replies(request):
    return [m["content"] for m in request.body["messages"] if m["role"] == "tool"]


def assert_each_extends_the_last(requests):
    """Byte for byte, from the start of the body to the end of the earlier one's messages."""
    assert len(requests) > 1
    for earlier, later in pairwise(requests):
        text = earlier.raw.decode()
        start = text.index('"messages":') + len('"messages":')
        _, end = json.JSONDecoder().raw_decode(text, text.index("[", start))
        assert later.raw.decode().startswith(text[: end - 1])


def shell(command):
    return call("shell", command=command)


def git_call(command):
    return call("git", args=shlex.split(command))
