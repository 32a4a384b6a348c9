"""Keys, stored sessions, several at once, and the end of the process."""

import asyncio
import contextlib
import json
import subprocess

import pytest
from acp import RequestError, schema

from agent.acp.server import mcp_settings
from agent.storage.log import SessionLog
from rigs.daemon_client import until
from rigs.script import call, calling
from tests.acp.editor import line, shown
from tests.harness import (
    UNSANDBOXED,
    assert_each_extends_the_last,
    running,
    shell,
    unique_sleep,
)
from tests.support.containers import containers_of
from tests.support.mcp import ON_HOST

pytestmark = pytest.mark.anyio


async def test_with_no_key_the_editor_is_told_to_log_in(start, cli, home, model):
    """No session opens with the default endpoint, so nothing is sent to it."""
    can = schema.ClientCapabilities(auth=schema.AuthCapabilities(terminal=True))
    editor = await start(can=can, endpoint=())
    (method,) = editor.hello.auth_methods
    assert (await editor.agent.auth_status()).state == "unauthenticated"
    for request in (editor.new(), editor.agent.authenticate(method.id)):
        with pytest.raises(RequestError, match="Run `kimi-agent login`") as refusal:
            await request
        assert refusal.value.code == RequestError.auth_required().code

    model.key = "sk-for-the-test"
    assert cli("acp", *cli.endpoint, *method.args, stdin=model.key.encode()).code == 0
    assert cli("config", "set", "base_url", model.url).code == 0
    await editor.agent.authenticate(method.id)
    assert (await editor.agent.auth_status()).state == "authenticated"
    model.will("Hello")
    await editor.say(await editor.new(), "Hi")
    assert editor.said() == "Hello"


async def test_sessions_are_listed_replayed_resumed_and_deleted(
    start, agent, model, workspace, tmp_path
):
    model.will(calling(call("write", path="a.txt", content="a\n")), "Written", "Mistaken")
    session = (await asyncio.to_thread(agent.run, "Write it", effort="low")).result.session
    editor = await start()
    (other := tmp_path / "other").mkdir()
    with contextlib.closing(SessionLog.open(agent.log_path)):
        for folder, id, message in [
            (workspace, session, "in use by another"),
            (workspace, "*", "There is no session"),
            (other, session, "belongs to"),
            ("project", session, "not the absolute path"),
        ]:
            with pytest.raises(RequestError, match=message):
                await editor.agent.load_session(str(folder), id)
    (listed,) = (await editor.agent.list_sessions(str(workspace))).sessions
    assert (listed.session_id, listed.title, listed.cwd) == (session, "Write it", str(workspace))
    assert (await editor.agent.list_sessions(str(other))).sessions == []

    await editor.agent.resume_session(session, listed.cwd)
    for prompt in ("A mistake", "/undo"):
        await editor.say(session, prompt)
    assert editor.said().startswith("Mistaken") and not editor.calls()
    await editor.agent.close_session(session)
    with pytest.raises(RequestError, match="is not open"):
        await editor.say(session, "Hello?")

    await editor.forget()
    loaded = await editor.agent.load_session(listed.cwd, session)
    assert loaded.config_options[2].current_value == "low"
    assert (editor.said("user_message_chunk"), editor.said()) == ("Write it", "Written")
    assert editor.calls()[0]["content"][0]["newText"] == "a\n"
    model.will("Welcome back")
    await editor.say(session, "Go on")
    assert editor.updates("usage_update")[-1]["cost"]["amount"] == pytest.approx(4 * 0.00058)
    assert_each_extends_the_last([*model.requests[:2], model.requests[3]])
    await editor.agent.delete_session(session)
    assert (await editor.agent.list_sessions()).sessions == []


async def test_sessions_run_at_once_and_no_container_outlives_the_editor(
    start, model, docker, workspace, tmp_path
):
    (other := tmp_path.resolve() / "other").mkdir()
    editor = await start("--sandbox", "docker")
    busy, quick = await editor.new(), await editor.new(other)
    model.will(calling(shell(sleep := unique_sleep())), calling(shell("pwd; ls /.dockerenv")), "Hi")
    turn = asyncio.create_task(editor.say(busy, "Wait"))
    await until(lambda: running(sleep))
    await editor.say(quick, "Where are you?")
    assert shown(editor.calls(quick)[0]) == f"```text\n{other}\n/.dockerenv\n```"
    assert (editor.said(session=quick), editor.said(session=busy)) == ("Hi", "")
    assert [len(containers_of(docker, folder)) for folder in (workspace, other)] == [1, 1]

    editor.process.stdin.close()
    await editor.process.wait()
    await asyncio.gather(turn, return_exceptions=True)
    assert not running(sleep)
    await until(lambda: not containers_of(docker, workspace) + containers_of(docker, other), 10)


