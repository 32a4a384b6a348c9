"""The `gpus` setting, as far as a machine with no GPU can show it."""

import shutil

import pytest
from docker import APIClient

from agent.config.settings import check_value
from agent.errors import SandboxError, UsageError
from agent.protocol.events import Notice
from agent.sandbox.backends.docker import gpus
from rigs.script import calling
from tests.harness import shell

without_a_gpu = pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="It may succeed here.")


@pytest.fixture
def stored_requests(monkeypatch):
    """The device requests of each container, as the engine reports them before the start."""
    requests, start = [], APIClient.start

    def inspects_first(client, container):
        requests.append(client.inspect_container(container)["HostConfig"]["DeviceRequests"])
        start(client, container)

    monkeypatch.setattr(APIClient, "start", inspects_first)
    return requests


@pytest.mark.extended
def test_a_container_gets_no_gpu_unasked(agent, model, docker, stored_requests):
    model.will(calling(shell("true")), "Done")
    assert agent.run(sandbox="docker").result.status == "done"
    assert stored_requests and not any(stored_requests)


@without_a_gpu
@pytest.mark.extended
@pytest.mark.parametrize(
    ("setting", "count", "ids"),
    [("all", -1, []), (2, 2, []), ("device=0,GPU-3a", 0, ["0", "GPU-3a"])],
)
def test_docker_takes_the_request_and_the_lack_of_a_driver_is_explained(
    open_tools, docker, stored_requests, setting, count, ids
):
    with pytest.raises(SandboxError, match=r"(?s)could not start.*NVIDIA Container Toolkit"):
        open_tools("docker", gpus=setting)
    wanted = {"Driver": "", "Count": count, "DeviceIDs": ids, "Capabilities": [["gpu"]]}
    assert stored_requests[-1] == [wanted | {"Options": {}}]


@without_a_gpu
def test_podman_never_starts_without_the_gpus_that_were_asked_for(open_tools, podman):
    with pytest.raises(SandboxError, match=r"Upgrade to 5\.4|nvidia-ctk cdi generate"):
        open_tools("podman", gpus="all")


@pytest.mark.parametrize(
    ("setting", "ids"), [("all", ["all"]), ("2", ["0", "1"]), ("device=1,GPU-3a", ["1", "GPU-3a"])]
)
def test_podman_is_asked_by_device_names(setting, ids):
    request = gpus.podman_request(setting)
    assert (request.driver, request.device_ids) == ("cdi", [f"nvidia.com/gpu={id}" for id in ids])


def test_bubblewrap_says_that_it_passes_none(agent, model, bwrap):
    model.will("Done")
    (notice,) = agent.run(sandbox="bwrap", gpus="all").of(Notice)
    assert "passes no GPUs" in notice.text


@pytest.mark.parametrize("value", ["none", "0", 0, -1, True, "device=", "device=0,", "all,1", "٣"])
def test_any_other_value_is_refused(value):
    with pytest.raises(UsageError, match="takes all, a count, or device=ID,ID"):
        check_value("gpus", value, "here")
