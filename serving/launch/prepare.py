"""Prepares a launch on GPUs, on the CPU or for tuning, and lists what stands in its way."""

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
from serving.constants import SELECTION_VARIABLE
from serving.cpu import models, tiny_model
from serving.cpu.environment import PACKAGE, ensure_environment
from serving.errors import ServingError
from serving.launch import preflight
from serving.launch.server import LaunchSpec, mount_options
from serving.launch.state import ServerFolder
from serving.plan import arguments as planned
from serving.plan.build import redundant_experts
from serving.plan.kernels import tuned_kernels, with_kernels
from serving.plan.model import load_model
from serving.plan.planner import ServingPlan
from serving.tuned import CPU, read_tuning
from serving.wheel import make_wheel

_DEV_MODELS = ("smollm2", "tiny-k3.1")
_PASSED_TO_CONTAINERS = ("NCCL_", "GLOO_", "HF_TOKEN", "HF_ENDPOINT")


@dataclass(frozen=True, kw_only=True)
class LaunchOptions:
    """Holds the address and key of a server, and the Python or image that runs it."""

    host: str
    port: int
    key: str | None
    python: str
    image: str | None
    replicas: int = 1

    def launch(self, argv: list[str], env: dict[str, str], model: str, context: int) -> LaunchSpec:
        return LaunchSpec(
            arguments=argv,
            environment=env,
            model=model,
            context=context,
            host=self.host,
            port=self.port,
            key=self.key,
            python=os.path.abspath(self.python) if "/" in self.python else self.python,
            image=self.image,
        )


@dataclass(frozen=True, kw_only=True)
class DevOptions:
    """Holds the options of `serve up --dev`, which runs a small model on the CPU."""

    model: str
    tp: int
    ep: int
    placement: Path | None
    record_experts: bool
    extra: tuple[str, ...]
    tuning_file: Path | None


def on_gpus(
    plan: ServingPlan, options: LaunchOptions, rank: int, head: str | None, folder: ServerFolder
) -> tuple[LaunchSpec, list[str]]:
    """Returns the launch of one node of a plan, and the problems that preflight finds."""
    if options.replicas > 1 and plan.nodes > 1:
        raise ServingError(
            f"Each replica of this plan spans {plan.nodes} nodes, and `serve up` starts a fleet on "
            "one. Use `kimi-agent serve render --replicas`."
        )
    if rank and plan.nodes == 1:
        raise ServingError("This plan has one node. Leave out --node-rank, or raise --count.")
    if rank >= plan.nodes or (plan.nodes > 1 and not head):
        raise ServingError(
            f"This plan has {plan.nodes} nodes. Run it on each, with --node-rank from 0 to "
            f"{plan.nodes - 1} and --head as the first one's address."
        )
    argv = planned.arguments(plan)
    argv += planned.node_arguments(plan.nodes, options.host, options.port, rank, head or "")
    env = planned.environment(plan)
    launch = options.launch(argv, env, planned.SERVED_NAME, plan.inputs.context)
    if options.image:
        launch = _in_a_container(launch, plan)
    if SELECTION_VARIABLE in launch.environment:
        launch = _with_this_package(launch, folder)
    problems = [
        *preflight.check_gpus(plan, options.replicas),
        *preflight.check_sglang(launch.python_command()),
        *preflight.check_weights(plan),
        *preflight.check_host_memory(plan, options.replicas),
        *preflight.check_port(options.host, options.port),
    ]
    if plan.nodes > 1 and head:
        problems += preflight.check_links(plan, rank, head)
    return launch, problems