@pytest.mark.extended
async def test_set_up_shows_its_output_and_is_tried_again_and_hosts_are_asked_for(
    start, model, bwrap, workspace
):
    setup = "echo installing; until [ -e go ]; do sleep 0.02; done; test -e mended"
    editor = await start("--sandbox", "bwrap", "--setup", setup)
    session = await editor.new()
    turn = asyncio.create_task(editor.say(session, "Go"))
    await until(lambda: editor.calls() and "\ninstalling" in shown(editor.calls()[0]))
    (workspace / "go").touch()
    with pytest.raises(RequestError, match="installing"):
        await turn
    assert editor.calls()[0]["status"] == "failed"

    (workspace / "mended").touch()
    model.will(calling(shell("git ls-remote https://git.example.invalid/x")), "Refused")
    editor.answers = ["no"]
    await editor.say(session, "Go")
    ((asked, options),) = editor.asked
    assert asked.title == "Reach `git.example.invalid:443`"
    assert options[1].name == "Always allow in this project"
    assert [c["status"] for c in editor.calls() if c["title"] == asked.title] == ["failed"]
    editor.process.terminate()
    assert await editor.process.wait() == 0


def test_stdout_holds_only_the_protocol_whatever_else_prints(cli, model, workspace):
    noisy = """
import os, agent.cli.main, agent.core.agent as core
announce = core.Agent.announce
def loudly(session):
    print("from a library", flush=True)
    os.system("echo from a child; cat")
    announce(session)
core.Agent.announce = loudly
agent.cli.main.main()
"""
    cli.program = [cli.program[0], "-c", noisy]
    process = cli.start("acp", *cli.endpoint, *UNSANDBOXED)

    def exchange(request):
        process.stdin.write(request)
        process.stdin.flush()
        while "method" in (message := json.loads(process.stdout.readline())):
            pass
        return message

    assert exchange(b"not JSON\n")["error"]["code"] == -32700
    assert exchange(line(1, "initialize", protocolVersion=99))["result"]["protocolVersion"] == 1
    assert exchange(line(2, "session/teleport"))["error"]["code"] == -32601
    session = exchange(line(3, "session/new", cwd=str(workspace), mcpServers=[]))["result"]
    model.will("Hi")
    prompt = [{"type": "text", "text": "Half a pair: \ud83d"}]
    answer = exchange(line(4, "session/prompt", sessionId=session["sessionId"], prompt=prompt))
    assert answer["result"]["stopReason"] == "end_turn"
    finished = cli.finish(process, line(5, "initialize", protocolVersion=1))
    assert (finished.code, finished.events[-1]["id"]) == (0, 5)
    assert finished.stderr == "from a library\nfrom a child\n"


@pytest.mark.extended
def test_a_message_that_is_too_long_is_refused_and_the_next_is_answered(cli):
    long = line("p-1", "session/prompt", sessionId="a", prompt="x" * 33 * 2**20)
    finished = cli("acp", stdin=long + line(2, "initialize", protocolVersion=1).rstrip())
    refusal, answer = finished.events
    assert refusal["id"] == "p-1" and "32 MiB" in refusal["error"]["message"]
    assert answer["id"] == 2 and "result" in answer


def test_without_an_editor_it_says_what_it_is_for(cli):
    finished = cli.finish(cli.start("acp", stdin=subprocess.DEVNULL), stdin=None)
    assert finished.code == 2 and "Add it to your editor's agents" in finished.stderr


def test_the_editors_mcp_servers_take_the_usual_shape():
    pair, url, warnings = [{"name": "A", "value": "b"}], "https://mcp.example.invalid", []
    servers = [
        schema.McpServerStdio(name="git", command="/bin/server", args=["-v"], env=pair),
        schema.HttpMcpServer(name="docs", url=url, headers=pair),
        schema.SseMcpServer(name="old", url=url, headers=[]),
        object(),
    ]
    assert mcp_settings(servers, warnings.append) == {
        "git": {"command": "/bin/server", "args": ["-v"], "env": {"A": "b"}},
        "docs": {"url": url, "headers": {"A": "b"}},
        "old": {"type": "sse", "url": url, "headers": {}},
    }
    assert len(warnings) == 1 and "is left out" in warnings[0]


async def test_an_editors_mcp_server_is_used_and_ends_with_its_session(start, model):
    editor = await start("--mode", "ask")
    server = schema.McpServerStdio(name="plain", **ON_HOST, env=[{"name": "GIVEN", "value": "yes"}])
    session = await editor.new(mcp_servers=[server])
    spawn = call("mcp__plain__spawn", command=(sleep := unique_sleep()))
    model.will(calling(call("mcp__plain")), calling(spawn), "Done")
    editor.answers = ["once"]
    await editor.say(session, "Go")
    assert [c["status"] for c in editor.calls()] == ["completed"] * 2
    assert sleep in editor.asked[0][0].content[0].content.text
    await until(lambda: running(sleep))
    assert running(sleep)[0].environ()["GIVEN"] == "yes"
    await editor.agent.close_session(session)
    await until(lambda: not running(sleep), 10)
