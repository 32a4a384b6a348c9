import contextlib
import os

import acp
import pytest

from tests.acp.editor import Editor
from tests.harness import UNSANDBOXED
from tests.support.commands import serving_forks


@pytest.fixture(scope="session")
def acp_program():
    """Has a fork server of its own, since only these tests need the SDK, which loads slowly."""
    with serving_forks("agent.acp.server") as (client, _):
        yield [*map(str, client), "agent"]


@pytest.fixture
async def start(acp_program, cli, workspace, tmp_path):
    """Starts `kimi-agent acp` as editors do: outside the project."""
    editors = []
    with open(tmp_path / "stderr", "w+") as errors:
        async with contextlib.AsyncExitStack() as cleanup:

            async def starter(*options, can=None, endpoint=cli.endpoint):
                editors.append(editor := Editor(workspace))
                editor.agent, editor.process = await cleanup.enter_async_context(
                    acp.spawn_agent_process(
                        editor,
                        *(*acp_program, "acp", *endpoint, *UNSANDBOXED, *options),
                        env=os.environ,
                        cwd=tmp_path,
                        transport_kwargs={"stderr": errors, "shutdown_timeout": 30},
                        observers=[editor.observe],
                    )
                )
                editor.hello = await editor.agent.initialize(acp.PROTOCOL_VERSION, can)
                return editor

            yield starter
            for editor in editors:
                await editor.check_the_sdk_took_every_update()
    assert (tmp_path / "stderr").read_text() == ""
    assert [editor.process.returncode for editor in editors] == [0] * len(editors)
