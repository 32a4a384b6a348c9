"""The two ways to run a turn: the headless command, and a client of the daemon."""

import asyncio
import contextlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Protocol

from agent.errors import AgentError
from agent.protocol.wire import Json
from agent.storage.paths import Home
from rigs.daemon_client import Client

_COMMAND = (sys.executable, "-P", "-m", "agent")


class Front(Protocol):
    @property
    def events(self) -> list[Json]:
        """What the user has been shown of the latest turn."""

    @property
    def stderr(self) -> str: ...

    async def turn(self, prompt: str, settings: Json, resume: bool) -> None:
        """Returns when the turn has ended, in whatever way."""

    def leave(self) -> None: ...


class Headless:
    def __init__(self, workspace: Path) -> None:
        self.events: list[Json] = []
        self.stderr = ""
        self._workspace = workspace

    async def turn(self, prompt: str, settings: Json, resume: bool) -> None:
        self.events = []
        variables = {f"KIMI_AGENT_{name.upper()}": str(value) for name, value in settings.items()}
        process = await asyncio.create_subprocess_exec(
            *(*_COMMAND, "run", prompt, "--json", *["--continue"] * resume),
            cwd=self._workspace,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            limit=2**24,
        )
        assert process.stdout and process.stderr
        complaints = asyncio.create_task(process.stderr.read())
        while (line := await process.stdout.readline()).endswith(b"\n"):
            self.events.append(json.loads(line))
        self.stderr += (await complaints).decode(errors="replace")
        await process.wait()

    def leave(self) -> None:
        """The command has ended already."""


class ThroughDaemon:
    def __init__(self, workspace: Path, home: Home) -> None:
        self._workspace = workspace
        self._home = home
        self._client = Client()
        self._refusals: list[Json] = []

    @property
    def events(self) -> list[Json]:
        """Without the history that a new worker replays, which has no time."""
        return [frame["event"] for frame in self._client.frames if frame["time"]] + self._refusals

    @property
    def stderr(self) -> str:
        """The log's records of faults, which stand in for a process's stderr."""
        log = self._home.log_file
        text = log.read_text(errors="replace") if log.exists() else ""
        return "".join(re.findall(r"(?m)^\S+ \S+ \d+ (?:ERROR|CRITICAL) .*\n(?: .*\n)*", text))

    async def turn(self, prompt: str, settings: Json, resume: bool) -> None:
        self._client.frames.clear()
        self._refusals.clear()
        try:
            if not self._client.session or self._client.daemon.listening.done():
                self.leave()
                self._client = await Client.connect(self._home)
                await self._client.open(self._workspace, settings, latest=resume)
            await self._client.call("send", text=prompt)
        except AgentError as error:
            self._refusals.append({"type": "failure", "text": str(error)})
            return
        while not (self._client.daemon.listening.done() or self._has_ended()):
            await asyncio.sleep(0.01)

    def leave(self) -> None:
        with contextlib.suppress(AttributeError):  # It never connected.
            self._client.daemon.close()

    def _has_ended(self) -> bool:
        events = self.events
        states = [event["busy"] for event in events if event["type"] == "activity"]
        ended = any(event["type"] in ("result", "failure") for event in events)
        return ended and states[-1:] != [True]


def start_daemon() -> None:
    subprocess.run([*_COMMAND, "daemon", "start"], capture_output=True, timeout=60, check=True)


def undo(workspace: Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [*_COMMAND, "undo"],
        cwd=workspace,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        timeout=60,
    )
