"""Provides the one interface through which tools reach files and processes."""

import asyncio
import contextlib
import itertools
import logging
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from agent.errors import SandboxError
from agent.sandbox.channel import PATIENCE_SECONDS, PYTHON_ARGUMENTS, Channel, ChannelLost, Reply
from agent.sandbox.environment import command_environment, program_folders, trusted_certificates
from agent.sandbox.guarding import MountGuards
from agent.sandbox.guest.files import SCRATCH
from agent.sandbox.guest.frames import Refused
from agent.sandbox.guest.sockets import network_identity
from agent.sandbox.jobs import BackgroundJobs
from agent.sandbox.mounts import STORAGE, protected_paths
from agent.sandbox.network.policy import NetworkPolicy
from agent.sandbox.network.ports import Ports
from agent.sandbox.network.proxy import Proxy
from agent.sandbox.network.upstream import has_host_proxy
from agent.sandbox.output import CommandOutput
from agent.sandbox.programs import ProgramSet
from agent.sandbox.spec import Backend, Pipe, SandboxSpec
from agent.workspace.host_path import run_nothing_from
from agent.workspace.ignore.patterns import restricts

logger = logging.getLogger(__name__)

__all__ = ["MAX_FILE_BYTES", "CommandOutput", "Refused", "Sandbox"]

MAX_FILE_BYTES = 32 * 2**20
_PROGRAMS = ("bash", "git", "rg")
_RESTARTED = (
    "It is started afresh for the next call: the workspace is intact, but background jobs and "
    "files outside the workspace are gone."
)


class FolderListing(NamedTuple):
    """The names in one folder, by kind."""

    folders: list[str]
    files: list[str]
    links: list[str]
    sizes: dict[str, int]
    """Each file's, if they were asked for."""


class FilePart(NamedTuple):
    data: bytes
    size: int
    """The whole file's."""