def on_the_cpu(
    dev: DevOptions,
    options: LaunchOptions,
    cache: Path,
    folder: ServerFolder,
    progress: Callable[[str], None],
) -> tuple[LaunchSpec, list[str]]:
    """Returns the launch of a small model, and its problems. It installs SGLang if need be."""
    tuning = read_tuning(dev.tuning_file) if dev.tuning_file else None
    if dev.model not in _DEV_MODELS:
        raise ServingError(f"--dev takes {' or '.join(_DEV_MODELS)}, not {dev.model!r}.")
    if dev.model != "tiny-k3.1" and (dev.placement or dev.record_experts):
        raise ServingError(f"{dev.model} has no experts. Use --dev tiny-k3.1.")
    planned.check_extra(dev.extra, pp=1)
    try:
        python = ensure_environment(cache / "sglang", progress)
        name = cast(Literal["smollm2", "tiny-k3.1"], dev.model)
        argv, env = models.launch_settings(
            name, python, cache / "sglang/models", folder.path, tp=dev.tp, ep=dev.ep
        )
    except RuntimeError as error:
        raise ServingError(str(error)) from None
    if tuning and dev.model == "tiny-k3.1":
        env = with_kernels(env, tuned_kernels(tuning, CPU, tiny_model.HEADS // dev.tp).selection)
    placement, redundant = None, 0
    if dev.placement:
        placement = dev.placement.absolute()
        redundant = _redundant(placement, Path(argv[argv.index("--model-path") + 1]), dev.ep)
    argv += [*planned.expert_arguments(placement, redundant, dev.record_experts), *dev.extra]
    argv += planned.node_arguments(1, options.host, options.port)
    launch = replace(options, python=str(python)).launch(argv, env, dev.model, models.CONTEXT)
    if options.image:  # The image needs only the system's libraries, as the host has them.
        shown = {(cache / "sglang").resolve(), PACKAGE, Path(sys.base_prefix)}
        if placement:
            shown.add(placement)
        mounts = [word for path in shown - {Path("/usr")} for word in mount_options(path, "ro")]
        launch = replace(launch, container_options=[*mounts, *mount_options(folder.path, "rw")])
    return launch, list(preflight.check_port(options.host, options.port))


def for_tuning(
    options: LaunchOptions,
    context: int,
    dev_cache: Path | None,
    folder: ServerFolder,
    progress: Callable[[str], None],
) -> LaunchSpec:
    """Returns the environment for the tuner. With `dev_cache`, that is SGLang's CPU set-up."""
    if dev_cache:
        try:
            python = ensure_environment(dev_cache / "sglang", progress)
        except RuntimeError as error:
            raise ServingError(str(error)) from None
        options = replace(options, python=str(python), image=None)
    launch = replace(options.launch([], {}, "", context), container_options=["--gpus", "all"])
    if problems := list(preflight.check_sglang(launch.python_command())):
        raise ServingError(problems[0])
    return _with_this_package(launch, folder)


def _with_this_package(launch: LaunchSpec, folder: ServerFolder) -> LaunchSpec:
    """Unpacks this package onto the launch's PYTHONPATH, so SGLang's environment stays as it is."""
    package = folder.path.resolve() / "package"
    shutil.rmtree(package, ignore_errors=True)
    _, wheel = make_wheel()
    zipfile.ZipFile(io.BytesIO(wheel)).extractall(package)
    paths = [str(package)]
    if not launch.image and os.environ.get("PYTHONPATH"):
        paths.append(os.environ["PYTHONPATH"])
    return replace(
        launch,
        environment=launch.environment | {"PYTHONPATH": os.pathsep.join(paths)},
        container_options=[*launch.container_options, *mount_options(package, "ro")],
    )


def _redundant(placement: Path, model_folder: Path, ep: int) -> int:
    model = load_model(model_folder)
    redundant = redundant_experts(placement, model)
    slots = model.config.num_experts + redundant
    if slots % ep:
        raise ServingError(
            f"{placement} has {slots} slots, which do not divide over EP {ep}. Correct --ep."
        )
    return redundant


def _in_a_container(launch: LaunchSpec, plan: ServingPlan) -> LaunchSpec:
    inputs, vendor, hub = plan.inputs, plan.recipe.vendor, weights.hub_cache()
    options = ["--gpus", "all"] if vendor.driver else []
    for device in vendor.devices:
        options += ["--device", device]
    for group in vendor.groups:
        options += ["--group-add", group]
    options += ["--ulimit", "memlock=-1"]
    if plan.nodes > 1 and os.path.isdir("/dev/infiniband"):
        options += ["--device", "/dev/infiniband"]
    hub.mkdir(parents=True, exist_ok=True)
    options += mount_options(hub, "rw")
    if not weights.is_repository(inputs.weights):
        options += mount_options(Path(inputs.weights), "ro")
    if inputs.placement:
        options += mount_options(inputs.placement, "ro")
    passed = {
        name: value for name, value in os.environ.items() if name.startswith(_PASSED_TO_CONTAINERS)
    }
    if token := weights.hub_token():  # The file that holds it is not mounted.
        passed["HF_TOKEN"] = token
    environment = launch.environment | passed | {"HF_HUB_CACHE": str(hub)}
    return replace(launch, container_options=options, environment=environment)
