"""`--sandbox docker`: one container for a session, with the helper as its command."""

import contextlib
import os
import socket
import struct
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import docker
from docker.errors import APIError, DockerException
from docker.types import LogConfig, Mount

from agent.sandbox.docker.engine import explained
from agent.sandbox.docker.image import (
    DEFAULT_IMAGE,
    build_default_image,
    image_exists,
    missing_image,
)
from agent.sandbox.mounts import plan_mounts
from agent.sandbox.spec import Pipe, SandboxSpec

WORKSPACE_LABEL = "kimi-agent.workspace"
_STREAM_HEADER = struct.Struct(">BxxxI")
_STDOUT = 1
_HOSTS_FILE = Path(__file__).with_name("hosts")
_ABANDONED_AFTER_SECONDS = 60


class DockerBackend:
    name = "docker"
    isolated = True

    def __init__(
        self, client: docker.APIClient, spec: SandboxSpec, progress: Callable[[str], None]
    ) -> None:
        self._client = client
        self._spec = spec
        self._image = spec.image or DEFAULT_IMAGE
        if not image_exists(client, self._image):
            if self._image != DEFAULT_IMAGE:
                raise missing_image(self._image)
            progress("Building the sandbox image. This happens once, and takes a minute or two.")
            build_default_image(client, spec.base_image, progress)

    def launch(self, python_arguments: list[str]) -> Pipe:
        with explained(f"start a container from {self._image}"):
            # Docker takes as long to set up "no network" as to do all the rest, and that only
            # yields /etc/hosts. So bring our own, unless the engine cannot see our files.
            try:
                return self._start(python_arguments, own_hosts_file=True)
            except APIError:
                return self._start(python_arguments, own_hosts_file=False)

    def missing_program(self, program: str) -> str:
        return (
            f"The sandbox image {self._image} has no {program}. "
            "Name an image that has it with --image (the `image` setting)."
        )

    def _start(self, python_arguments: list[str], own_hosts_file: bool) -> Pipe:
        container = self._create(python_arguments, own_hosts_file)
        try:
            streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
            attached = self._client.attach_socket(container, params=streams)
            self._client.start(container)
        except BaseException:
            _remove(self._client, container)
            raise
        return _ContainerPipe(self._client, container, attached)

    def _create(self, python_arguments: list[str], own_hosts_file: bool) -> str:
        spec = self._spec
        mounts = [
            Mount(str(path), None, type="tmpfs")
            if access == "hidden"
            else Mount(str(path), str(path), type="bind", read_only=access == "read")
            for path, access in plan_mounts(spec)
        ]
        if own_hosts_file:
            mounts.append(Mount("/etc/hosts", str(_HOSTS_FILE), type="bind", read_only=True))
        container = self._client.create_container(
            self._image,
            entrypoint=["python3"],
            command=python_arguments,
            user=self._user(),
            hostname="sandbox",
            working_dir="/",
            labels={WORKSPACE_LABEL: str(spec.workspace)},
            # Docker closes the helper's stdin when we go, however we go. The helper then exits,
            # and auto_remove does the rest.
            stdin_open=True,
            use_config_proxy=False,
            network_disabled=own_hosts_file,
            healthcheck={"test": ["NONE"]},
            host_config=self._client.create_host_config(
                auto_remove=True,
                init=True,
                network_mode="none",
                cap_drop=["ALL"],
                security_opt=["no-new-privileges"],
                mem_limit=spec.memory_mb * 2**20,
                memswap_limit=spec.memory_mb * 2**20,
                pids_limit=spec.max_processes,
                mounts=mounts,
                # Or the engine would store every file that crosses the channel.
                log_config=LogConfig(type="none"),
            ),
        )
        return str(container["Id"])

    def _user(self) -> str:
        if any("rootless" in option for option in self._client.info().get("SecurityOptions") or []):
            return "0:0"  # A rootless engine maps this to the user.
        if os.getuid() == 0:
            # Root without capabilities could not write to another user's checkout.
            owner = self._spec.workspace.stat()
            return f"{owner.st_uid}:{owner.st_gid}"
        return f"{os.getuid()}:{os.getgid()}"


class _ContainerPipe:
    def __init__(self, client: docker.APIClient, container: str, attached: Any) -> None:
        self._client = client
        self._container = container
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
        _remove(self._client, self._container)
        _remove_abandoned(self._client)
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._reader.close()
        self._attached.close()
        self._socket.close()

    def diagnostics(self) -> str:
        return self._stderr.decode(errors="replace")


def _remove(client: docker.APIClient, container: str) -> None:
    # The engine may be removing it already; then wait for that.
    with contextlib.suppress(DockerException, OSError):
        client.remove_container(container, force=True, v=True)
        return
    with contextlib.suppress(DockerException, OSError):
        client.wait(container, timeout=10, condition="removed")


def _remove_abandoned(client: docker.APIClient) -> None:
    """An agent killed between create and start leaves a container that never ran."""
    with contextlib.suppress(DockerException, OSError):
        filters = {"label": WORKSPACE_LABEL, "status": "created"}
        for container in client.containers(all=True, filters=filters):
            if container["Created"] < time.time() - _ABANDONED_AFTER_SECONDS:
                _remove(client, container["Id"])
