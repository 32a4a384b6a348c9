"""Background jobs with no client: they keep their session and the daemon, for a time."""

import os
import shutil
import signal
from pathlib import Path

import psutil
import pytest

import agent
from agent.storage.paths import is_locked
from rigs.daemon_client import Client, until
from rigs.script import calling
from tests.harness import running, unique_sleep
from tests.support.jobs import BUILD, WAITS_FOR_BUILD, in_background, told

pytestmark = pytest.mark.anyio


async def leave_after_a_turn(client):
    await client.turn()
    await until(lambda: not client.of("activity")[-1]["busy"])
    await client.call("detach")


async def open_sessions(client):
    return [entry["session"] for entry in (await client.daemon.call("daemon.status"))["sessions"]]


async def test_a_job_goes_on_with_no_client_and_its_end_wakes_the_model(
    join, home, model, workspace, monkeypatch
):
    monkeypatch.setenv("KIMI_AGENT_DAEMON_IDLE", "2")
    model.will(*WAITS_FOR_BUILD, "The build failed")
    client = await join()
    await leave_after_a_turn(client)
    assert await open_sessions(client) == [client.session]
    client.daemon.close()
    (workspace / "go").touch()
    await until(lambda: not is_locked(home.daemon / "lock"))  # Nothing keeps it any more.
    assert "Job 1 ended with exit code 3" in told(model.requests[-1])
    back = await join(resume=client.session)
    assert (await back.wait_for("job_ended"))["exit_code"] == 3
    assert (await back.wait_for("message", 3))["text"] == "The build failed"


@pytest.mark.usefixtures("forked_daemon")
@pytest.mark.parametrize("seconds", [0, 0.2])
async def test_jobs_end_when_their_time_is_up_and_both_are_told(join, home, model, seconds):
    sleep = unique_sleep()
    model.will(calling(in_background(sleep)), "Started", "Hello")
    client = await join(flags={"job_keep_alive": seconds})
    await leave_after_a_turn(client)
    (log,) = home.sessions.glob("*/*.jsonl")
    await until(lambda: not (is_locked(log) or running(sleep)))
    back = await join(resume=client.session)
    assert (await back.wait_for("job_ended"))["ending"] == "closed"
    await back.call("send", text="Hello")
    await until(lambda: len(model.requests) == 3)
    assert "Job 1 was still running, and was ended" in told(model.requests[-1])


@pytest.mark.usefixtures("forked_daemon")
async def test_a_job_that_a_crash_took_is_named(join, model):
    model.will(calling(in_background(unique_sleep())), "Started", "Hello")
    client = await join()
    await client.turn()
    (worker,) = psutil.Process((await client.daemon.call("daemon.status"))["pid"]).children()
    os.kill(worker.pid, signal.SIGKILL)
    await client.wait_for("failure")
    await client.call("send", text="Hello")
    await until(lambda: len(model.requests) == 3)
    assert (await client.wait_for("job_ended"))["ending"] == "lost"
    assert "Job 1 is gone" in told(model.requests[-1])


@pytest.mark.extended
async def test_an_upgrade_waits_for_a_job(join, home, model, workspace, tmp_path, monkeypatch):
    installed = shutil.copytree(Path(agent.__file__).parent, tmp_path / "installed/agent")
    monkeypatch.setenv("PYTHONPATH", str(installed.parent))
    model.will(calling(in_background(BUILD)), "Started")
    client = await join()
    await leave_after_a_turn(client)
    (installed / "__init__.py").write_text('__version__ = "99.0.0"\n')
    newer = await Client.connect(home)
    assert (await newer.daemon.call("daemon.status"))["upgrading"]
    assert await open_sessions(newer) == [client.session]
    (workspace / "go").touch()
    await until(lambda: client.stopped_for == "upgrade")
    await until(home.socket.exists)
    assert '"ending":"exited"' in next(home.sessions.glob("*/*.jsonl")).read_text()
