"""Turns the image that the user chose into one in which the guest and the tools can run."""

import hashlib
import io
import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import docker
from docker.errors import APIError

from agent.protocol.events import ShowProgress
from agent.sandbox.backends.docker.additions import additions
from agent.sandbox.backends.docker.engine import explained
from agent.sandbox.backends.docker.image import (
    DEFAULT_IMAGE,
    build_context,
    build_default_image,
    build_image,
    inspect_image,
    missing_image,
    pull_image,
    run_briefly,
)
from agent.sandbox.backends.docker.profiles import PROFILES_REPOSITORY
from agent.sandbox.spec import SandboxSpec
from agent.storage.paths import folder_key
from agent.workspace.project.image_source import ImageBuild
from agent.workspace.project.lock_files import lock_digest
from agent.workspace.worktrees.location import project_of

logger = logging.getLogger(__name__)

PROJECT_REPOSITORY = "kimi-agent-project"
COMPLETED_REPOSITORY = "kimi-agent-completed"
# The tags of one project, or of one image's profiles, begin alike, and the newest is in use.
_VERSIONED = (PROFILES_REPOSITORY, PROJECT_REPOSITORY)
_TOOLKIT = "/opt/kimi-agent"
_TIME_ZONES = "/usr/share/zoneinfo"
_TOOLKIT_SCRIPT = (Path(__file__).parent / "toolkit.sh").read_bytes()
_PROBE = (
    "import os, shutil, sys; "
    "sys.exit(sys.version_info < (3, 8) or not all(map(shutil.which, ['bash', 'git']))"
    f" or not os.path.isdir('{_TIME_ZONES}'))"
)
_COPIES_FILES = re.compile(rb"(?im)^\s*(COPY|ADD)\s")
_STANDARD_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True)
class Provisioned:
    """An image that is ready for the guest."""

    label: str
    """The image as the user knows it."""
    id: str
    origin: str
    """Its id before our own toolkit was added, by which its profiles are found."""
    python: str = "python3"


def provision(
    client: docker.APIClient, spec: SandboxSpec, notes: Path, progress: ShowProgress
) -> Provisioned:
    """Pulls, builds or extends the image that a spec asks for.

    `notes` is a folder for remembering which images lack nothing.
    """
    toolchains = () if spec.image else spec.toolchains
    first_image = toolchains[0].image if toolchains else None
    chosen = spec.image or first_image or DEFAULT_IMAGE
    if isinstance(chosen, ImageBuild):
        project = replace(spec, workspace=project_of(spec.workspace))  # Worktrees share its image.
        label = f"built from {chosen.dockerfile.relative_to(project.workspace)}"
        image_id = str(_built(client, project, chosen, progress)["Id"])
    elif chosen == DEFAULT_IMAGE:
        label, image_id = DEFAULT_IMAGE, _default_image(client, spec, progress)
    else:
        label, image_id = chosen, _image_id(client, chosen, progress)
    further = [
        replace(toolchain, image=_image_id(client, toolchain.image, progress))
        for toolchain in toolchains[1:]
        if toolchain.image
    ]
    optional = () if spec.image else spec.optional_packages
    if instructions := additions(further, spec.packages, optional):
        label = f"{label}, with additions,"
        image_id = _extended(client, f"FROM {image_id}\n{instructions}\n", progress)
    if chosen == DEFAULT_IMAGE:
        return Provisioned(label, image_id, image_id)
    tag = f"{COMPLETED_REPOSITORY}:{_digest(image_id.encode(), _TOOLKIT_SCRIPT)}"
    note = notes / image_id.rpartition(":")[2]
    completed = None if note.exists() else inspect_image(client, tag)
    if not completed and (
        note.exists() or run_briefly(client, image_id, "python3", _PROBE, "65534")
    ):
        try:
            notes.mkdir(parents=True, exist_ok=True)
            note.touch()
        except OSError as error:
            logger.info("Cannot note that the image is complete: %s", error)
        return Provisioned(label, image_id, image_id)
    if not completed:
        _add_toolkit(client, spec, image_id, tag, progress)
    return Provisioned(label, tag, image_id, f"{_TOOLKIT}/python/bin/python3")


