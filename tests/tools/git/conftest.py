import pytest

from tests.harness import git, make_repository


@pytest.fixture(autouse=True)
def configure(tmp_path, monkeypatch):
    """Sets one of the user's global git settings. The developer's own are out of sight."""
    (tmp_path / "gitconfig").touch()
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_SYSTEM", "/dev/null")
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    return lambda key, value: git(tmp_path, "config", "--global", key, value)


@pytest.fixture
def repo(workspace):
    make_repository(workspace, {"a": "1\n", "b": "1\n"})
    return lambda *arguments: git(workspace, *arguments).strip()


@pytest.fixture
def in_each_sandbox(do, agent, isolated_kind):
    """For what the sandbox enforces. The other tests need only bubblewrap."""
    agent.flags["sandbox"] = isolated_kind


@pytest.fixture
def identity(configure):
    configure("user.name", "The User")
    configure("user.email", "user@example.invalid")


@pytest.fixture
def upstream(repo, tmp_path):
    """A colleague's checkout, which is the workspace's remote `origin`."""
    repo("clone", ".", tmp_path / "upstream")
    repo("remote", "add", "origin", tmp_path / "upstream")
    repo("fetch", "origin")
    repo("branch", "-u", "origin/main")
    return tmp_path / "upstream"
