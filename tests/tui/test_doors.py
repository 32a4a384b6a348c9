"""Opening and closing the sandbox's doors without leaving the UI."""

import asyncio

import pytest

from rigs.daemon_client import until
from rigs.script import call, calling
from tests.harness import shell, tool_replies, write_files
from tests.support.ports import (
    ECHO_SERVER,
    client_command,
    exchange,
    free_port,
    greeter,
    is_listening,
)

pytestmark = [pytest.mark.anyio, pytest.mark.extended, pytest.mark.usefixtures("bwrap")]


async def test_a_new_server_is_offered_and_stays_shut_until_it_is_chosen(
    ui, model, workspace, isolated_kind
):
    write_files(workspace, {"echo.py": ECHO_SERVER})
    port = free_port()
    serve = call("shell", command=f"python3 echo.py 127.0.0.1 {port}", background=True)
    model.will(calling(serve), "It runs.")
    async with ui(sandbox=isolated_kind) as user:
        await user.turn("Serve it", "It runs.")
        await user.sees(f"listens on port {port}")
        await user.sees(f"http://localhost:{port}")
        assert not is_listening(port)
        await user.enter("/ports")
        await user.sees(f"Publish {port}")
        await user.press("enter")
        await user.sees(f"Open: port {port} of the sandbox is at")
        assert await asyncio.to_thread(exchange, port) == b"hellobye"
        await user.enter("/ports")
        await user.sees(f"Close {port}")
        await user.press("enter")
        await user.sees(f"Closed port {port}")
        assert not is_listening(port)
        with greeter("mine") as taken:
            await user.enter(f"/publish {port}:{taken}")
            await user.sees("already in")


async def test_composes_services_are_offered_and_one_is_opened(ui, model, workspace):
    with greeter("the database") as port, greeter("the cache") as other:
        services = f"{{db: {{ports: ['{port}:5432']}}, cache: {{ports: ['{other}:6379']}}}}"
        write_files(workspace, {"compose.yaml": f"services: {services}"})
        model.will(calling(shell(client_command(port)), shell(client_command(other))), "Tried.")
        async with ui(sandbox="bwrap") as user:
            await user.sees(f"The Compose file publishes db ({port}), cache ({other})")
            await user.enter("/connect ")
            await user.sees("db, in the Compose file")
            await user.press("1")
            await user.sees(f"Open: 127.0.0.1:{port} in the sandbox")
            await user.turn("Try both", "Tried.")
        reached, shut = tool_replies(model.requests[-1])
        assert reached == "the database" and "refused" in shut


async def test_a_host_command_is_shown_whole_and_has_no_always(ui, model, tmp_path):
    command = f"echo '[bold]hello' > {tmp_path}/made"
    model.will(calling(call("access", kind="command", target=command, reason="To test.")), "Made.")
    async with ui(sandbox="bwrap") as user:
        await user.enter("Go")
        await user.sees("Run this on your machine, outside the sandbox?")
        assert "echo '[bold]hello'" in user.screen and "always" not in user.screen
        await until(lambda: user.app.questions.current.is_choosing)
        assert not (tmp_path / "made").exists()
        await user.press("1")
        await user.sees("Made.")
    assert (tmp_path / "made").read_text() == "[bold]hello\n"
    assert b'"access"' in model.requests[0].raw


async def test_a_folder_is_added_between_turns(ui, model, tmp_path):
    write_files(tmp_path, {"library/lib.py": "shared\n"})
    model.will("Hello.", calling(shell("cat ../library/lib.py")), "Read.")
    async with ui(sandbox="bwrap") as user:
        await user.turn("Hi", "Hello.")
        await user.enter("/add-dir ../nowhere")
        await user.sees("Cannot add")
        await user.enter("/add-dir ../library")
        await user.sees("Open: all tools can read and change")
        await user.turn("Read it", "Read.")
    assert tool_replies(model.requests[-1]) == ["shared"]
