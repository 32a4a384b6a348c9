"""Reaching the Docker engine."""

import contextlib
import os
from collections.abc import Iterator

import docker
from docker.errors import APIError, DockerException

from agent.errors import SandboxError


def connect() -> docker.APIClient:
    try:
        return docker.from_env(timeout=30).api
    except (DockerException, OSError) as error:
        where = os.environ.get("DOCKER_HOST") or "its usual socket"
        if "Permission" in str(error):
            raise SandboxError(
                f"Docker refuses this user at {where}. Join the `docker` group, "
                "or use a rootless engine."
            ) from None
        raise SandboxError(
            f"No Docker engine answers at {where}. Install and start Docker, or set DOCKER_HOST."
        ) from None


@contextlib.contextmanager
def explained(action: str) -> Iterator[None]:
    """Turn the SDK's failures into a SandboxError."""
    try:
        yield
    except (DockerException, OSError) as error:
        cause = error.explanation if isinstance(error, APIError) else error
        raise SandboxError(
            f"Docker could not {action}: {cause}\nRun `kimi-agent doctor`."
        ) from None
