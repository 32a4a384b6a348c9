"""A library beside the workspace, for the tests of added folders."""

import pytest

from rigs.script import calling
from tests.harness import make_repository, tool_replies

LIBRARY = "../library"


@pytest.fixture
def library(workspace):
    folder = workspace.parent / "library"
    folder.mkdir()
    make_repository(folder, {"src/area.py": "AREA = 1\n", ".gitignore": "built/\n"})
    return folder


@pytest.fixture
def replies(agent, model, library):
    """Runs the calls one after the other, with the library added, and returns their results."""

    def run(*calls, **flags):
        model.will(*map(calling, calls), "Done")
        run.turn = agent.run(**{"add_dir": [LIBRARY], **flags})
        assert run.turn.result.status == "done", run.turn.result
        return tool_replies(model.requests[-1])[-len(calls) :]

    return run
