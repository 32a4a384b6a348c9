"""Work that outlives the daemon, and the rules that keep it from starting by itself."""

import asyncio
import json
import os
import signal
import time

import psutil
import pytest
from msgspec.structs import replace

from agent.daemon.registry import Registry
from agent.daemon.restart import prepare_restart
from agent.daemon.variables import describe_variables, rebuild_environment
from agent.errors import UsageError
from agent.protocol.client import stop_daemon
from agent.protocol.methods import Open
from agent.storage.log import read_log
from agent.storage.records import TurnEnded, TurnStarted, UserMessage
from agent.storage.unfinished import (
    UnfinishedWork,
    queued_texts,
    read_unfinished,
    write_unfinished,
)
from rigs.daemon_client import Client, until
from rigs.script import Reply, call, calling
from tests.harness import shell, tool_replies, write_files
from tests.support.jobs import WAITS_FOR_BUILD
from tests.support.turns import prompts

pytestmark = pytest.mark.anyio
HANGS = calling(shell("echo ran >> runs; sleep 300"))
KEY = "sk-9fQ2xLw7Tz4Rb8Nc3Vd6Hj1K"


def log_of(home):
    (path,) = home.sessions.glob("*/*.jsonl")
    return path


def endings(home):
    return [r.status for r in read_log(log_of(home)).records if isinstance(r, TurnEnded)]


async def status_of(home):
    client = await Client.connect(home)
    try:
        return await client.daemon.call("daemon.status")
    finally:
        client.daemon.close()


async def leave(client, home):
    """Returns the daemon's process, once it knows that the client has gone."""
    await client.call("detach")
    client.daemon.close()
    return psutil.Process((await status_of(home))["pid"])


@pytest.fixture
def at_work(join, model, workspace, home):
    async def begun(*later, **flags):
        model.will(HANGS)
        client = await join(flags=flags)
        for text in ("One", *later):
            await client.call("send", text=text)
        await until((workspace / "runs").exists)
        return client

    return begun


async def start(cli, *options, **more):
    return (await asyncio.to_thread(cli, "daemon", "start", *options, **more)).stdout


def has_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    "how",
    ["stop", *(pytest.param(h, marks=pytest.mark.extended) for h in ("kill", "term", "power"))],
)
async def test_the_cut_task_goes_on_and_then_the_queue(at_work, cli, model, home, workspace, how):
    daemon = await leave(await at_work("Two", "Three", max_steps=7), home)
    workers = daemon.children()
    if how == "stop":
        await stop_daemon(home)
    elif how == "power":
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for process in (daemon, *workers):
                process.send_signal(number)
    else:
        daemon.send_signal(signal.SIGKILL if how == "kill" else signal.SIGTERM)
    await until(lambda: has_gone(daemon))
    assert queued_texts(log_of(home), read_log(log_of(home)).records) == ["Two", "Three"]
    model.will("One is done", "Two is done", "Three is done")
    assert "Going on with" in await start(cli)
    await until(lambda: endings(home).count("done") == 3)
    first, going_on, *rest = prompts(model.requests[-1])
    assert (first, rest) == ("One", ["Two", "Three"]) and "restart" in going_on
    assert tool_replies(model.requests[-1])[0].startswith("Interrupted")
    assert (workspace / "runs").read_text() == "ran\n"
    turns = [r for r in read_log(log_of(home)).records if isinstance(r, TurnStarted)]
    assert turns[-1].options["max_steps"] == 7
    await until(lambda: not log_of(home).with_suffix(".queue").exists())


@pytest.mark.extended
async def test_being_away_and_a_new_budget_outlast_a_restart(at_work, cli, model, home):
    client = await at_work("Two", "Three", budget=50)
    await client.call("budget", budget=1)
    await client.call("away")
    await stop_daemon(home)
    model.will(calling(call("ask", question="Which?")), "One is done")
    model.will(Reply("Two is done", usage=(1000, 1000, 99_980)))
    await start(cli)
    await until(lambda: read_unfinished(log_of(home)).state == "held")
    assert tool_replies(model.requests[-1])[-1].startswith("The user is away")
    assert queued_texts(log_of(home), read_log(log_of(home)).records) == ["Three"]


