"""Starts a server, and waits until it answers."""

import contextlib
import fcntl
import os
import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from serving.constants import CONFIRMED, KERNELS_MARK, SELECTION_VARIABLE
from serving.errors import ServerError, ServingError
from serving.launch import entry, processes
from serving.launch.startup import Startup, stopped_on_failure, wait_until_ready
from serving.launch.state import SINGLE_SERVER_VERSION, ReplicaRecord, ServerFolder, ServerRecord

RECORDER_VARIABLE = "SGLANG_EXPERT_DISTRIBUTION_RECORDER_DIR"


@dataclass(frozen=True, kw_only=True)
class LaunchSpec:
    """Holds all that it takes to start SGLang, on this machine or in a container."""

    arguments: list[str]
    environment: dict[str, str]
    model: str
    context: int
    host: str
    port: int
    key: str | None
    python: str = "python3"
    image: str | None = None
    container_options: list[str] = field(default_factory=list)

    @property
    def url(self) -> str:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        if ":" in host:
            host = f"[{host}]"
        return f"http://{host}:{self.port}"

    def python_command(self, *docker_options: str) -> list[str]:
        if self.image is None:
            return [self.python]
        common = ["--rm", "--init", "--network", "host", "--ipc", "host"]
        return [
            "docker",
            "run",
            *common,
            *self.container_options,
            *docker_options,
            "--entrypoint",
            self.python,
            self.image,
        ]


@contextlib.contextmanager
def exclusively(folder: ServerFolder) -> Iterator[None]:
    """Locks the folder, and refuses to go on while a server is running."""
    with locked(folder):
        if (record := folder.read()) and processes.running(*record.parts):
            raise ServingError(
                f"A server is running at {record.url}. First run `kimi-agent serve down`."
            )
        yield


@contextlib.contextmanager
def locked(folder: ServerFolder) -> Iterator[None]:
    try:
        folder.path.mkdir(parents=True, exist_ok=True, mode=0o700)
        lock = open(folder.path / "lock", "w")  # noqa: SIM115
    except OSError as error:
        raise ServingError(
            f"Cannot write {folder.path}: {error.strerror}. Correct KIMI_AGENT_HOME."
        ) from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ServingError(
                "Another `serve up`, `restart` or `tune` is under way. Wait for it, or end it."
            ) from None
        yield


def start(
    launch: LaunchSpec, folder: ServerFolder, progress: Callable[[str], None], timeout: float
) -> ServerRecord:
    """Starts SGLang and waits until it is healthy. A failure or an interruption stops it again."""
    record = new_record(launch, folder)
    record.container = container_name(launch)
    folder.write(record)
    with stopped_on_failure(record):
        startup = spawn("SGLang", launch, record, record.admin_key, folder)
        wait_until_ready([startup], progress, timeout)
        confirm_kernels(launch, folder.log, progress)
    return record


def new_record(launch: LaunchSpec, folder: ServerFolder) -> ServerRecord:
    """Returns the record of a server that takes the place of the earlier one."""
    earlier = folder.read()
    if earlier:
        processes.stop(*earlier.parts)  # A container may have outlived its client.
    return ServerRecord(
        version=SINGLE_SERVER_VERSION,
        url=launch.url,
        model=launch.model,
        context=launch.context,
        log=str(folder.log),
        admin_key=os.environ.get(entry.ADMIN_KEY_VARIABLE) or secrets.token_hex(24),
        key=launch.key,
        replaced_settings=earlier.replaced_settings if earlier else {},
    )


def container_name(launch: LaunchSpec) -> str | None:
    return f"kimi-serve-{secrets.token_hex(4)}" if launch.image else None


def confirm_kernels(launch: LaunchSpec, log: Path, progress: Callable[[str], None]) -> None:
    """Shows the plugin's line in the log, since SGLang serves on if it cannot load a plugin."""
    if SELECTION_VARIABLE not in launch.environment:
        return
    _, found, rest = log.read_text(errors="replace").partition(KERNELS_MARK + CONFIRMED)
    if not found:
        raise ServerError(
            "SGLang started without the kernels' hooks, and was stopped. Unset SGLANG_PLUGINS, or "
            f"pass --no-kernels.\nThe log is {log}."
        )
    progress("Kernels: " + rest.partition("\n")[0])


def spawn(
    name: str,
    launch: LaunchSpec,
    record: ServerRecord | ReplicaRecord,
    admin_key: str,
    folder: ServerFolder,
) -> Startup:
    folder.dumps.mkdir(exist_ok=True)
    own = launch.environment | {
        entry.ADMIN_KEY_VARIABLE: admin_key,
        entry.KEY_VARIABLE: launch.key or "",
    }
    own |= {RECORDER_VARIABLE: str(folder.dumps), "PYTHONUNBUFFERED": "1"}
    script = Path(entry.__file__).resolve()
    # Docker takes each value from its own environment, so none is in its arguments.
    options = [
        "--name",
        record.container or "",
        *(word for variable in own for word in ("--env", variable)),
    ]
    options += [*mount_options(script, "ro"), *mount_options(folder.dumps, "rw")]
    command = [*launch.python_command(*options), "-P", str(script), *launch.arguments]
    try:
        return Startup(name, command, own, log=Path(record.log), health=f"{record.url}/health")
    except OSError as error:
        remedy = "Install Docker, or leave out --image." if launch.image else "Correct --python."
        raise ServingError(
            f"Cannot start SGLang: {error.filename}: {error.strerror}. {remedy}"
        ) from None


def mount_options(path: Path, access: Literal["ro", "rw"]) -> list[str]:
    """Returns Docker's options that show a path in a container, at the same place."""
    quoted = str(path).replace('"', '""')
    mount = f'type=bind,"source={quoted}","target={quoted}"'
    if access == "ro":
        mount += ",readonly"
    return ["--mount", mount]
