"""A sandbox's background jobs. The guest reports each one's end, so nothing asks after them."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import msgspec

from agent.sandbox.channel import PATIENCE_SECONDS, Channel, ChannelLost, Reply
from agent.sandbox.guest.frames import Refused
from agent.sandbox.output import CommandOutput, failure_code
from agent.storage.records import JobEnding

if TYPE_CHECKING:
    from agent.sandbox.sandbox import Sandbox
    from agent.sandbox.terminal.program import TerminalProgram

_COMMAND_KEPT = 2000


@dataclass(eq=False)
class BackgroundJob:
    id: int
    """The model and the user know it by this."""
    number: int
    """The guest knows it by this."""
    command: str
    channel: Channel
    began: float
    ending: JobEnding | None = None
    """None while it runs."""
    exit_code: int | None = None
    last_state: CommandOutput | None = None
    """How the guest described its end."""
    is_reported: bool = False
    """A tool's result has told of its end."""
    watcher: "asyncio.Task[None] | None" = field(default=None, repr=False)
    _ended: float | None = None

    @property
    def seconds(self) -> float:
        return (self._ended or time.monotonic()) - self.began

    def end(self, ending: JobEnding, exit_code: int | None) -> None:
        self.ending, self.exit_code, self._ended = ending, exit_code, time.monotonic()


class BackgroundJobs:
    def __init__(self, sandbox: "Sandbox") -> None:
        self.on_change: Callable[[BackgroundJob], None] = lambda _: None
        """It is called when a job has started, and when it has ended."""
        self.terminals: dict[int, TerminalProgram] = {}
        """The jobs that have a terminal, by their ids."""
        self.by_id: dict[int, BackgroundJob] = {}
        self._sandbox = sandbox
        self._ids = itertools.count(1)
        self._foreground: set[int] = set()
        """The guest's numbers for the commands that may yet become jobs."""

    @property
    def running(self) -> list[BackgroundJob]:
        return [job for job in self.by_id.values() if job.ending is None]

    @property
    def known(self) -> list[BackgroundJob]:
        """The jobs whose output the guest still has, those that have ended too."""
        return [job for job in self.by_id.values() if not job.channel.lost]

    def number_after(self, last_id: int) -> None:
        """Goes on from an earlier sandbox's ids, so that none has two meanings in a session."""
        self._ids = itertools.count(max([last_id, *self.by_id]) + 1)

    async def start(
        self, argv: list[str], wait: float, limit: int
    ) -> tuple[BackgroundJob, CommandOutput]:
        """Starts a job, and returns what it has printed after `wait` seconds."""
        number, fields = self._sandbox.new_job(), {"limit": limit, "last_frames": True}
        output = await self._sandbox.wait_for_job(
            "start", b"", number, wait, stop=False, argv=argv, **fields
        )
        return self.adopt(number, argv[-1], output), output

    async def run_or_keep(
        self,
        argv: list[str],
        timeout: float,
        limit: int,
        watch: Callable[[bytes], None] | None,
        *,
        kills: bool,
    ) -> tuple[BackgroundJob | None, CommandOutput]:
        """Runs a command, which becomes a job on `detach`, and at `timeout` unless that `kills`."""
        number = self._sandbox.new_job()
        self._foreground.add(number)
        try:
            with self._sandbox.watching(number, watch):
                output = await self._sandbox.wait_for_job(
                    "run", b"", number, timeout, kills, argv=argv, limit=limit, last_frames=True
                )
        finally:
            self._foreground.discard(number)
        return (self.adopt(number, argv[-1], output) if output.exit_code is None else None), output

    def detach(self) -> bool:
        """Makes jobs of the commands that are being waited for. Returns whether there are any."""
        channel = self._sandbox.started_channel()
        if not (channel and self._foreground):
            return False
        channel.post("detach", jobs=list(self._foreground))
        return True

    def adopt(self, number: int, command: str, output: CommandOutput) -> BackgroundJob:
        """Takes a command that the guest has started as a job."""
        channel = self._sandbox.started_channel()
        if channel is None:
            raise Refused("lost", "The sandbox stopped during this call, which ended the command.")
        began = time.monotonic() - output.seconds
        job = BackgroundJob(next(self._ids), number, command[:_COMMAND_KEPT], channel, began)
        self.by_id[job.id] = job
        self.on_change(job)
        self.note_report(job, output)
        if job.ending is None:
            job.watcher = asyncio.create_task(self._await_end(job))
        return job

    def find(self, id: int) -> BackgroundJob:
        if id not in self.by_id:
            ids = list(self.by_id)
            known = f"The ids are {ids[0]} to {ids[-1]}." if ids else "None was started here."
            raise Refused("no_job", f"There is no job {id}. {known}")
        return self.by_id[id]

    async def poll(self, id: int, wait: float = 0, stop: bool = False) -> CommandOutput:
        """Returns a job's new output, once it has ended or after `wait` seconds."""
        job = self.find(id)
        output = await self._sandbox.output_of("poll", job=job.number, wait=wait, stop=stop)
        self.note_report(job, output)
        return output

    def note_report(self, job: BackgroundJob, output: CommandOutput) -> None:
        """Notes how a job stands in a tool's result."""
        if output.exit_code is not None:
            job.is_reported = True
            self._exited(job, output)

    async def tail(self, id: int) -> bytes:
        """Returns the end of a job's output, whether or not `poll` has given it."""
        return (await self._glance("recent", self.find(id)))[1]

    async def stop(self, id: int) -> None:
        """Stops a job, and leaves its output for `poll`."""
        job = self.find(id)
        fields: dict[str, Any] = {"wait": 0, "stop": True, "keep_output": True}
        self._exited(job, await self._sandbox.output_of("poll", job=job.number, **fields))

    def end_all(self) -> None:
        """Notes that the sandbox is about to close, and its jobs with it."""
        for job in self.running:
            self._end(job, "closed")

    async def _await_end(self, job: BackgroundJob) -> None:
        try:
            header, _ = await job.channel.request("end", job=job.number)
            self._exited(job, msgspec.convert(header, CommandOutput))
        except (ChannelLost, msgspec.ValidationError):
            self._end(job, "lost")

    def _exited(self, job: BackgroundJob, output: CommandOutput) -> None:
        if job.ending in ("closed", "lost"):  # Being killed with the sandbox is no result.
            return
        job.last_state = output
        self._end(job, "stopped" if output.stopped else "exited", failure_code(output))

    def _end(self, job: BackgroundJob, ending: JobEnding, exit_code: int | None = None) -> None:
        if job.ending is None:
            job.end(ending, exit_code)
            self.on_change(job)

    async def _glance(self, op: str, job: BackgroundJob) -> Reply:
        """Asks the job's own guest, so it never starts the sandbox."""
        with contextlib.suppress(ChannelLost, TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                return await job.channel.request(op, job=job.number)
        return {}, b""
