"""Starts several replicas behind the router, and restarts them one at a time."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, asdict, dataclass, replace
from itertools import islice
from pathlib import Path

import httpx

from serving import router
from serving.cpu.models import RENDEZVOUS_VARIABLE, new_rendezvous
from serving.errors import ServerError, ServingError
from serving.launch import preflight, processes, server
from serving.launch.server import LaunchSpec
from serving.launch.startup import Startup, answers, stopped_on_failure, wait_until_ready
from serving.launch.state import FORMAT_VERSION, ReplicaRecord, ServerFolder, ServerRecord
from serving.venvs import installed

logger = logging.getLogger(__name__)

_LOOPBACK = "127.0.0.1"
_PORT_STEP = 20  # With attention DP, SGLang takes a run of ports at a fixed distance from its own.
_JOIN_SECONDS = 120


@dataclass(frozen=True)
class FleetSpec:
    """Describes a fleet by the launch of one server, whose address the router takes."""

    launch: LaunchSpec
    _: KW_ONLY
    replicas: int
    gpus: int
    """For each replica. With none, they share the CPU."""
    router_python: str


def install_router(folder: Path, progress: Callable[[str], None]) -> Path:
    """Returns the Python of the router's own environment, which it installs if needed."""
    pins = list(router.REQUIREMENTS)
    steps = {"Installing the router (once)": ["--no-deps", "--only-binary", ":all:", *pins]}
    try:
        with installed("the router", folder, pins, steps, progress) as venv:
            return venv / "bin" / "python"
    except RuntimeError as error:
        raise ServingError(f"{error}\nOr install {pins[0]} and give --router-python.") from None


def start(
    spec: FleetSpec, folder: ServerFolder, progress: Callable[[str], None], timeout: float
) -> ServerRecord:
    """Starts a fleet, and waits until the router uses every replica. A failure stops all of it."""
    record = _new_record(spec, folder)
    folder.write(record)
    with stopped_on_failure(*record.parts):
        startups = [_spawn_router(record)]
        startups += [_spawn_replica(record, number, folder) for number in range(spec.replicas)]
        wait_until_ready(startups, progress, timeout)
        for replica in record.replicas:
            server.confirm_kernels(spec.launch, Path(replica.log), progress)
            _wait_until_routed(record, replica)
    return record


def restart(
    folder: ServerFolder,
    progress: Callable[[str], None],
    *,
    only: int | None,
    drain: float,
    timeout: float,
) -> None:
    """Restarts one replica, or each in turn. A failure leaves the others serving."""
    record = _running_fleet(folder)
    count = len(record.replicas)
    if only is not None and only >= count:
        raise ServingError(f"The replicas count from 0 to {count - 1}. Correct --replica.")
    if not processes.running(record):
        restart_router(folder, progress, timeout)
    numbers = list(range(count)) if only is None else [only]
    with httpx.Client(trust_env=False) as http:
        # Those that are down come first, or the last one that serves might be stopped.
        numbers.sort(key=lambda number: answers(http, f"{record.replicas[number].url}/ready"))
        for number in numbers:
            replica = record.replicas[number]
            progress(f"Replica {number}: Finishing its requests")
            processes.drain(replica, drain)
            if not answers(http, record.url + router.LIVE_PATH):
                raise ServerError(
                    "The router was stopped meanwhile. See `kimi-agent serve status`."
                )
            progress(f"Replica {number}: Starting")
            with stopped_on_failure(replica):
                wait_until_ready([_spawn_replica(record, number, folder)], progress, timeout)
                server.confirm_kernels(LaunchSpec(**replica.launch), Path(replica.log), progress)
            _wait_until_routed(record, replica)


def restart_router(folder: ServerFolder, progress: Callable[[str], None], timeout: float) -> None:
    record = _running_fleet(folder)
    processes.stop(record)
    progress("Starting the router")
    with stopped_on_failure(record), httpx.Client(trust_env=False) as http:
        wait_until_ready([_spawn_router(record)], progress, timeout)
        serving = [each for each in record.replicas if answers(http, f"{each.url}/ready")]
    for replica in serving:
        _wait_until_routed(record, replica)


def _running_fleet(folder: ServerFolder) -> ServerRecord:
    record = folder.read()
    if not (record and record.replicas and processes.running(*record.parts)):
        raise ServingError("No fleet is running. Start one with `kimi-agent serve up --replicas`.")
    return record


