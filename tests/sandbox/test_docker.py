import io
import os
import socket
import subprocess
from pathlib import Path

import pytest

from agent.errors import SandboxError
from agent.sandbox.backends.docker.image import DEFAULT_IMAGE
from agent.sandbox.backends.docker.leftovers import (
    OWNER_LABEL,
    labels_for,
    remove_abandoned,
)
from tests.harness import make_repository, wait_until
from tests.support.containers import LOCALHOST_ROUND_TRIP, containers_of, remove_with_descendants


@pytest.fixture
def image_without(docker):
    built = []

    def build(*programs):
        tag = f"kimi-agent-test:{os.urandom(4).hex()}"
        removal = " ".join(f"/usr/bin/{program}" for program in programs)
        dockerfile = io.BytesIO(f"FROM {DEFAULT_IMAGE}\nRUN rm {removal}".encode())
        list(docker.build(fileobj=dockerfile, tag=tag, network_mode="none", rm=True))
        built.append(tag)
        return tag

    yield build
    for tag in built:
        remove_with_descendants(docker, tag)


def test_one_container_serves_a_session_and_then_goes(docker, open_tools, workspace):
    tools = open_tools("docker", env={"PASSED": "dummy-secret"})
    assert "init" in tools.shell("cat /proc/1/comm").text
    (container,) = containers_of(docker, workspace)
    details = docker.inspect_container(container["Id"])
    assert details["HostConfig"]["NetworkMode"] == "none" and not details["ExecIDs"]
    assert "dummy-secret" not in str(details)
    tools.close()
    assert containers_of(docker, workspace) == []


def test_engine_that_cannot_see_our_files_still_gives_localhost(docker, open_tools, monkeypatch):
    monkeypatch.setattr("agent.sandbox.backends.docker.backend._HOSTS_FILE", Path("/not/shared"))
    assert open_tools("docker").shell(LOCALHOST_ROUND_TRIP).text == "connected"


def test_default_image_has_the_promised_tools(docker, open_tools):
    program = "echo 'int main(){return 7;}' | cc -x c -o /tmp/a - && /tmp/a"
    result = open_tools("docker").shell(
        f"pytest --version && python -V && rg -V && git -v && {program}"
    )
    assert result.text.endswith("[exit code 7]")


@pytest.fixture(params=["docker", "podman"])
def engine(request):
    request.getfixturevalue(request.param)
    return request.param


def test_memory_limit_kills_the_command_and_not_the_session(engine, open_tools):
    tools = open_tools(engine, memory_mb=128)
    assert "memory limit" in tools.shell("python3 -c 'x = b\"1\" * 400_000_000'").text
    assert tools.shell("echo next").text == "next"


def test_process_limit_holds_and_the_session_recovers(engine, open_tools):
    tools = open_tools(engine, max_processes=32)
    spawn = "import subprocess as s; [s.Popen(['sleep', '300']) for _ in range(100)]"
    assert "BlockingIOError" in tools.shell(f'python3 -c "{spawn}"').text
    assert tools.shell("echo next").text == "next"


def test_killed_container_is_replaced(docker, open_tools, workspace):
    tools = open_tools("docker")
    docker.kill(containers_of(docker, workspace)[0]["Id"])
    tools.shell("true")
    assert tools.shell("echo next").text == "next"
    assert len(containers_of(docker, workspace)) == 1


@pytest.mark.skipif(os.getuid() != 0, reason="needs chown")
def test_root_works_in_another_users_checkout_as_that_user(docker, open_tools, workspace):
    os.chown(workspace, 1234, 1234)
    open_tools("docker")("write", path="a", content="")
    assert (workspace / "a").stat().st_uid == 1234


@pytest.mark.parametrize("programs", [("python3",), ("bash", "git", "rg")])
@pytest.mark.extended
def test_what_an_image_lacks_is_brought_along(image_without, open_tools, workspace, programs):
    make_repository(workspace, {"a.txt": "needle\n"})
    tools = open_tools("docker", image=image_without(*programs))
    assert tools("search", pattern="needle").text == "a.txt:1:needle"
    assert tools("git", args=["log", "--format=%s"]).text == "First commit"
    assert tools.shell("python3 -V").is_error == ("python3" in programs)
    tools.close()


def test_a_program_that_the_image_lacks_is_named_and_never_taken_from_the_host(
    image_without, open_tools
):
    image = image_without("make")
    tools = open_tools("docker", image=image)
    assert (
        f"image {image} has no make. Name an image that has it with --image"
        in tools.shell("make").text
    )
    tools.close()


@pytest.mark.parametrize("image", ["127.0.0.1:1/no-such-image:1", "Not A Name"])
def test_missing_image_is_named_before_any_request(docker, cli, model, image):
    finished = cli("run", "Go", *cli.endpoint, "--image", image)
    assert finished.code == 5 and image in finished.stderr and "--image" in finished.stderr
    assert model.requests == []


def test_container_of_a_dead_agent_is_removed_and_a_living_ones_is_not(
    docker, open_tools, tmp_path
):
    def abandon():
        with subprocess.Popen(["true"]) as gone:
            labels = labels_for(tmp_path)
        labels[OWNER_LABEL] = labels[OWNER_LABEL].replace(f" {os.getpid()}", f" {gone.pid}")
        docker.create_container(DEFAULT_IMAGE, "true", labels=labels)

    abandon()
    living = open_tools("docker")
    wait_until(lambda: not containers_of(docker, tmp_path))
    abandon()
    remove_abandoned(docker)
    wait_until(lambda: not containers_of(docker, tmp_path))
    assert living.shell("echo alive").text == "alive"


def test_failed_build_shows_progress_and_names_the_remedy(docker, cli):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        finished = cli("sandbox", "build", "--base", f"127.0.0.1:{closed.getsockname()[1]}/base")
    assert finished.code == 5
    assert "Step 1/" in finished.stderr and "sandbox build --base IMAGE" in finished.stderr


def test_auto_takes_docker_then_bubblewrap_then_stops(
    docker, bwrap, open_tools, monkeypatch, tmp_path
):
    assert open_tools("auto").sandbox.backend.name == "docker"
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
    assert open_tools("auto").sandbox.backend.name == "bwrap"
    with pytest.raises(SandboxError, match="No Docker engine"):
        open_tools("auto", image="chosen")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SandboxError, match=r"(?s)start Docker.*bubblewrap.*--sandbox none"):
        open_tools("auto")