class Sandbox:
    """Runs commands and reaches files through the guest, which it restarts when it must.

    Methods raise Refused for what a model can mend, and SandboxError for what only a user can.
    """

    def __init__(
        self,
        backend: Backend,
        spec: SandboxSpec,
        proxy: Proxy | None = None,
        ports: Ports | None = None,
    ) -> None:
        self.backend = backend
        self.spec = spec
        self.ports = ports or Ports()
        self.policy = proxy.policy if proxy else NetworkPolicy()
        """It also binds what the host fetches in the sandbox's name."""
        # With a network of its own, a sandbox needs our proxy only to get through the host's.
        needed = backend.isolated and (not spec.full_network or has_host_proxy())
        self._proxy = proxy if needed else None
        self._proxying: asyncio.Task[None] | None = None
        self._hello: dict[str, Any] = {}
        self.programs: frozenset[str] = frozenset()
        """Says which of bash, git and rg are there. It is known once `ready` returns."""
        self.python = ""
        self._connecting: asyncio.Task[Channel] | None = None
        self._job_numbers = itertools.count(1)
        self.jobs = BackgroundJobs(self)
        self._guards = MountGuards(backend)
        self._problems: list[str] = []
        if backend.isolated:
            run_nothing_from(spec.folders)

    @property
    def hidden(self) -> list[Path]:
        return self._guards.layout.hidden

    def keeps_read_only(self, path: Path) -> bool:
        """Whether a mount of the running sandbox guards the path against every command."""
        return any(map(path.is_relative_to, self._guards.layout.guarded("read")))

    def searchable(self, files: list[str]) -> list[str]:
        """Drops the files that a rule denies, and the secrets, which `none` cannot hide."""
        hidden, workspace, denied = set(self.hidden), self.spec.workspace, self.spec.unsearchable
        if hidden:
            paths = ((file, workspace / file) for file in files)
            files = [file for file, path in paths if hidden.isdisjoint([path, *path.parents])]
        for folder in self.spec.added:
            top, own = f"{folder.path}/", folder.unsearchable
            files = [f for f in files if not (f.startswith(top) and restricts(own, f[len(top) :]))]
        return [file for file in files if file.startswith("/") or not restricts(denied, file)]

    def start(self) -> asyncio.Task[Channel]:
        """Begins starting, or restarting, without waiting for it."""
        task = self._connecting
        if task is None or (task.done() and not task.exception() and task.result().lost):
            task = self._connecting = asyncio.create_task(self._connect(task))
        return task

    async def ready(self) -> None:
        await asyncio.shield(self.start())

    async def close(self) -> None:
        self.jobs.end_all()
        task, self._connecting = self._connecting, None
        self.ports.detach()  # At once, since the next session may want the same ports.
        if task:
            try:
                await (await task).close()
            except SandboxError as error:
                logger.warning("The sandbox had failed to start: %s", error)
        self.ports.detach()  # A start that was under way has opened them again.
        if self._proxying:
            self._proxying.cancel()
        await self._guards.stop_watching(self.spec)

    async def guard_new_paths(self) -> None:
        """Restarts if a secret or a repository has appeared, or been replaced, since the start."""
        channel = await asyncio.shield(self.start())
        planned = await asyncio.to_thread(self._guards.plan, self.spec)
        is_new = planned.guards - self._guards.layout.guards
        if is_new or await self._guards.has_lost_one(channel):
            await self._restart(channel, "to protect a new secret or repository")

    async def protect(self, paths: Iterable[Path]) -> None:
        """Makes these paths read-only, in place of those that were named before."""
        self.spec = replace(self.spec, protected=tuple(paths))
        if not self.backend.isolated or self._connecting is None:
            return
        wanted = protected_paths(self.spec)
        if not (wanted or self._guards.layout.protected):
            return
        channel = await asyncio.shield(self.start())
        if wanted != self._guards.layout.protected or await self._guards.has_lost_one(channel):
            await self._restart(channel, "to change which files are read-only")

    async def _restart(self, channel: Channel, why: str) -> None:
        channel.lost = True
        self._note_restart(why)
        await self.ready()

    def _note_restart(self, why: str) -> None:
        logger.info("Restarting the sandbox %s", why)
        if self.jobs.running:
            self._problems.append(f"The sandbox was restarted {why}; background jobs ended.")

    async def set_read_only(self, read_only: bool) -> None:
        if read_only != self.spec.read_only:
            self.spec = replace(self.spec, read_only=read_only)
            if self.backend.isolated:
                self._note_restart("for the new mode")
                await self.close()
                self.start()

    async def add_programs(self, programs: ProgramSet | None = None) -> bool:
        """Restarts with these programs, or the spec's. Returns False if the backend has none."""
        programs = programs or self.spec.on_demand
        if programs is None:
            return False
        if not await asyncio.to_thread(self.backend.add_programs, programs, self.spec):
            return False
        self._note_restart(f"with {programs.label}")
        await self.close()
        await self.ready()
        return True

    @property
    def lasting_folder(self) -> str:
        """A folder outside the workspace that outlives the sandbox, as commands name it."""
        assert self.spec.storage
        return str(STORAGE / "home" if self.backend.isolated else self.spec.storage.home)

    @property
    def git_folder(self) -> Path:
        """The storage's folder for git work, as commands name it. It is never an overlay."""
        assert self.spec.storage
        return STORAGE / "git" if self.backend.isolated else self.spec.storage.git

    def note_problem(self, text: str) -> None:
        """The model is told of it with the next command's result."""
        self._problems.append(text)

    def forget_answers(self) -> None:
        self.policy.forget_answers()

    def take_problems(self) -> list[str]:
        """Returns the restarts, and the refused or failed connections, since the last call."""
        problems, self._problems = self._problems, []
        problems += self.ports.problems.take()
        return problems + (self._proxy.problems.take() if self._proxy else [])

    async def run(
        self,
        argv: list[str],
        timeout: float,
        limit: int,
        stdin: bytes = b"",
        watch: Callable[[bytes], None] | None = None,
        *,
        stop_when_full: bool = False,
        last_frames: bool = False,
    ) -> CommandOutput:
        """Runs a command to its end.

        Past `timeout`, or on cancellation, every descendant is killed. With `stop_when_full`, that
        also happens once the output passes `limit`. With `last_frames`, a line that is redrawn
        keeps only its last frame.
        """
        job = self.new_job()
        options = {"limit": limit, "stop_when_full": stop_when_full, "last_frames": last_frames}
        with self.watching(job, watch):
            return await self.wait_for_job("run", stdin, job, timeout, True, argv=argv, **options)

    @contextlib.contextmanager
    def watching(self, job: int, show: Callable[[bytes], None] | None) -> Iterator[None]:
        task = asyncio.create_task(self._watch(job, show)) if show else None
        try:
            yield
        finally:
            if task:
                task.cancel()

    def new_job(self) -> int:
        return next(self._job_numbers)

    async def wait_for_job(
        self, op: str, body: bytes, job: int, timeout: float, stop: bool = True, **fields: Any
    ) -> CommandOutput:
        try:
            return await self.output_of(op, body, job=job, wait=timeout, stop=stop, **fields)
        except asyncio.CancelledError:
            self.abandon_job(job)
            raise

    def abandon_job(self, job: int) -> None:
        if channel := self.started_channel():
            channel.post("poll", job=job, wait=0, stop=True)

    async def finish_abandoned(self) -> None:
        """Waits until no cancelled command or write can change a file. Background jobs go on."""
        if channel := self.started_channel():
            try:
                async with asyncio.timeout(PATIENCE_SECONDS):
                    await channel.request("quiet")
            except (ChannelLost, TimeoutError):
                logger.warning("Cancelled commands did not end, so the sandbox is closed")
                await self.close()

    def started_channel(self) -> Channel | None:
        task = self._connecting
        return task.result() if task and task.done() and not task.exception() else None

    async def read_file(self, path: str) -> bytes:
        return (await self.request("read", path=path, max_bytes=MAX_FILE_BYTES))[1]

    async def read_part(self, path: str, start: int, length: int) -> FilePart:
        header, data = await self.request("part", path=path, start=start, length=length)
        return FilePart(data, header["size"])

    async def write_file(self, path: str, data: bytes, replacing: bytes | None = None) -> None:
        """Writes a file. With `replacing`, it refuses if the file no longer holds those bytes."""
        if len(data) > MAX_FILE_BYTES:
            raise Refused("too_large", f"{path} would pass {MAX_FILE_BYTES:,} bytes. Use shell.")
        expected = None if replacing is None else zlib.crc32(replacing)
        await self.request("write", data, path=path, expected_crc=expected)

    async def list_folder(self, path: str, with_sizes: bool = False) -> FolderListing:
        header, _ = await self.request("list", path=path, with_sizes=with_sizes)
        return FolderListing(header["folders"], header["files"], header["links"], header["sizes"])

    async def resolve(self, path: str) -> str:
        """Returns the path as commands should name it, with links followed. It need not exist."""
        return str((await self.request("resolve", path=path))[0]["path"])

    async def describe(self, path: str) -> tuple[str, bool]:
        """Returns the path as commands should name it, and whether it is a folder."""
        header, _ = await self.request("describe", path=path)
        return header["path"], header["is_folder"]

    async def _watch(self, job: int, show: Callable[[bytes], None]) -> None:
        """Shows the end of a job's output, less and less often, since each showing is stored."""
        shown, pause = b"", 0.1
        with contextlib.suppress(Refused, SandboxError):
            while True:
                await asyncio.sleep(pause)
                if (tail := (await self.request("peek", job=job))[1]) != shown:
                    shown, pause = tail, min(pause * 1.02, 2)
                    show(tail)

    async def output_of(self, op: str, stdin: bytes = b"", **fields: Any) -> CommandOutput:
        header, data = await self.request(op, stdin, **fields)
        output = msgspec.convert(header, CommandOutput)
        output.data = data
        return output

    async def request(self, op: str, body: bytes = b"", **fields: Any) -> Reply:
        """Asks the guest. It is for this package; tools use the methods above."""
        channel = await asyncio.shield(self.start())
        try:
            async with asyncio.timeout(fields.get("wait", 0) + PATIENCE_SECONDS):
                header, data = await channel.request(op, body, **fields)
        except (ChannelLost, TimeoutError) as error:
            logger.warning("The sandbox did not answer `%s`: %s", op, type(error).__name__)
            channel.lost = True
            raise Refused("lost", f"The sandbox stopped during this call. {_RESTARTED}") from None
        if header.get("code") == "no_program":
            raise Refused("no_program", self.backend.missing_program(header["error"]))
        if header.get("code") == "exhausted":
            logger.warning("The sandbox has reached its limit on processes, and will restart")
            channel.lost = True
            raise Refused("exhausted", f"{header['error']} {_RESTARTED}")
        if "error" in header:
            raise Refused(header["code"], header["error"])
        return header, data

    async def _connect(self, previous: asyncio.Task[Channel] | None) -> Channel:
        began = time.monotonic()
        if previous:
            await previous.result().close()
        channel, unguarded = await self._open()
        if unguarded:
            await channel.close()
            logger.info("%d paths are not guarded, so the mounts are made again", len(unguarded))
            self._guards.cover_every_case(unguarded)
            channel, unguarded = await self._open()
        if unguarded:
            await channel.close()
            raise self._guards.explain(min(unguarded))
        if self._proxy:
            self._proxying = asyncio.create_task(self._proxy.serve(channel, self._hello["proxy"]))
        await self.ports.attach(channel, self._hello["network"] == network_identity())
        logger.info(
            "Started the %s sandbox in %.2f s, with %d mounts",
            self.backend.name,
            time.monotonic() - began,
            len(self._guards.layout.mounts),
        )
        return channel

    async def _open(self) -> tuple[Channel, set[Path]]:
        """Starts the guest.

        Returns its channel, and the paths that should be guarded and are not.
        """
        channel = Channel(await asyncio.to_thread(self._launch))
        spec, isolated, proxy = self.spec, self.backend.isolated, self._proxy
        # The variables that name certificates override a test's own, so they need a reason.
        has_way_out = self.policy.has_way_out or spec.full_network
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                hello, _ = await channel.request(
                    "hello",
                    trusted_certificates() if isolated and has_way_out else b"",
                    workspace=str(spec.workspace),
                    env=command_environment(spec, isolated, proxy.policy if proxy else None),
                    path=program_folders(spec, isolated),
                    private_home=isolated,
                    proxy=proxy is not None,
                    files=self._file_access(),
                    programs=_PROGRAMS,
                )
            unguarded = await self._guards.unguarded(channel)
        except (ChannelLost, TimeoutError):
            hello = {"error": ""}
        if "error" in hello:
            stderr = await channel.close()
            raise self._explain_failed_start(hello["error"] or stderr)
        if "bash" not in hello["programs"]:
            await channel.close()
            raise SandboxError(self.backend.missing_program("bash"))
        self.programs, self.python = frozenset(hello["programs"]), hello["python"]
        self._hello = hello
        return channel, unguarded

    def _file_access(self) -> dict[str, Any]:
        """Says where the file tools may go. With no sandbox, /tmp is the host's, and stays shut."""
        spec = self.spec
        added = [str(folder.path) for folder in spec.added]
        return {
            "writable": [] if spec.copy else added,
            "readable": [*added, *map(str, spec.skill_folders)],
            "isolated": self.backend.isolated,
            "hidden": [str(path) for path in self.hidden],
            "not_scratch": self._guards.layout.in_scratch() if self.backend.isolated else [SCRATCH],
        }

    def _launch(self) -> Pipe:
        self._guards.layout = self._guards.plan(self.spec)
        return self.backend.launch(PYTHON_ARGUMENTS, self.spec, self._guards.layout.mounts)

    def _explain_failed_start(self, cause: str) -> SandboxError:
        if "python3" in cause:  # The engine's words, or those of a Python that is too old.
            return SandboxError(self.backend.missing_program("python3 (3.8 or later)"))
        return SandboxError(
            f"The {self.backend.name} sandbox did not start: {cause.strip() or 'no answer'}\n"
            "Run `kimi-agent doctor`, or choose another with --sandbox."
        )