def _new_record(spec: FleetSpec, folder: ServerFolder) -> ServerRecord:
    front, record = spec.launch, server.new_record(spec.launch, folder)
    ports = list(islice(_free_ports(front.port), spec.replicas + 1))
    if len(ports) <= spec.replicas:
        raise ServingError(
            f"Too few ports are free above {front.port}. Lower --port, or --replicas."
        )
    record.version, record.log = FORMAT_VERSION, str(folder.router_log)
    for number, port in enumerate(ports[:-1]):
        launch = _replica_launch(spec, number, port)
        record.replicas.append(
            ReplicaRecord(
                url=launch.url,
                log=str(folder.replica_log(number)),
                container=server.container_name(launch),
                launch=asdict(launch),
            )
        )
    python = spec.router_python
    urls = [replica.url for replica in record.replicas]
    record.router_command = [
        os.path.abspath(python) if "/" in python else python,
        *("-I", str(Path(router.__file__).resolve())),
        *router.arguments(urls, host=front.host, port=front.port, metrics_port=ports[-1]),
    ]
    return record


def _free_ports(above: int) -> Iterator[int]:
    for port in range(above + _PORT_STEP, 2**16, _PORT_STEP):
        if not any(preflight.check_port(_LOOPBACK, port)):
            yield port


def _replica_launch(spec: FleetSpec, number: int, port: int) -> LaunchSpec:
    """Returns the launch on loopback, with its own port and its own share of the machine."""
    # The router asks for /ready every second, which would fill the log.
    arguments = [*spec.launch.arguments, "--uvicorn-access-log-exclude-prefixes", "/ready"]
    arguments[arguments.index("--host") + 1] = _LOOPBACK
    arguments[arguments.index("--port") + 1] = str(port)
    if spec.gpus:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").replace(" ", "")
        devices = visible.split(",") if visible else range(spec.gpus * spec.replicas)
        own = devices[number * spec.gpus : (number + 1) * spec.gpus]
        share = {"CUDA_VISIBLE_DEVICES": ",".join(map(str, own))}  # ROCm reads it too.
    else:
        share = {"OMP_NUM_THREADS": str(max(1, len(os.sched_getaffinity(0)) // spec.replicas))}
    environment = share | spec.launch.environment
    return replace(
        spec.launch, arguments=arguments, environment=environment, host=_LOOPBACK, port=port
    )


def _spawn_replica(record: ServerRecord, number: int, folder: ServerFolder) -> Startup:
    replica = record.replicas[number]
    launch = LaunchSpec(**replica.launch)
    if RENDEZVOUS_VARIABLE in launch.environment:
        fresh = {RENDEZVOUS_VARIABLE: new_rendezvous(folder.path)}
        launch = replace(launch, environment=launch.environment | fresh)
    _keep_earlier_log(Path(replica.log))
    return server.spawn(f"Replica {number}", launch, replica, record.admin_key, folder)


def _spawn_router(record: ServerRecord) -> Startup:
    keys = {router.KEY_VARIABLE: record.key or "", router.ADMIN_KEY_VARIABLE: record.admin_key}
    log, health = Path(record.log), record.url + router.LIVE_PATH
    _keep_earlier_log(log)
    try:
        return Startup("The router", record.router_command, keys, log=log, health=health)
    except OSError as error:
        raise ServingError(
            f"Cannot start the router: {error.filename}: {error.strerror}. Correct --router-python."
        ) from None


def _keep_earlier_log(log: Path) -> None:
    """Keeps the log that says why a restart was needed."""
    if log.exists():
        log.replace(log.with_suffix(".earlier.log"))


def _wait_until_routed(record: ServerRecord, replica: ReplicaRecord) -> None:
    deadline = time.monotonic() + _JOIN_SECONDS
    admin = {"Authorization": f"Bearer {record.admin_key}"}
    with httpx.Client(trust_env=False, timeout=30, headers=admin) as http:
        while time.monotonic() < deadline and processes.running(record):
            try:
                workers = http.get(f"{record.url}/workers").json()["workers"]
                if any(each["url"] == replica.url and each["is_healthy"] for each in workers):
                    return
            except (httpx.HTTPError, ValueError, KeyError) as error:
                logger.info("The router did not list its workers: %r", error)
            time.sleep(0.2)
    raise ServerError(f"The router does not use the replica at {replica.url}. See {record.log}.")
