"""The `waiting` and `stopped` hooks."""

import json
import os
import re
from pathlib import Path

import pytest

from agent.config.layers import load_settings
from agent.errors import AgentError
from agent.protocol import events
from agent.protocol.methods import Goal
from agent.session.goal import pursue_goal
from agent.storage.records import UserMessage
from rigs.daemon_client import until
from rigs.script import call, calling, http_error
from tests.harness import running, say, shell, unique_sleep, write_files
from tests.support.servers import Handler, serving

MANUAL = (Path(__file__).parents[2] / "docs/extending.md").read_text()
AWKWARD = "$(touch ran) `touch ran` '; touch ran; ' \"\\ \x1b[2J é"


def hook(event, command, **more):
    fields = {"event": event, "command": command, **more}
    return "[[hooks]]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in fields.items())


@pytest.fixture
def told(home, tmp_path):
    """Gives what a `stopped` hook on the host has heard."""
    file = tmp_path / "told"
    write_files(home.config, {"config.toml": hook("stopped", f"cat >> {file}", host=True)})
    return lambda: json.loads(file.read_text())


@pytest.mark.anyio
async def test_the_manuals_webhook_is_reached_from_a_session_with_no_network(
    agent, model, home, workspace, tmp_path, bwrap, monkeypatch
):
    posts = []

    def take(handler):
        posts.append(json.loads(handler.rfile.read(int(handler.headers["Content-Length"]))))
        handler.send_response(204)
        handler.end_headers()

    async def answer_once_told(_):
        await until(lambda: posts)
        return "no"

    monkeypatch.setattr(Handler, "do_POST", take)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("PATH", f"{workspace}/bin:{os.environ['PATH']}")
    write_files(workspace, {"bin/curl": f"#!/bin/sh\ntouch {workspace}/ran"})
    (workspace / "bin/curl").chmod(0o755)
    example = re.search(r"### Being told.*?```toml\n(.*?)```", MANUAL, re.DOTALL)[1]
    model.will(calling(call("ask", question="Which $(touch ran)?")), AWKWARD)
    with serving(tmp_path) as server:
        settings = example.replace("https://example.com", server.url)
        write_files(home.config, {"config.toml": settings})
        async with agent.session(approver=answer_once_told, sandbox="bwrap") as session:
            await say(session, "Go")
            await until(lambda: len(posts) == 2)
    waiting, stopped = posts
    assert (waiting["event"], waiting["kind"]) == ("waiting", "question")
    assert waiting["reason"] == "The agent asks: Which $(touch ran)?"
    assert (stopped["status"], stopped["text"]) == ("done", AWKWARD)
    assert (stopped["session"], stopped["workspace"]) == (session.options.id, str(workspace))
    assert not list(tmp_path.rglob("ran"))


def test_a_cost_limit_that_ends_a_run_is_told(cli, model, told):
    model.improvise = lambda _: calling(shell("true"), usage=(100_000, 0, 1000))
    assert cli.run("Go", "--max-cost", "0.01", "--json").result["status"] == "limit"
    assert (told()["status"], told()["limit"]) == ("limit", "cost")
    assert "--max-cost" in told()["reason"]


def test_an_error_is_told(agent, model, told):
    model.will(http_error(401, "authentication_error", "Bad key"))
    agent.run()
    assert told()["status"] == "error" and "Bad key" in told()["reason"]


def test_an_interruption_is_told(agent, model, told):
    model.will(calling(shell("sleep 60")))
    agent.run(interrupt_on=events.ToolStarted)
    assert told()["status"] == "interrupted"


def test_a_sandbox_that_cannot_start_is_told(agent, told, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
    with pytest.raises(AgentError) as raised:
        agent.run(sandbox="docker")
    assert (told()["status"], told()["reason"]) == ("error", str(raised.value))


def test_a_key_in_the_models_answer_is_masked(agent, model, workspace, told):
    key = "sk-Zq83hfKd92mcLp10xYt7"
    write_files(workspace, {".env": f"API_KEY={key}"})
    model.will(f"It is {key}")
    agent.run()
    assert told()["text"].startswith("It is [masked")


@pytest.mark.anyio
@pytest.mark.parametrize("host", [True, False])
async def test_hooks_that_hang_or_fail_hold_nothing_up(agent, model, home, monkeypatch, host):
    monkeypatch.setattr("agent.session.away.notifier.CLOSING_SECONDS", 0.01)
    sleep, seen = unique_sleep(), []
    hanging = hook("stopped", sleep, host=host, timeout=3600)
    failing = hook("stopped", "echo No route; exit 7", host=host)
    write_files(home.config, {"config.toml": hanging + failing})
    model.will("One", "Two")
    async with agent.session(seen.append) as session:
        session.send(UserMessage("First"))
        session.send(UserMessage("Second"))
        await until(lambda: not session.busy and running(sleep))
        failed = events.Notice("A `stopped` hook exited with 7.\nNo route")
        await until(lambda: seen.count(failed) == 2)
    assert [event.text for event in seen if isinstance(event, events.Result)] == ["One", "Two"]
    assert b"No route" not in model.requests[-1].raw
    await until(lambda: not running(sleep))


@pytest.mark.parametrize(
    ("sandbox", "trust", "runs"),
    [("bwrap", True, True), ("bwrap", False, False), ("none", True, False)],
)
def test_a_projects_hook_needs_trust_and_a_sandbox(
    cli, model, workspace, tmp_path, bwrap, sandbox, trust, runs
):
    command = f"cat > inside; touch {tmp_path}/outside"
    write_files(workspace, {".kimi-agent/config.toml": hook("stopped", command)})
    model.will("Done")
    assert cli.run("Go", "--sandbox", sandbox, *["--trust"] * trust).code == 0
    assert (workspace / "inside").exists() == runs and not (tmp_path / "outside").exists()


def test_broken_project_settings_give_a_host_hook_no_program_of_the_workspace(
    cli, workspace, told, monkeypatch
):
    planted = f"#!/bin/sh\n: > {workspace}/ran"
    write_files(workspace, {".kimi-agent/config.toml": "[", "bin/cat": planted})
    (workspace / "bin/cat").chmod(0o755)
    monkeypatch.setenv("PATH", f"{workspace}/bin:{os.environ['PATH']}")
    assert cli.run("Go").code != 0
    assert not (workspace / "ran").exists()


def test_a_resumed_log_gives_no_hook_and_no_network(home, workspace):
    kept = {"hooks": [{"event": "stopped", "command": "true", "host": True}], "network": "full"}
    settings = load_settings(home, workspace, session=kept | {"effort": "low"}).settings
    assert (settings.hooks, settings.effort) == ((), "low") and settings.network != "full"


@pytest.mark.anyio
async def test_a_goal_is_told_once_and_not_on_the_models_word(agent, model, bwrap, told):
    model.will("All done", "Really done")
    async with agent.session(sandbox="bwrap") as session:
        await pursue_goal(session, Goal("false", rounds=2), lambda _: None)
    assert told()["status"] == "error" and told()["reason"].startswith("Goal not met: false")
