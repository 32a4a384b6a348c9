"""What can be known to fail before an hour of loading. Each check gives its problems."""

import errno
import os
import shutil
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

from serving import weights
from serving.plan.arguments import DIST_PORT, host_bytes_per_node
from serving.plan.planner import Plan
from serving.plan.upstream import SGLANG_VERSION

_GB, _MIB = 10**9, 2**20
_NVIDIA = [
    "nvidia-smi",
    "--query-gpu=name,memory.total,memory.used",
    "--format=csv,noheader,nounits",
]
_VERSION = "import importlib.metadata as m; print(m.version('sglang'))"


def check_sglang(python: list[str]) -> Iterator[str]:
    """`python` is the command that starts it, which may be a container's."""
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


def check_gpus(plan: Plan) -> Iterator[str]:
    gpu = plan.wish.gpu
    needed = min(plan.wish.count, gpu.per_node)
    found = _amd_gpus() if gpu.family == "amd" else parse_nvidia(_output(_NVIDIA) or "")
    if visible := os.environ.get("CUDA_VISIBLE_DEVICES", "").replace(" ", ""):
        numbers = visible.split(",")
        found = (
            [found[int(n)] for n in numbers if int(n) < len(found)]
            if all(map(str.isdigit, numbers))
            else found
        )
    yield from judge_gpus(found, needed, gpu.name, gpu.memory)


def parse_nvidia(listing: str) -> list[tuple[str, int, int]]:
    rows = [[cell.strip() for cell in line.rsplit(",", 2)] for line in listing.splitlines()]
    return [
        (r[0], int(r[1]) * _MIB, int(r[2]) * _MIB)
        for r in rows
        if len(r) == 3 and (r[1] + r[2]).isdigit()
    ]


def judge_gpus(
    found: list[tuple[str, int, int]], needed: int, name: str, memory: int
) -> Iterator[str]:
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


def check_weights(plan: Plan) -> Iterator[str]:
    wish = plan.wish
    folder = weights.local_folder(wish.weights, wish.revision)
    faults, shards = weights.damaged_shards(folder) if folder else ({"all": "missing"}, 1)
    if not faults:
        return
    named = ", ".join(f"{name} ({fault})" for name, fault in list(faults.items())[:5])
    problem = f"{len(faults)} of {shards} weight shards in {folder} are unusable: {named}."
    if not weights.is_repository(wish.weights):
        yield f"{problem} Copy them again."
        return
    fetch = f"hf download {wish.weights} --revision {wish.revision}"
    yield f"{problem if folder else 'The weights are not on this node.'} Fetch them first: {fetch}"
    needed = wish.model.weights(wish.model.layers).total * len(faults) / shards
    yield from check_disk(weights.hub_cache(), needed, "Point HF_HOME at a larger disk.")


def check_disk(folder: Path, needed: float, remedy: str) -> Iterator[str]:
    free = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
    if free < needed:
        yield f"{folder} has {free / _GB:,.0f} GB free, and needs {needed / _GB:,.0f}. {remedy}"


def check_host_memory(plan: Plan) -> Iterator[str]:
    total, needed = (
        os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        host_bytes_per_node(plan),
    )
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
        taken = error.errno == errno.EADDRINUSE
        remedy = (
            "Stop what has it, or choose another." if taken else "Give an address of this machine."
        )
        yield (
            f"Cannot listen on {host}, port {port}: "
            f"{os.strerror(error.errno or 0) if taken else error}. {remedy}"
        )


def check_links(
    plan: Plan, rank: int, head: str, fabric: Path = Path("/sys/class/infiniband")
) -> Iterator[str]:
    if rank == 0:
        yield from check_port(head, DIST_PORT)
    else:
        try:
            socket.create_connection((head, DIST_PORT), timeout=5).close()
        except ConnectionRefusedError:  # It answers, and may not have been started yet.
            pass
        except OSError as error:
            yield (
                f"The first node does not answer at {head}, port {DIST_PORT}: {error}. Check "
                "--head and the firewall."
            )
    states = [path.read_text() for path in fabric.glob("*/ports/*/state")]
    if not plan.wish.gpu.linked_nodes and not any("ACTIVE" in state for state in states):
        yield (
            "No InfiniBand or RoCE port is active, so every layer would cross nodes over TCP. "
            "Bring one up."
        )


def _amd_gpus() -> list[tuple[str, int, int]]:
    totals = sorted(Path("/sys/class/drm").glob("card*/device/mem_info_vram_total"))
    return [
        ("AMD", int(p.read_text()), int(p.with_name("mem_info_vram_used").read_text()))
        for p in totals
    ]


def _output(command: list[str]) -> str | None:
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else done.stdout