def remove_images(
    client: docker.APIClient, everything: bool, on_demand: Iterable[str]
) -> list[str]:
    """Removes our images that newer ones have replaced. Docker refuses those that are in use.

    `on_demand` holds the current tag of each image that the tools can ask for.
    """
    removed, current = [], set()
    own = {image.partition(":")[0]: image for image in (*on_demand, DEFAULT_IMAGE)}
    with explained("list images"):
        for repository in (*_VERSIONED, COMPLETED_REPOSITORY, *own):
            images = sorted(client.images(), key=lambda image: -image["Created"])
            # Podman puts a registry's name before each.
            names = (tag.rpartition("/")[2] for image in images for tag in image["RepoTags"] or [])
            tags = [tag for tag in names if tag.startswith(f"{repository}:")]
            for tag in tags:
                family = tag.rpartition("-")[0] if repository in _VERSIONED else tag
                keep = tag == own[repository] if repository in own else family not in current
                current.add(family)
                if everything or not keep:
                    try:
                        client.remove_image(tag)
                        removed.append(tag)
                    except APIError as error:
                        logger.info("The image %s stays: %s", tag, error.explanation)
    return removed


def _default_image(client: docker.APIClient, spec: SandboxSpec, progress: ShowProgress) -> str:
    if details := inspect_image(client, DEFAULT_IMAGE):
        return str(details["Id"])
    progress("Building the sandbox image. This happens once, and takes a minute or two.")
    build_default_image(client, spec.base_image, progress)
    return str(_required(client, DEFAULT_IMAGE)["Id"])


def _image_id(client: docker.APIClient, name: str, progress: ShowProgress) -> str:
    if not (details := inspect_image(client, name)):
        pull_image(client, name, progress)
    return str((details or _required(client, name))["Id"])


def _extended(client: docker.APIClient, dockerfile: str, progress: ShowProgress) -> str:
    tag = f"{COMPLETED_REPOSITORY}:{_digest(dockerfile.encode())}"
    if not inspect_image(client, tag):
        progress("Building a layer with further toolchains and system packages.")
        remedy = "Correct --package (the `packages` setting), or choose an image with --image."
        build_image(client, tag, remedy, progress, fileobj=io.BytesIO(dockerfile.encode()))
    return str(_required(client, tag)["Id"])


def _built(
    client: docker.APIClient, spec: SandboxSpec, build: ImageBuild, progress: ShowProgress
) -> dict[str, Any]:
    copies_files = bool(_COPIES_FILES.search(build.content))
    locks = lock_digest(spec.workspace, spec.private_folders) if copies_files else ""
    version = _digest(repr(build).encode(), locks.encode())
    tag = f"{PROJECT_REPOSITORY}:{folder_key(spec.workspace)}-{version}"
    if details := inspect_image(client, tag):
        return details
    progress(f"Building the project's image from {build.dockerfile}.")
    source: dict[str, Any] = (
        {"path": str(build.context), "dockerfile": str(build.dockerfile)}
        if copies_files
        else {"fileobj": io.BytesIO(build.content)}
    )
    remedy = f"Correct {build.dockerfile}, or choose an image with --image."
    build_image(
        client, tag, remedy, progress, buildargs=dict(build.args), target=build.target, **source
    )
    return _required(client, tag)


def _add_toolkit(
    client: docker.APIClient, spec: SandboxSpec, image: str, tag: str, progress: ShowProgress
) -> None:
    """Builds an image that adds Python, bash, git and time zones.

    They come last on the PATH, so that the image's own programs win. Our Python is not on it at
    all.
    """
    source = _default_image(client, spec, progress)
    progress("Building a layer with what the image lacks of Python, bash, git and time zones.")
    dockerfile = (
        f"FROM {source} AS toolkit\nCOPY toolkit.sh /\nRUN bash /toolkit.sh\n"
        f"FROM {image}\nCOPY --from=toolkit {_TOOLKIT} {_TOOLKIT}\n"
        f"COPY --from=toolkit {_TIME_ZONES} {_TIME_ZONES}\n"
        f"ENV PATH=${{PATH:-{_STANDARD_PATH}}}:{_TOOLKIT}/bin\n"
    )
    context = build_context({"Dockerfile": dockerfile.encode(), "toolkit.sh": _TOOLKIT_SCRIPT})
    remedy = "Choose an image with python3 (3.8 or later), bash and git: --image NAME."
    build_image(client, tag, remedy, progress, fileobj=context, custom_context=True)


def _required(client: docker.APIClient, name: str) -> dict[str, Any]:
    if details := inspect_image(client, name):
        return details
    raise missing_image(name)


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:12]
