"""Implements `--sandbox docker` and `podman`, with the guest as a container's command."""

import contextlib
import functools
import logging
import os
import socket
import struct
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import docker
from docker import types
from docker.errors import APIError

from agent.protocol.events import ShowProgress
from agent.sandbox.backends.docker import gpus
from agent.sandbox.backends.docker.engine import explained, is_podman
from agent.sandbox.backends.docker.image import (
    DEFAULT_IMAGE,
    NO_RELABELLING,
    has_bridge,
    inspect_image,
)
from agent.sandbox.backends.docker.leftovers import labels_for, remove_abandoned, remove_container
from agent.sandbox.backends.docker.overlays import Overlays, remove_work_folders
from agent.sandbox.backends.docker.profiles import build_profile, short_id, with_profiles
from agent.sandbox.backends.docker.provision import Provisioned
from agent.sandbox.programs import ProgramSet
from agent.sandbox.spec import Mount, Pipe, SandboxSpec
from agent.workspace.owner import sandbox_account

logger = logging.getLogger(__name__)

_STREAM_HEADER = struct.Struct(">BxxxI")
_STDOUT = 1
_SCRATCH = [types.Mount(path, None, type="volume") for path in ("/tmp", "/var/tmp")]
_HOSTS_FILE = Path(__file__).with_name("hosts")


class DockerBackend:
    """Starts the guest in a container."""

    isolated = True

    def __init__(
        self, name: str, client: docker.APIClient, image: Provisioned, notes: Path
    ) -> None:
        self.name = name
        self.identity = image.id
        self._client = client
        self._image = image
        self._with_profiles = with_profiles(client, image.origin)
        self._notes = notes
        self._has_overlays: bool | None = None
        self._is_podman = is_podman(client)

    @functools.cached_property
    def _rootless(self) -> bool:
        with explained("describe itself"):
            info = self._client.info()
        # Podman 4 says it only in a field of its own.
        return bool(info.get("Rootless")) or "rootless" in str(info.get("SecurityOptions"))

    @functools.cached_property
    def _overlays(self) -> Overlays:
        return Overlays(self._client, self._is_podman, self._rootless)

    def has_overlays(self, spec: SandboxSpec) -> bool:
        if self._has_overlays is None:
            self._has_overlays = self._overlays.work(self._image, self._notes)
            logger.info("The engine can make overlay mounts: %s", self._has_overlays)
        return self._has_overlays

    def launch(self, python_arguments: list[str], spec: SandboxSpec, mounts: list[Mount]) -> Pipe:
        action = f"start a container from the image {self._image.label}"
        with explained(action, gpus.remedy(self._is_podman) if spec.gpus else ""):
            if spec.full_network:
                network = "bridge" if has_bridge(self._client) else "host"
                return self._start(python_arguments, spec, mounts, network)
            # Docker takes as long to set up "no network" as to do all the rest, and that only
            # yields /etc/hosts. So bring our own, unless the engine cannot see our files.
            try:
                hosts = Mount(Path("/etc/hosts"), "read", _HOSTS_FILE)
                return self._start(python_arguments, spec, [hosts, *mounts], None)
            except APIError as error:
                logger.info("Trying again without our /etc/hosts: %s", error.explanation)
                return self._start(python_arguments, spec, mounts, "none")

    def add_programs(self, programs: ProgramSet, spec: SandboxSpec) -> bool:
        """Takes up new profiles, and the programs' image unless another one was chosen."""
        before = self._with_profiles or self._image.id
        is_default = not spec.image and self._image.label == DEFAULT_IMAGE
        if programs.image and is_default and (own := inspect_image(self._client, programs.image)):
            self._image = Provisioned(programs.image, own["Id"], own["Id"])
        self._with_profiles = with_profiles(self._client, self._image.origin)
        return before != (self._with_profiles or self._image.id)

    def build_profile(self, name: str, progress: ShowProgress) -> None:
        build_profile(
            self._client, name, origin=self._image.origin, base=self._image.id, progress=progress
        )

    def profile_command(self, name: str) -> str:
        command, label = f"kimi-agent sandbox build --profile {name}", self._image.label
        if label == DEFAULT_IMAGE:
            return command
        # An image that we built or extended is labelled in words.
        return f"{command} --image {short_id(self._image.origin) if ' ' in label else label}"

    def missing_program(self, program: str) -> str:
        return (
            f"The sandbox image {self._image.label} has no {program}. "
            "Name an image that has it with --image, add a system package with --package, or "
            "pass --setup auto for the project's own toolchain and dependencies."
        )

    def _start(
        self, arguments: list[str], spec: SandboxSpec, mounts: list[Mount], network: str | None
    ) -> Pipe:
        container = self._create(arguments, spec, mounts, network)
        try:
            streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
            attached = self._client.attach_socket(container, params=streams)
            self._client.start(container)
        except BaseException:
            remove_container(self._client, container)
            raise
        logger.info("Started the container %.12s from the image %s", container, self._image.label)
        threading.Thread(target=remove_abandoned, args=(self._client,)).start()
        layers = list(_layers(mounts).values())

        def remove() -> None:
            remove_container(self._client, container)
            remove_work_folders(self._client, self._image, layers)

        return _ContainerPipe(attached, remove)

    def _create(
        self, arguments: list[str], spec: SandboxSpec, mounts: list[Mount], network: str | None
    ) -> str:
        emptied = [m.path for m in mounts if m.access == "hidden" and m.path.is_dir()]
        # Podman fills a tmpfs with what it covers, unless told not to.
        tmpfs = "ro,notmpcopyup" if self._is_podman else "ro"
        binds = [_bind(m) for m in mounts if m.path not in emptied and m.access != "overlay"]
        scratch = _SCRATCH if spec.installing else []
        container = self._client.create_container(
            self._with_profiles or self._image.id,
            entrypoint=[self._image.python],
            command=arguments,
            user=self._user(spec.workspace),
            hostname="sandbox",
            working_dir="/",
            labels=labels_for(spec.workspace),
            # Docker closes the guest's stdin when we go, however we go. The guest then exits,
            # and auto_remove does the rest.
            stdin_open=True,
            use_config_proxy=False,
            network_disabled=network is None,
            healthcheck={"test": ["NONE"]},
            host_config=self._client.create_host_config(
                auto_remove=True,
                # Podman's is a package of its own, often absent. The guest reaps orphans too.
                init=not self._is_podman,
                network_mode=network or "none",
                cap_drop=["ALL"],
                security_opt=["no-new-privileges", NO_RELABELLING],
                mem_limit=spec.memory_mb * 2**20,
                memswap_limit=spec.memory_mb * 2**20,
                pids_limit=spec.max_processes,
                shm_size=spec.memory_mb * 2**20,  # What it holds counts as memory.
                read_only=spec.installing,
                device_requests=gpus.requests(spec.gpus, self._client, self._is_podman),
                **self._overlays.host_config(_layers(mounts), binds + scratch),
                tmpfs=dict.fromkeys(map(str, emptied), tmpfs),
                # Or the engine would store every file that crosses the channel.
                log_config=types.LogConfig(type="none"),
            ),
        )
        return str(container["Id"])

    def _user(self, workspace: Path) -> str:
        if self._rootless:
            return "0:0"  # A rootless engine maps this to the user.
        uid, gid = sandbox_account(workspace)
        return f"{uid}:{gid}"


