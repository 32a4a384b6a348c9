"""From a plan, or a small model on the CPU, to a launch and the problems that stand in its way."""

import io
import os
import shutil
import sys
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, cast

from serving import weights
from serving.errors import ServingError
from serving.launch import preflight
from serving.launch.server import Launch, mounted
from serving.launch.state import Folder
from serving.plan import arguments as planned
from serving.plan.kernels import tuned_kernels, with_kernels
from serving.plan.planner import Plan
from serving.render.image import make_wheel
from serving.tune.results import CPU, SELECTION_VARIABLE, Tuning

_SMALL_MODELS = ("smollm2", "tiny-k3.1")


@dataclass(frozen=True)
class Where:
    host: str
    port: int
    key: str | None
    python: str
    image: str | None

    def launch(self, argv: list[str], env: dict[str, str], model: str, context: int) -> Launch:
        python = os.path.abspath(self.python) if "/" in self.python else self.python
        return Launch(argv, env, model, context, self.host, self.port, self.key, python, self.image)


@dataclass(frozen=True)
class Small:
    model: str
    tp: int
    ep: int
    placement: Path | None
    record_experts: bool
    extra: tuple[str, ...]
    tuning: Tuning | None


def on_gpus(
    plan: Plan, where: Where, rank: int, head: str | None, folder: Folder
) -> tuple[Launch, list[str]]:
    wish = plan.wish
    if rank and plan.nodes == 1:
        raise ServingError("This plan has one node. Leave out --node-rank, or raise --count.")
    if rank >= plan.nodes or (plan.nodes > 1 and not head):
        raise ServingError(
            f"This plan has {plan.nodes} nodes. Run it on each, with --node-rank from 0 to "
            f"{plan.nodes - 1} and --head as the first one's address."
        )
    argv = [
        *planned.arguments(plan),
        *planned.placing(plan.nodes, where.host, where.port, rank, head or ""),
    ]
    launch = where.launch(argv, planned.environment(plan), planned.SERVED_NAME, wish.context)
    if where.image:
        launch = _in_a_container(launch, plan)
    if SELECTION_VARIABLE in launch.environment:
        launch = _with_this_package(launch, folder)
    problems = [
        *preflight.check_gpus(plan),
        *preflight.check_sglang(launch.python_command()),
        *preflight.check_weights(plan),
        *preflight.check_host_memory(plan),
        *preflight.check_port(where.host, where.port),
        *(preflight.check_links(plan, rank, head) if plan.nodes > 1 and head else ()),
    ]
    return launch, problems


def on_the_cpu(
    small: Small, where: Where, cache: Path, folder: Folder, progress: Callable[[str], None]
) -> tuple[Launch, list[str]]:
    from serving.cpu.environment import PACKAGE, ensure_environment
    from serving.cpu.models import CONTEXT, launch_settings
    from serving.cpu.tiny_model import HEADS

    if small.model not in _SMALL_MODELS:
        raise ServingError(f"--dev takes {' or '.join(_SMALL_MODELS)}, not {small.model!r}.")
    if small.model != "tiny-k3.1" and (small.placement or small.record_experts):
        raise ServingError(f"{small.model} has no experts. Use --dev tiny-k3.1.")
    planned.check_extra(small.extra, pp=1)
    try:
        python = ensure_environment(cache / "sglang", progress)
        name = cast(Literal["smollm2", "tiny-k3.1"], small.model)
        argv, env = launch_settings(
            name, python, cache / "sglang/models", folder.path, small.tp, small.ep
        )
    except RuntimeError as error:
        raise ServingError(str(error)) from None
    if small.tuning and small.model == "tiny-k3.1":
        env = with_kernels(env, tuned_kernels(small.tuning, CPU, HEADS // small.tp)[0])
    placement = small.placement and small.placement.absolute()
    redundant = (
        _redundant(placement, Path(argv[argv.index("--model-path") + 1]), small.ep)
        if placement
        else 0
    )
    argv += [*planned.expert_arguments(placement, redundant, small.record_experts), *small.extra]
    argv += planned.placing(1, where.host, where.port)
    launch = replace(where, python=str(python)).launch(argv, env, small.model, CONTEXT)
    if where.image:  # The image needs only the system's libraries, as the host has them.
        shown = {
            (cache / "sglang").resolve(),
            PACKAGE,
            Path(sys.base_prefix),
            *filter(None, [placement]),
        }
        options = [word for path in shown if path != Path("/usr") for word in mounted(path, "ro")]
        launch = replace(launch, container_options=[*options, *mounted(folder.path, "rw")])
    return launch, list(preflight.check_port(where.host, where.port))


def for_tuning(
    where: Where,
    context: int,
    dev_cache: Path | None,
    folder: Folder,
    progress: Callable[[str], None],
) -> Launch:
    from serving.cpu.environment import ensure_environment

    if dev_cache:
        try:
            python = ensure_environment(dev_cache / "sglang", progress)
        except RuntimeError as error:
            raise ServingError(str(error)) from None
        where = replace(where, python=str(python), image=None)
    launch = replace(where.launch([], {}, "", context), container_options=["--gpus", "all"])
    for problem in preflight.check_sglang(launch.python_command()):
        raise ServingError(problem)
    return _with_this_package(launch, folder)


def _with_this_package(launch: Launch, folder: Folder) -> Launch:
    """Unpacked beside SGLang's environment, which is left as it is."""
    package = folder.path.resolve() / "package"
    shutil.rmtree(package, ignore_errors=True)
    zipfile.ZipFile(io.BytesIO(make_wheel()[1])).extractall(package)
    earlier = None if launch.image else os.environ.get("PYTHONPATH")
    path = os.pathsep.join(filter(None, [str(package), earlier]))
    options = [*launch.container_options, *mounted(package, "ro")]
    return replace(
        launch, environment=launch.environment | {"PYTHONPATH": path}, container_options=options
    )


def _redundant(placement: Path, model_folder: Path, ep: int) -> int:
    from serving.experts.files import read_placement
    from serving.plan.model import load_model

    model = load_model(model_folder)
    slots = int(read_placement(placement, len(model.layers), model.config.num_experts).shape[1])
    if slots % ep:
        raise ServingError(
            f"{placement} has {slots} slots, which do not divide over EP {ep}. Correct --ep."
        )
    return slots - model.config.num_experts


def _in_a_container(launch: Launch, plan: Plan) -> Launch:
    wish, hub = plan.wish, weights.hub_cache()
    amd = ["--device", "/dev/kfd", "--device", "/dev/dri", "--group-add", "video"]
    options = [*(amd if wish.gpu.family == "amd" else ["--gpus", "all"]), "--ulimit", "memlock=-1"]
    options += (
        ["--device", "/dev/infiniband"]
        if plan.nodes > 1 and os.path.isdir("/dev/infiniband")
        else []
    )
    hub.mkdir(parents=True, exist_ok=True)
    options += mounted(hub, "rw")
    folder = None if weights.is_repository(wish.weights) else Path(wish.weights)
    options += [word for path in (folder, wish.placement) if path for word in mounted(path, "ro")]
    passed = {
        n: v
        for n, v in os.environ.items()
        if n.startswith(("NCCL_", "GLOO_", "HF_TOKEN", "HF_ENDPOINT"))
    }
    environment = launch.environment | passed | {"HF_HUB_CACHE": str(hub)}
    return replace(launch, container_options=options, environment=environment)
