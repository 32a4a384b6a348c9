"""Writes the rendered files, and checks each with its own tool where this machine has it."""

import importlib.util
import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from serving.errors import ServingError
from serving.launch.entry import KEY_VARIABLE
from serving.render.compose import compose_file
from serving.render.deployment import Deployment
from serving.render.image import dockerfile
from serving.render.kubernetes.files import (
    WEIGHTS_FILE,
    kubernetes_file,
    server_manifests,
    weights_file,
)
from serving.render.kubernetes.weights import weights_manifests
from serving.render.monitoring import alerts_file, dashboard_file
from serving.render.slurm import slurm_script
from serving.wheel import make_wheel

FORMATS = {
    "compose": {"compose.yaml": compose_file},
    "slurm": {"serve.sbatch": slurm_script},
    "kubernetes": {"kubernetes.yaml": kubernetes_file, WEIGHTS_FILE: weights_file},
    "monitoring": {"alerts.yaml": alerts_file, "dashboard.json": dashboard_file},
}


class FileCheck(NamedTuple):
    file: str
    outcome: Literal["ok", "failed", "unchecked"]
    detail: str


def find_formats(names: Sequence[str] | None) -> list[str]:
    """Returns each named format once, or all of them if none is named."""
    chosen = list(dict.fromkeys(names or FORMATS))
    for name in chosen:
        if name not in FORMATS:
            raise ServingError(f"--format takes one of {', '.join(FORMATS)}, not {name!r}.")
    return chosen


def write_files(
    deployment: Deployment, formats: Sequence[str], out: Path, force: bool
) -> list[str]:
    """Writes the files and returns their names. It replaces a different file only with `force`."""
    files = {}
    for name in formats:
        for file_name, render in FORMATS[name].items():
            files[file_name] = render(deployment).encode()
    wheel, content = make_wheel()
    image = dockerfile(deployment.base_image, wheel, with_router=deployment.replicas > 1)
    files |= {"Dockerfile": image.encode(), wheel: content}
    try:
        if placement := deployment.plan.inputs.placement:
            files["placement.json"] = placement.read_bytes()
        changed = [
            n for n, data in files.items() if (out / n).exists() and (out / n).read_bytes() != data
        ]
        if changed and not force:
            raise ServingError(
                f"{out} has other versions of {', '.join(changed)}. Replace them with --force."
            )
        out.mkdir(parents=True, exist_ok=True)
        for name, data in files.items():
            (out / name).write_bytes(data)
    except OSError as error:
        raise ServingError(
            f"Cannot write {error.filename}: {error.strerror}. Correct --out."
        ) from None
    return list(files)


def check_files(deployment: Deployment, formats: Sequence[str], out: Path) -> Iterator[FileCheck]:
    if "compose" in formats:
        examples = {"NODE_RANK": "0", "HEAD_ADDRESS": "head.invalid", KEY_VARIABLE: "example"}
        command = ["docker", "compose", "--profile", "router", "config", "--quiet"]
        yield _by_tool("compose.yaml", command, out, ["docker", "compose", "version"], examples)
    if "slurm" in formats:
        for command in (["bash", "-n"], ["shellcheck"]):
            yield _by_tool("serve.sbatch", [*command, "serve.sbatch"], out)
        yield _by_tool(
            "serve.sbatch", ["sbatch", "--test-only", "serve.sbatch"], out, ["scontrol", "ping"]
        )
    if "kubernetes" in formats:
        yield _by_schema(deployment)
        yield FileCheck(
            "kubernetes.yaml",
            "unchecked",
            "custom resources' own fields: use kubectl apply --dry-run=server",
        )
    if "monitoring" in formats:
        yield _by_tool("alerts.yaml", ["promtool", "check", "rules", "alerts.yaml"], out)
    yield FileCheck("Dockerfile", "unchecked", "building it pulls SGLang's image: use docker build")


def _by_tool(
    file: str,
    command: list[str],
    folder: Path,
    probe: list[str] | None = None,
    env: dict[str, str] | None = None,
) -> FileCheck:
    """Checks a file by `command`, if it is installed and `probe` shows that it works here."""

    def run(argv: list[str]) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            argv, cwd=folder, env={**os.environ, **(env or {})}, capture_output=True, text=True
        )

    tool = " ".join(command[:2]).removesuffix(f" {file}")
    if not shutil.which(command[0]) or (
        probe and (not shutil.which(probe[0]) or run(probe).returncode)
    ):
        return FileCheck(file, "unchecked", f"`{tool}` is not available here")
    done = run(command)
    if done.returncode:
        return FileCheck(file, "failed", f"`{tool}`: {(done.stderr + done.stdout).strip()}")
    return FileCheck(file, "ok", f"`{tool}`")


def _by_schema(deployment: Deployment) -> FileCheck:
    if not importlib.util.find_spec("kubernetes_validate"):
        return FileCheck(
            "kubernetes.yaml", "unchecked", "the package kubernetes-validate is not installed"
        )
    from kubernetes_validate import utils

    group, *others = server_manifests(deployment)
    others = [other for other in others if other["kind"] != "ComputeDomain"]
    templates = group["spec"]["leaderWorkerTemplate"]
    pods = [
        {"apiVersion": "v1", "kind": "Pod", **templates[f"{r}Template"]}
        for r in ("leader", "worker")
    ]
    version = utils.latest_version()
    try:
        for manifest in (*pods, *others, *weights_manifests(deployment)):
            utils.validate(manifest, version, strict=True)
    except utils.ValidationError as error:
        return FileCheck("kubernetes.yaml", "failed", str(error.message))
    return FileCheck(
        "kubernetes.yaml", "ok", f"all built-in kinds, by Kubernetes {version}'s schema"
    )
