"""Asks a container engine for the host's GPUs."""

import docker
from docker.types import DeviceRequest

from agent.errors import SandboxError

# An earlier Podman accepts the request, and starts the container without a GPU.
_FIRST_PODMAN = (5, 4)


def requests(
    gpus: int | str | None, client: docker.APIClient, is_podman: bool
) -> list[DeviceRequest] | None:
    """Returns the device requests for the `gpus` setting."""
    if gpus is None:
        return None
    if not is_podman:
        return [docker_request(str(gpus))]
    version = client.version()["Version"]
    if tuple(map(int, version.split(".")[:2])) < _FIRST_PODMAN:
        raise SandboxError(
            f"Podman {version} cannot pass GPUs through its API. Upgrade to 5.4 or later, use "
            "Docker, or remove the `gpus` setting."
        )
    return [podman_request(str(gpus))]


def docker_request(gpus: str) -> DeviceRequest:
    """Returns the request that `docker run --gpus` sends."""
    if gpus.startswith("device="):
        return DeviceRequest(device_ids=_ids(gpus), capabilities=[["gpu"]])
    return DeviceRequest(count=-1 if gpus == "all" else int(gpus), capabilities=[["gpu"]])


def podman_request(gpus: str) -> DeviceRequest:
    """Returns a request by the names of the Container Device Interface, the only kind it heeds."""
    ids = map(str, range(int(gpus))) if gpus.isdigit() else _ids(gpus)
    return DeviceRequest(driver="cdi", device_ids=[f"nvidia.com/gpu={id}" for id in ids])


def remedy(is_podman: bool) -> str:
    step = "run `nvidia-ctk cdi generate`" if is_podman else "restart Docker"
    return (
        f"For `gpus`, install the GPU's driver and the NVIDIA Container Toolkit, and {step}. "
        "Otherwise remove that setting, or run `kimi-agent doctor`."
    )


def _ids(gpus: str) -> list[str]:
    return gpus.removeprefix("device=").split(",")