@pytest.mark.extended
async def test_stopped_work_stays_stopped_when_a_client_starts_the_daemon(at_work, join, home, cli):
    session = (await at_work("Two")).session
    await stop_daemon(home)
    assert "Going on" not in await start(cli, "--no-resume")
    assert (await status_of(home))["sessions"] == []
    client = await join(resume=session)
    await until(lambda: client.of("session") and not client.of("activity")[-1]["busy"])
    assert client.of("activity")[-1]["queued"] == ["Two"] and endings(home) == ["interrupted"]


@pytest.mark.extended
async def test_a_queue_that_the_user_interrupted_stays_held(at_work, join, home, cli, model):
    client = await at_work("Two")
    await client.call("interrupt")
    daemon = await leave(client, home)
    daemon.kill()
    await until(lambda: has_gone(daemon))
    assert "Going on" not in await start(cli)
    assert read_unfinished(log_of(home)).state == "held" and len(model.requests) == 1


@pytest.mark.extended
async def test_no_key_is_stored_and_work_waits_without_it(at_work, cli, home, join, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", KEY)
    session = (await at_work(f"Use {KEY}", env=["SHOP_TOKEN"])).session
    await stop_daemon(home)
    stored = log_of(home).with_suffix(".queue")
    assert KEY not in stored.read_text() and stored.stat().st_mode & 0o077 == 0
    monkeypatch.delenv("SHOP_TOKEN")
    assert "without the value of SHOP_TOKEN" in await start(cli)
    client = await join(resume=session)
    await until(lambda: any("SHOP_TOKEN that" in n["text"] for n in client.of("notice")))
    assert len((await client.call("unqueue"))["messages"]) == 1 and not stored.exists()


@pytest.mark.extended
async def test_a_task_that_keeps_crashing_its_worker_is_given_up(at_work, home, model, workspace):
    daemon = await leave(await at_work("Two"), home)
    model.will(HANGS, HANGS, HANGS)
    for runs in range(1, 5):
        await until(lambda n=runs: (workspace / "runs").read_text().count("ran") == n)
        daemon.children()[0].kill()
    await until(lambda: read_unfinished(log_of(home)).state == "held")
    assert "3 restarts" in read_unfinished(log_of(home)).reason and len(model.requests) == 4


@pytest.mark.extended
@pytest.mark.parametrize("said_so", [True, False])
async def test_a_terminal_left_open_does_not_hold_the_work_after_a_crash(
    at_work, home, model, said_so
):
    client = await at_work("Two", away_after=3600 if said_so else 0.05)
    if said_so:
        await client.call("away")
    model.will("One is done", "Two is done")
    psutil.Process((await status_of(home))["pid"]).children()[0].kill()
    await until(lambda: endings(home).count("done") == 2)


@pytest.mark.extended
async def test_trust_does_not_pass_to_settings_that_changed_before_the_first_task(
    join, model, home, workspace, cli
):
    write_files(workspace, {".kimi-agent/config.toml": 'allow_hosts = ["a.invalid"]'})
    client = await join(trust=True)
    await client.wait_for("session")
    write_files(workspace, {".kimi-agent/config.toml": 'network = "full"'})
    model.will(HANGS)
    await client.call("send", text="One")
    await until((workspace / "runs").exists)
    await stop_daemon(home)
    assert "own settings have changed" in " ".join((await start(cli)).split())


@pytest.mark.extended
@pytest.mark.parametrize("keep_alive", [3600, 0])
async def test_a_model_that_waited_for_a_job_is_woken_unless_it_was_ended_on_purpose(
    join, model, home, cli, keep_alive
):
    model.will(*WAITS_FOR_BUILD)
    client = await join(flags={"job_keep_alive": keep_alive})
    await client.turn()
    await until(lambda: not client.of("activity")[-1]["busy"])
    (worker,) = psutil.Process((await status_of(home))["pid"]).children()
    await leave(client, home)
    if not keep_alive:
        await until(lambda: has_gone(worker))
        assert read_unfinished(log_of(home)) is None
        return
    await stop_daemon(home)
    model.will("Built again")
    assert "Going on with" in await start(cli)
    await until(lambda: endings(home) == ["done", "done"])
    assert "ended the job" in prompts(model.requests[-1])[-1]


@pytest.fixture
def cut(agent, model, home, workspace):
    """A session with one finished turn, whose stored work says that it was still running."""
    model.will("Done")
    agent.run("One")
    work = UnfinishedWork(
        version=1,
        workspace=bytes(workspace),
        state="working",
        time=time.time(),
        current=UserMessage("One"),
        queue=(UserMessage("Two"),),
        memory={"settings": {}},
    )
    write_unfinished(agent.log_path, work)
    return work


@pytest.mark.parametrize(("marks", "left"), [(0, ["Two"]), (1, ["One", "Two"])])
def test_a_task_runs_once_wherever_the_crash_fell(cut, agent, home, marks, left):
    write_unfinished(agent.log_path, replace(cut, turn_marks=marks))
    assert prepare_restart(home, agent.log_path, {})
    assert [message.text for message in read_unfinished(agent.log_path).queue] == left


@pytest.mark.parametrize("what", ["hours ago", "Another command", "own settings"])
def test_what_happened_since_can_hold_the_work(cut, agent, home, model, workspace, what):
    if what == "hours ago":
        write_unfinished(agent.log_path, replace(cut, time=cut.time - 13 * 3600))
        os.utime(agent.log_path, (0, cut.time - 13 * 3600))
    elif what == "Another command":
        model.will("Done")
        agent.run("Other", again=True)
    else:
        (workspace / ".kimi-agent").mkdir()
        (workspace / ".kimi-agent/config.toml").write_text('network = "full"\n')
    with pytest.raises(UsageError, match=what):
        prepare_restart(home, agent.log_path, {})
    assert prepare_restart(home, agent.log_path, {}) is None
    assert queued_texts(agent.log_path, read_log(agent.log_path).records) == ["Two"]


async def test_a_client_that_comes_while_the_work_is_judged_keeps_its_options(
    cut, agent, home, workspace
):
    write_unfinished(agent.log_path, replace(cut, restarts=3))
    registry = Registry(home, lambda: None)
    registry.take_up(stopped_too=False)
    session = await registry.open(Open(str(workspace), {"mode": "plan"}, latest=True))
    assert "3 restarts" in (await registry.taken_up())[0]["reason"]
    assert session.options.settings == {"mode": "plan"} and not session.running


async def test_work_that_cannot_go_on_is_told_to_the_stopped_hook(cut, agent, home, tmp_path):
    hook = f'[[hooks]]\nevent = "stopped"\nhost = true\ncommand = "cat > {tmp_path}/told"'
    write_files(home.config, {"config.toml": hook})
    write_unfinished(agent.log_path, replace(cut, restarts=3))
    registry = Registry(home, lambda: None)
    registry.take_up(stopped_too=False)
    await registry.taken_up()
    told = json.loads((tmp_path / "told").read_text())
    assert "3 restarts" in told["reason"] and (told["status"], told["queued"]) == ("error", 1)


def test_the_new_daemons_environment_widens_nothing():
    client = {"KIMI_AGENT_MODE": "ask", "DB": "test", "SAME": "x"}
    daemon = {"KIMI_AGENT_NETWORK": "full", "DB": "live", "SAME": "x", "MOONSHOT_API_KEY": KEY}
    kept = describe_variables(client, ["DB", "UNSET"], "salt")
    assert rebuild_environment(kept, daemon, "salt") == {"KIMI_AGENT_MODE": "ask", "SAME": "x"}
    assert kept.needed == ("DB",)


def test_work_waits_for_the_exceptions_to_its_proxy_too():
    client = {"https_proxy": "http://proxy.invalid", "NO_PROXY": "model.invalid"}
    assert describe_variables(client, [], "salt").needed == ("NO_PROXY", "https_proxy")


@pytest.mark.parametrize("content", ['{"version": 2}', '{"version": 1, "que'])
async def test_a_newer_or_damaged_file_is_named_and_left(cut, agent, join, model, content):
    (stored := agent.log_path.with_suffix(".queue")).write_text(content)
    model.will("Fine")
    client = await join(latest=True)
    await client.wait_for("session")
    assert (await client.turn())["text"] == "Fine" and stored.read_text() == content
    assert any(str(stored) in notice["text"] for notice in client.of("notice"))


def test_deleting_a_session_deletes_its_queue(cut, agent, cli):
    log = agent.log_path
    assert cli("sessions", "delete", log.stem).code == 0 and not any(log.parent.iterdir())
