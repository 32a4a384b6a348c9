"""The model's requests for access, in an editor."""

import pytest

from rigs.script import call, calling
from tests.acp.editor import shown
from tests.harness import shell, tool_replies
from tests.support.ports import client_command, greeter

pytestmark = [pytest.mark.anyio, pytest.mark.extended]


async def test_a_service_and_a_host_command_are_asked_for(start, model, bwrap, tmp_path):
    editor = await start("--sandbox", "bwrap")
    session, editor.answers = await editor.new(), ["once", "always"]
    with greeter("the database") as port:
        service = call("access", kind="service", target=str(port), reason="For the tests.")
        command = call("access", kind="command", target=f"touch {tmp_path}/ran", reason="To try.")
        model.will(calling(service, shell(client_command(port)), command), "Done.")
        await editor.say(session, "Go")
    (door, door_options), (host, host_options) = editor.asked
    assert f"reaches localhost:{port}" in shown(door.model_dump())
    assert [option.kind for option in door_options] == ["allow_once", "allow_always", "reject_once"]
    assert "outside the sandbox" in shown(host.model_dump())
    assert [option.kind for option in host_options] == ["allow_once", "reject_once"]
    assert tool_replies(model.requests[-1])[1] == "the database"
    assert not (tmp_path / "ran").exists(), "an answer that was not offered counts as no"
