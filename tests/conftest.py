import os
import shutil
import sys

import pytest
from hypothesis import settings

from agent.errors import SandboxError
from agent.sandbox.backends.bubblewrap import find_bubblewrap
from agent.sandbox.backends.docker.engine import connect
from agent.sandbox.backends.docker.image import DEFAULT_IMAGE, inspect_image
from agent.storage.paths import Home
from rigs.scripted_model import ScriptedModel
from tests.harness import Agent, SandboxedTools, stop_faultless_daemon
from tests.support.skipping import unavailable

pytest_plugins = [
    "tests.support.accounts",
    "tests.support.commands",
    "tests.support.environments",
    "tests.support.fixing",
    "tests.support.folders",
    "tests.support.keys",
    "tests.support.profiles",
    "tests.support.runners",
    "tests.support.schedule",
    "tests.support.servers",
    "tests.support.three_d",
]

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.register_profile(
    "long", max_examples=1000, derandomize=False, database=None, deadline=None
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No test sees the developer's settings or keys, so none can reach a real endpoint."""
    for name in list(os.environ):
        if name.startswith(("KIMI_AGENT_", "MOONSHOT_")) or name.endswith("_API_KEY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("KIMI_AGENT_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("KIMI_AGENT_RETRY_DELAY", "0.01")
    monkeypatch.setenv("KIMI_AGENT_RETRY_TIMEOUT", "0.01")
    monkeypatch.setenv("KIMI_AGENT_FINISHING_CHECK", "false")  # Scripts would need a reply more.
    monkeypatch.setenv("KIMI_AGENT_NOTIFICATIONS", "false")
    return Home.locate()


@pytest.fixture
def workspace(tmp_path):
    folder = tmp_path.resolve() / "project"
    folder.mkdir()
    return folder


@pytest.fixture(scope="session")
def docker():
    try:
        client = connect("docker")
    except SandboxError:
        unavailable("There is no Docker engine.")
    if not inspect_image(client, DEFAULT_IMAGE):
        unavailable("There is no sandbox image.")
    with client:
        yield client


@pytest.fixture(scope="session")
def podman():
    """Only the one that `make test-extended` starts, which has the image."""
    if not os.environ.get("CONTAINER_HOST"):
        unavailable("There is no Podman service.")
    with connect("podman") as client:
        yield client


@pytest.fixture(scope="session")
def bwrap():
    if sys.platform != "linux":
        pytest.skip("bubblewrap is for Linux")
    try:
        return find_bubblewrap()
    except SandboxError as error:
        unavailable(str(error))


@pytest.fixture(scope="session")
def ripgrep():
    return shutil.which("rg") or unavailable("There is no ripgrep.")


def _kind(request):
    if request.param != "none":
        request.getfixturevalue(request.param)
    return request.param


@pytest.fixture(params=["docker", "podman", "bwrap", "none"])
def kind(request):
    return _kind(request)


@pytest.fixture(params=["docker", "podman", "bwrap"])
def isolated_kind(request):
    return _kind(request)


@pytest.fixture
def open_tools(workspace):
    opened = []

    def opener(kind, folder=workspace, **spec):
        opened.append(SandboxedTools(kind, folder, **spec))
        return opened[-1]

    yield opener
    for tools in opened:
        tools.close()


@pytest.fixture
def tools(open_tools, kind):
    """The tools, once on each sandbox."""
    return open_tools(kind)


@pytest.fixture
def host_tools(open_tools):
    return open_tools("none")


@pytest.fixture
def model():
    with ScriptedModel() as server:
        yield server
    assert server.refusals == []


@pytest.fixture
def agent(model, workspace, home):
    return Agent(model, workspace, home)


@pytest.fixture
def daemon(home):
    """Tests start it as clients do. This ends it, and checks that it never faulted."""
    yield
    stop_faultless_daemon(home)


@pytest.fixture
def anyio_backend():
    return "asyncio"
