"""`--sandbox docker`: one container for a session, with the helper as its command."""

import contextlib
import os
import socket
import struct
import threading
from pathlib import Path
from typing import Any

import docker
from docker import types
from docker.errors import APIError

from agent.sandbox.docker.engine import explained
from agent.sandbox.docker.image import has_bridge, inspect_image
from agent.sandbox.docker.leftovers import labels_for, remove_abandoned, remove_container
from agent.sandbox.docker.provision import Provisioned
from agent.sandbox.spec import Mount, Pipe, SandboxSpec

_STREAM_HEADER = struct.Struct(">BxxxI")
_STDOUT = 1
_SCRATCH = [types.Mount(path, None, type="volume") for path in ("/tmp", "/var/tmp")]
_HOSTS_FILE = Path(__file__).with_name("hosts")


class DockerBackend:
    name = "docker"
    isolated = True

    def __init__(self, client: docker.APIClient, image: Provisioned) -> None:
        self._client = client
        self._image = image
        self.identity = image.id

    def launch(self, python_arguments: list[str], spec: SandboxSpec, mounts: list[Mount]) -> Pipe:
        with explained(f"start a container from the image {self._image.label}"):
            if spec.full_network:
                network = "bridge" if has_bridge(self._client) else "host"
                return self._start(python_arguments, spec, mounts, network)
            # Docker takes as long to set up "no network" as to do all the rest, and that only
            # yields /etc/hosts. So bring our own, unless the engine cannot see our files.
            try:
                hosts = Mount(Path("/etc/hosts"), "read", _HOSTS_FILE)
                return self._start(python_arguments, spec, [hosts, *mounts], None)
            except APIError:
                return self._start(python_arguments, spec, mounts, "none")

    def equip_for_3d(self, spec: SandboxSpec) -> bool:
        """An image that the user chose stays."""
        from agent.sandbox.docker.image_3d import IMAGE_3D

        if spec.image or self._image.label == IMAGE_3D:
            return False
        if details := inspect_image(self._client, IMAGE_3D):
            self._image = Provisioned(IMAGE_3D, details["Id"])
        return bool(details)

    def missing_program(self, program: str) -> str:
        return (
            f"The sandbox image {self._image.label} has no {program}. "
            "Name an image that has it with --image (the `image` setting)."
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
        threading.Thread(target=remove_abandoned, args=(self._client,)).start()
        return _ContainerPipe(self._client, container, attached)

    def _create(
        self, arguments: list[str], spec: SandboxSpec, mounts: list[Mount], network: str | None
    ) -> str:
        container = self._client.create_container(
            self._image.id,
            entrypoint=[self._image.python],
            command=arguments,
            user=self._user(spec.workspace),
            hostname="sandbox",
            working_dir="/",
            labels=labels_for(spec.workspace),
            # Docker closes the helper's stdin when we go, however we go. The helper then exits,
            # and auto_remove does the rest.
            stdin_open=True,
            use_config_proxy=False,
            network_disabled=network is None,
            healthcheck={"test": ["NONE"]},
            host_config=self._client.create_host_config(
                auto_remove=True,
                init=True,
                network_mode=network or "none",
                cap_drop=["ALL"],
                security_opt=["no-new-privileges"],
                mem_limit=spec.memory_mb * 2**20,
                memswap_limit=spec.memory_mb * 2**20,
                pids_limit=spec.max_processes,
                read_only=spec.fixed_system,
                mounts=[*map(_docker_mount, mounts), *(_SCRATCH if spec.fixed_system else ())],
                # Or the engine would store every file that crosses the channel.
                log_config=types.LogConfig(type="none"),
            ),
        )
        return str(container["Id"])

    def _user(self, workspace: Path) -> str:
        if any("rootless" in option for option in self._client.info().get("SecurityOptions") or []):
            return "0:0"  # A rootless engine maps this to the user.
        if os.getuid() == 0:
            # Root without capabilities could not write to another user's checkout.
            owner = workspace.stat()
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
        remove_container(self._client, self._container)
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._reader.close()
        self._attached.close()
        self._socket.close()

    def diagnostics(self) -> str:
        return self._stderr.decode(errors="replace")


def _docker_mount(mount: Mount) -> types.Mount:
    path, access, source = mount
    if access == "hidden" and path.is_dir():
        return types.Mount(str(path), None, type="tmpfs", read_only=True)
    origin = os.devnull if access == "hidden" else str(source or path)
    return types.Mount(str(path), origin, type="bind", read_only=access != "write")
