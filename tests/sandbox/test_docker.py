import io
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from agent.errors import SandboxError
from agent.sandbox.docker.backend import WORKSPACE_LABEL
from agent.sandbox.docker.image import DEFAULT_IMAGE
from rigs.script import call, calling
from tests.sandbox.test_isolation import LOCALHOST_ROUND_TRIP


def containers_of(docker, workspace):
    return docker.containers(all=True, filters={"label": f"{WORKSPACE_LABEL}={workspace}"})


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
        docker.remove_image(tag, force=True)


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
    monkeypatch.setattr("agent.sandbox.docker.backend._HOSTS_FILE", Path("/not/shared"))
    assert open_tools("docker").shell(LOCALHOST_ROUND_TRIP).text == "connected"


def test_default_image_has_the_promised_tools(docker, open_tools):
    program = "echo 'int main(){return 7;}' | cc -x c -o /tmp/a - && /tmp/a"
    result = open_tools("docker").shell(
        f"pytest --version && python -V && rg -V && git -v && {program}"
    )
    assert result.text.endswith("[exit code 7]")


def test_memory_limit_kills_the_command_and_not_the_session(docker, open_tools):
    tools = open_tools("docker", memory_mb=128)
    assert "memory limit" in tools.shell("python3 -c 'x = b\"1\" * 400_000_000'").text
    assert tools.shell("echo next").text == "next"


def test_process_limit_holds_and_the_session_recovers(docker, open_tools):
    tools = open_tools("docker", max_processes=32)
    spawn = "import subprocess as s; [s.Popen(['sleep', '300']) for _ in range(100)]"
    assert "BlockingIOError" in tools.shell(f'python3 -c "{spawn}"').text
    assert tools.shell("echo next").text == "next"


def test_killed_container_is_replaced(docker, open_tools, workspace):
    tools = open_tools("docker")
    docker.kill(containers_of(docker, workspace)[0]["Id"])
    tools.shell("true")
    assert tools.shell("echo next").text == "next"
    assert len(containers_of(docker, workspace)) == 1


_AS_ORDINARY_USER = """
import os, sys
from pathlib import Path
from tests.harness import Workbench

def create(name):
    tools = Workbench("docker", Path(sys.argv[1]))
    tools.shell(f"touch {name}-shell")
    tools("write", path=f"{name}-write", content="")
    tools.close()

create("warm-up")  # Loads every module while they can all still be read.
os.setgroups([int(sys.argv[2])])
os.setgid(1000)
os.setuid(1000)
create("user")
"""


@pytest.mark.skipif(os.getuid() != 0, reason="the contract suite already runs as an ordinary user")
def test_files_made_as_uid_1000_belong_to_uid_1000(docker):
    engine = Path(os.environ.get("DOCKER_HOST", "/var/run/docker.sock").removeprefix("unix://"))
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        command = [sys.executable, "-c", _AS_ORDINARY_USER, folder, str(engine.stat().st_gid)]
        subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
        owners = {path.name: path.stat()[4:6] for path in Path(folder).glob("user-*")}
    assert owners == {"user-shell": (1000, 1000), "user-write": (1000, 1000)}


@pytest.mark.skipif(os.getuid() != 0, reason="needs chown")
def test_root_works_in_another_users_checkout_as_that_user(docker, open_tools, workspace):
    os.chown(workspace, 1234, 1234)
    open_tools("docker")("write", path="a", content="")
    assert (workspace / "a").stat().st_uid == 1234


@pytest.mark.parametrize("program", ["python3", "bash"])
def test_image_that_lacks_a_needed_program_is_an_error(cli, model, image_without, program):
    image = image_without(program)
    model.will(calling(call("shell", command="touch ran")))
    finished = cli("run", "Go", *cli.endpoint, "--image", image, "--json")
    assert finished.code == 5
    assert all(word in finished.result["error"] for word in (program, image, "--image"))
    assert not (cli.workspace / "ran").exists()


def test_image_without_git_or_ripgrep_still_searches(image_without, open_tools, workspace):
    (workspace / "a.txt").write_text("needle\n")
    tools = open_tools("docker", image=image_without("git", "rg"))
    assert tools("search", pattern="needle").text == "a.txt:1:needle"
    assert "has no git. Name an image" in tools("git", args=["status"]).text
    tools.close()


@pytest.mark.parametrize("image", ["no-such-image:1", "Not A Name"])
def test_missing_image_is_named_before_any_request(docker, cli, model, image):
    finished = cli("run", "Go", *cli.endpoint, "--image", image)
    assert finished.code == 5 and image in finished.stderr and "--image" in finished.stderr
    assert model.requests == []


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
