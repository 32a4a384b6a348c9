"""Finds what would fail, before an hour of loading. Each check yields its problems."""

import errno
import logging
import os
import shutil
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from serving import weights
from serving.constants import SGLANG_VERSION
from serving.plan.arguments import DIST_PORT
from serving.plan.planner import ServingPlan

logger = logging.getLogger(__name__)

_GB, _MIB = 10**9, 2**20
_NVIDIA = [
    "nvidia-smi",
    "--query-gpu=name,memory.total,memory.used",
    "--format=csv,noheader,nounits",
]
_VERSION = "import importlib.metadata as m; print(m.version('sglang'))"


class InstalledGpu(NamedTuple):
    name: str
    total: int
    used: int


def check_sglang(python: list[str]) -> Iterator[str]:
    """Checks SGLang's version. `python` is the command for its Python, which may be Docker's."""
    version = (_output([*python, "-c", _VERSION]) or "").strip()
    if not version:
        yield (
            f"`{' '.join(python[-2:])}` has no SGLang. Install sglang=={SGLANG_VERSION} in an "
            "environment of its own and give --python, or give --image."
        )
    elif version.partition("+")[0] != SGLANG_VERSION:
        yield (
            f"That is SGLang {version}, and the plan is for {SGLANG_VERSION}. Install that version."
        )


def check_gpus(plan: ServingPlan, replicas: int = 1) -> Iterator[str]:
    gpu = plan.inputs.gpu
    found = _GPU_LISTERS[gpu.recipe.vendor.name]()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").replace(" ", "").split(",")
    if all(number.isdigit() for number in visible):
        found = [found[int(number)] for number in visible if int(number) < len(found)]
    yield from judge_gpus(found, plan.gpus_per_node * replicas, gpu.name, gpu.memory)


def parse_nvidia(listing: str) -> list[InstalledGpu]:
    found = []
    for line in listing.splitlines():
        match [cell.strip() for cell in line.rsplit(",", 2)]:
            case [name, total, used] if total.isdigit() and used.isdigit():
                found.append(InstalledGpu(name, int(total) * _MIB, int(used) * _MIB))
    return found


def judge_gpus(found: list[InstalledGpu], needed: int, name: str, memory: int) -> Iterator[str]:
    if len(found) < needed:
        yield (
            f"This node shows {len(found)} GPUs, and the plan needs {needed}. Check the driver, or "
            "try --dev."
        )
        return
    for index, (its_name, total, used) in enumerate(found[:needed]):
        if total < 0.98 * memory:
            yield (
                f"GPU {index} ({its_name}) has {total / _GB:.0f} GB, and an {name.upper()} has "
                f"{memory / _GB:.0f}. Correct --gpu."
            )
        elif used > 0.02 * total:
            yield f"GPU {index} has {used / _GB:.0f} GB in use. Stop what is running on it."


def check_weights(plan: ServingPlan) -> Iterator[str]:
    inputs = plan.inputs
    folder = weights.local_folder(inputs.weights, inputs.revision)
    faults, shards = weights.damaged_shards(folder) if folder else ({"all": "missing"}, 1)
    if not faults:
        return
    named = ", ".join(f"{name} ({fault})" for name, fault in list(faults.items())[:5])
    problem = f"{len(faults)} of {shards} weight shards in {folder} are unusable: {named}."
    if not weights.is_repository(inputs.weights):
        yield f"{problem} Copy them again."
        return
    fetch = f"hf download {inputs.weights} --revision {inputs.revision}"
    yield f"{problem if folder else 'The weights are not on this node.'} Fetch them first: {fetch}"
    needed = inputs.model.weights(inputs.model.layers).total * len(faults) / shards
    yield from check_disk(weights.hub_cache(), needed, "Point HF_HUB_CACHE at a larger disk.")


def check_disk(folder: Path, needed: float, remedy: str) -> Iterator[str]:
    free = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
    if free < needed:
        yield f"{folder} has {free / _GB:,.0f} GB free, and needs {needed / _GB:,.0f}. {remedy}"


def check_host_memory(plan: ServingPlan, replicas: int = 1) -> Iterator[str]:
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    needed = plan.host_bytes_per_node * replicas
    if needed > 0.8 * total:
        yield (
            f"HiCache would pin {needed / _GB:,.0f} of this node's {total / _GB:,.0f} GB of RAM. "
            "Pass --no-hicache."
        )


def check_port(host: str, port: int) -> Iterator[str]:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            cause, remedy = os.strerror(error.errno), "Stop what has it, or choose another."
        else:
            cause, remedy = str(error), "Give an address of this machine."
        yield f"Cannot listen on {host}, port {port}: {cause}. {remedy}"


def check_links(
    plan: ServingPlan, rank: int, head: str, fabric: Path = Path("/sys/class/infiniband")
) -> Iterator[str]:
    if rank == 0:
        yield from check_port(head, DIST_PORT)
    else:
        try:
            socket.create_connection((head, DIST_PORT), timeout=5).close()
        except ConnectionRefusedError:
            logger.info("The first node, %s, is reachable but has not started SGLang yet", head)
        except OSError as error:
            yield (
                f"The first node does not answer at {head}, port {DIST_PORT}: {error}. Check "
                "--head and the firewall."
            )
    states = [path.read_text() for path in fabric.glob("*/ports/*/state")]
    if not plan.inputs.gpu.linked_nodes and not any("ACTIVE" in state for state in states):
        yield (
            "No InfiniBand or RoCE port is active, so every layer would cross nodes over TCP. "
            "Bring one up."
        )


def _nvidia_gpus() -> list[InstalledGpu]:
    return parse_nvidia(_output(_NVIDIA) or "")


def _amd_gpus() -> list[InstalledGpu]:
    totals = sorted(Path("/sys/class/drm").glob("card*/device/mem_info_vram_total"))
    return [
        InstalledGpu("AMD", int(p.read_text()), int(p.with_name("mem_info_vram_used").read_text()))
        for p in totals
    ]


_GPU_LISTERS = {"nvidia": _nvidia_gpus, "amd": _amd_gpus}


def _output(command: list[str]) -> str | None:
    """Returns what a command prints, or None if it fails."""
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        logger.info("Cannot run %s: %s", command[0], error)
        return None
    if done.returncode:
        logger.info(
            "%s exited with %d: %s", command[0], done.returncode, done.stderr.strip()[-400:]
        )
        return None
    return done.stdout