class _ContainerPipe:
    """A pipe to the guest, over the socket that attaches to its container."""

    def __init__(self, attached: Any, remove: Callable[[], None]) -> None:
        self._remove = remove
        self._attached = attached  # Collecting it would close the socket.
        self._socket: socket.socket = getattr(attached, "_sock", attached)
        self._socket.settimeout(None)
        self._reader = self._socket.makefile("rb")
        self._stderr = b""

    def send(self, data: bytes) -> None:
        self._socket.sendall(data)

    def receive(self) -> bytes:
        while len(header := self._reader.read(_STREAM_HEADER.size)) == _STREAM_HEADER.size:
            stream, size = _STREAM_HEADER.unpack(header)
            data: bytes = self._reader.read(size)
            if stream == _STDOUT and data:
                return data
            self._stderr = (self._stderr + data)[-2000:]
        return b""

    def close(self) -> None:
        self._remove()
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._reader.close()
        self._attached.close()
        self._socket.close()

    def diagnostics(self) -> str:
        return self._stderr.decode(errors="replace")


def _layers(mounts: list[Mount]) -> dict[Path, Path]:
    return {path: layer for path, access, layer in mounts if access == "overlay" and layer}


def _bind(mount: Mount) -> types.Mount:
    path, access, source = mount
    origin = os.devnull if access == "hidden" else str(source or path)
    return types.Mount(str(path), origin, type="bind", read_only=access != "write")
