import os

import pytest

from rigs.script import calling
from tests.fix.conftest import fix as fix
from tests.fix.conftest import out as out
from tests.harness import shell, tool_replies
from tests.safety.conftest import account as account
from tests.safety.conftest import server as server
from tests.safety.conftest import site as site


@pytest.fixture(autouse=True)
def user_home(tmp_path, monkeypatch):
    """No test sees the developer's own indexes or logins."""
    for name in [
        name
        for name in os.environ
        if name.upper().endswith(("_INDEX_URL", "_INDEX", "CONFIG_REGISTRY"))
    ]:
        monkeypatch.delenv(name)
    (folder := tmp_path / "user").mkdir()
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    return folder


@pytest.fixture
def reply(agent, model):
    """What one shell command prints, in a new session."""

    def run(command, **flags):
        model.will(calling(shell(command)), "Done")
        run.turn = agent.run(**flags)
        return tool_replies(model.requests[-1])[0]

    return run
