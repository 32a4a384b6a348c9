"""Connects to a container engine: Docker, or Podman through its Docker API."""

import contextlib
import functools
import logging
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import docker
from docker import auth
from docker.errors import APIError, DockerException

from agent.errors import SandboxError
from agent.workspace.host_path import find_on_host, program_path

logger = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 30
# Its stdin closes when we end, however we end. The pause lets it remove our containers.
_PODMAN_SERVICE = """
podman system service --time=0 "unix://$1/socket" >"$1/log" 2>&1 </dev/null &
read -r _; sleep 3; kill $!; rm -r "$1"
"""


def connect(kind: str = "auto") -> docker.APIClient:
    """Returns a client of the engine.

    Podman stands in where Docker does not answer, unless Docker was asked for or named.
    """
    try:
        client = _podman() if kind == "podman" else _docker()
    except SandboxError:
        if kind in ("docker", "podman") or os.environ.get("DOCKER_HOST") or not _has_podman():
            raise
        logger.info("Docker does not answer, so Podman is tried")
        client = _podman()
    _drop_missing_credential_helpers(client)
    return client


def is_podman(client: docker.APIClient) -> bool:
    with explained("answer"):
        answer = client.get(f"{client.base_url}/_ping", timeout=_TIMEOUT_SECONDS)
    return "Libpod-Api-Version" in answer.headers


@contextlib.contextmanager
def explained(action: str, remedy: str = "") -> Iterator[None]:
    """Turns the SDK's failures into a SandboxError."""
    try:
        yield
    except (DockerException, OSError) as error:
        cause = error.explanation if isinstance(error, APIError) else error
        remedy = remedy or "Run `kimi-agent doctor`."
        raise SandboxError(f"The container engine could not {action}: {cause}\n{remedy}") from None


def _docker() -> docker.APIClient:
    try:
        return docker.from_env(timeout=_TIMEOUT_SECONDS).api
    except (DockerException, OSError) as error:
        logger.info("Cannot connect to Docker: %s", type(error).__name__)
        where = os.environ.get("DOCKER_HOST") or "its usual socket"
        if "Permission" in str(error):
            raise SandboxError(
                f"Docker refuses this user at {where}. Join the `docker` group, "
                "or use a rootless engine."
            ) from None
        raise SandboxError(
            f"No Docker engine answers at {where}. Install and start Docker or Podman, "
            "or set DOCKER_HOST."
        ) from None


def _has_podman() -> bool:
    return bool(os.environ.get("CONTAINER_HOST") or find_on_host("podman"))


def _podman() -> docker.APIClient:
    if not _has_podman():
        raise SandboxError("Podman is not installed. Install it, or choose another --sandbox.")
    if named := os.environ.get("CONTAINER_HOST"):
        if client := _client_at(named):
            return client
        raise SandboxError(f"Podman does not answer at {named}. Correct CONTAINER_HOST.")
    runtime = "/run" if os.geteuid() == 0 else os.environ.get("XDG_RUNTIME_DIR")
    if runtime and (client := _client_at(f"unix://{runtime}/podman/podman.sock")):
        return client
    folder, deadline = _start_podman_service()[0], time.monotonic() + 10
    while time.monotonic() < deadline:
        if client := _client_at(f"unix://{folder}/socket"):
            return client
        time.sleep(0.05)
    with open(f"{folder}/log", errors="replace") as log:
        raise SandboxError(
            f"Podman's service did not start: {log.read()[-500:].strip()}\n"
            "Start it with `systemctl --user start podman.socket`, or set CONTAINER_HOST."
        )


@functools.cache
def _start_podman_service() -> tuple[str, subprocess.Popen[bytes]]:
    """Starts Podman's API service, since Podman has no daemon and few people enable its socket."""
    folder = tempfile.mkdtemp(prefix="kimi-podman-", dir="/tmp")  # A socket's path must be short.
    return folder, subprocess.Popen(
        ["sh", "-c", _PODMAN_SERVICE, "sh", folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env=os.environ | {"PATH": program_path()},
        start_new_session=True,
    )


def _client_at(url: str) -> docker.APIClient | None:
    try:
        return docker.APIClient(url, version="auto", timeout=_TIMEOUT_SECONDS)
    except (DockerException, OSError):
        return None


def _drop_missing_credential_helpers(client: Any) -> None:
    """Forgets Docker credential helpers that are not installed.

    Docker's command passes over those, but the SDK would fail every build.
    """

    def installed(helper: str) -> bool:
        name = f"docker-credential-{helper}"
        found = shutil.which(name)
        return found is not None and found == find_on_host(name)  # The SDK searches all of PATH.

    config = client._auth_configs
    if not all(map(installed, filter(None, [config.creds_store, *config.cred_helpers.values()]))):
        logger.info("Docker's settings name a credential helper that is not installed")
        client._auth_configs = auth.AuthConfig(
            {
                # Never empty, or the SDK reads the file again.
                "auths": config.auths or {auth.INDEX_NAME: {}},
                "credsStore": config.creds_store if installed(config.creds_store) else None,
                "credHelpers": {r: h for r, h in config.cred_helpers.items() if installed(h)},
            }
        )
