"""The daemon's life, listeners and handling of bad frames."""

import asyncio
import json
import os
import plistlib
import shutil
import socket
import stat
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import agent
from agent.protocol.client import connect_if_running
from agent.protocol.wire import encode
from agent.storage.paths import Home, is_locked
from rigs.daemon_client import Client, until
from rigs.script import calling
from tests.harness import shell, tool_replies, wait_until
from tests.support.skipping import unavailable
from tests.support.turns import UNTIL_GO

pytestmark = pytest.mark.anyio
HELLO = encode(id=0, method="hello", params={"protocol": 1})


def status(cli):
    return json.loads(cli("daemon", "status", "--json").stdout)


def exchange(address, data):
    with socket.socket(socket.AF_INET if isinstance(address, tuple) else socket.AF_UNIX) as link:
        link.connect(address)
        link.sendall(data)
        link.shutdown(socket.SHUT_WR)
        return [json.loads(line) for line in link.makefile("rb")]


def test_racing_clients_start_one_daemon_which_listens_only_on_a_private_socket(cli, daemon, home):
    assert not status(cli)["running"]
    racers = [cli.start("daemon", "start") for _ in range(3)]
    assert len({cli.finish(process).stdout for process in racers}) == 1
    listeners = psutil.Process(status(cli)["pid"]).net_connections("all")
    assert {entry.laddr for entry in listeners} - {""} == {str(home.socket)}
    assert [stat.S_IMODE(p.stat().st_mode) for p in (home.socket, home.socket.parent)] == [
        0o600,
        0o700,
    ]
    assert "Stopped" in cli("daemon", "stop").stdout and not home.socket.exists()


async def test_the_socket_is_out_of_the_sandboxs_reach(join, model, home, tmp_path, isolated_kind):
    model.will(calling(shell(f"ls {tmp_path}; test -e {home.socket} || echo hidden")), "Done")
    client = await join(flags={"sandbox": isolated_kind, "mounts": [str(tmp_path)]})
    await client.turn()
    assert tool_replies(model.requests[-1]) == ["home\nproject\nhidden"]


def test_a_deep_home_gets_a_short_socket_that_is_hidden_too(tmp_path):
    home = Home(*[tmp_path / ("x" * 120)] * 3)
    assert len(str(home.socket)) < 100 and home.socket.parent in home.private_folders


async def test_after_a_workers_crash_the_session_resumes_from_its_log(join, model, workspace):
    model.will(calling(shell("echo ran >> runs; sleep 60")), "Resumed")
    client = await join()
    await client.call("send", text="Go")
    await until((workspace / "runs").exists)
    process = psutil.Process((await client.daemon.call("daemon.status"))["pid"])
    process.children()[0].kill()
    await client.wait_for("failure")
    client = await join(resume=client.session, after=client.frames[-1]["seq"])
    assert (await client.wait_for("result"))["status"] == "interrupted"
    assert client.of("reset") and client.of("user")[0]["text"] == "Go"
    assert (await client.turn())["text"] == "Resumed"
    assert tool_replies(model.requests[-1])[0].startswith("Interrupted")
    assert (workspace / "runs").read_text() == "ran\n"


@pytest.mark.extended
async def test_it_exits_when_idle_but_not_during_a_turn(join, home, model, workspace, monkeypatch):
    monkeypatch.setenv("KIMI_AGENT_DAEMON_IDLE", "0.5")
    model.will(calling(UNTIL_GO), "Done")
    client = await join()
    await client.call("send", text="Go")
    await client.wait_for("tool_call")
    client.daemon.close()
    await asyncio.sleep(1)
    assert home.socket.exists()
    (workspace / "go").touch()
    await until(lambda: not is_locked(home.daemon / "lock"))
    assert len(model.requests) == 2


async def test_after_an_upgrade_it_finishes_the_turn_then_replaces_itself(
    join, home, model, workspace, tmp_path, monkeypatch
):
    installed = tmp_path / "installed/agent"
    shutil.copytree(Path(agent.__file__).parent, installed)
    monkeypatch.setenv("PYTHONPATH", str(installed.parent))
    model.will(calling(UNTIL_GO), "Finished")
    client = await join()
    await client.call("send", text="Go")
    await client.wait_for("tool_call")
    (installed / "__init__.py").write_text('__version__ = "99.0.0"\n')
    before = await (await Client.connect(home)).daemon.call("daemon.status")
    assert before["upgrading"] and before["version"] == agent.__version__
    (workspace / "go").touch()
    await client.daemon.listening
    assert (client.of("result")[0]["text"], client.stopped_for) == ("Finished", "upgrade")
    async with asyncio.timeout(60):  # The socket is there a moment before it listens.
        while not (successor := await connect_if_running(home)):
            await asyncio.sleep(0.02)
    assert (await successor.call("daemon.status"))["version"] == "99.0.0"


def test_status_and_stop_reach_a_daemon_that_was_reinstalled(daemon, cli, tmp_path, monkeypatch):
    installed = tmp_path / "installed/agent"
    shutil.copytree(Path(agent.__file__).parent, installed)
    monkeypatch.setenv("PYTHONPATH", str(installed.parent))
    assert cli("daemon", "start").code == 0
    (installed / "__init__.py").touch()
    assert json.loads(cli("daemon", "status", "--json").stdout)["running"]
    assert cli("daemon", "stop").stdout == "Stopped the daemon.\n"


async def test_bad_frames_get_errors_and_harm_no_other_client(join, home, model):
    model.will("Unharmed")
    client = await join()
    send = {"session": client.session, "text": 5}
    frames = {
        b"nonsense\n": -32700,
        b"\xff\xfe\x00\n": -32700,
        b"[" * 100_000 + b"\n": -32700,
        b"[1]\n": -32600,
        b'{"id": {}, "method": "hello"}\n': -32600,
        b'{"method": 5}\n': -32600,
        b"x" * 33 * 2**20 + b"\n": -32600,
        encode(id=1, method="nothing"): -32601,
        encode(id=2, method="session.open", params={"workspace": "relative"}): -32602,
        encode(id=3, method="session.open", params={"workspace": "/a\0"}): -32602,
        encode(id=4, method="session.open", params={"workspace": "/missing"}): 2,
        encode(id=5, method="session.send", params={"session": "*"}): 2,
        encode(id=6, method="start"): -32601,
        encode(id=7, method="session.send", params=send): -32602,
    }
    last = encode(id="last", method="daemon.status")
    _, *replies = await asyncio.to_thread(
        exchange, str(home.socket), HELLO + b"".join(frames) + last
    )
    assert [reply["error"]["code"] for reply in replies if "error" in reply] == [*frames.values()]
    assert [reply["id"] for reply in replies if "result" in reply] == ["last"]
    assert (await client.turn())["text"] == "Unharmed"


def test_the_handshake_comes_first_and_the_port_needs_its_token(cli, daemon, home):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = taken.getsockname()
        refused = cli("daemon", "start", "--port", address[1])
        assert refused.code == 2 and "Cannot listen on port" in refused.stderr
    cli("daemon", "start", "--port", address[1])
    ask = encode(id=1, method="daemon.status")
    early, newer = exchange(
        str(home.socket), ask + encode(id=2, method="hello", params={"protocol": 2})
    )
    assert "Send hello" in early["error"]["message"] and "protocol 1" in newer["error"]["message"]
    token = home.daemon / "token"
    greeting = encode(id=0, method="hello", params={"protocol": 1, "token": token.read_text()})
    for opening in (HELLO, ask, b"POST / HTTP/1.1\r\n"):
        assert ["error" in reply for reply in exchange(address, opening + greeting + ask)] == [True]
    assert exchange(address, greeting + ask)[1]["result"]["port"] == address[1]
    assert stat.S_IMODE(token.stat().st_mode) == 0o600


def test_units_start_this_installation(cli, daemon, home, tmp_path):
    odd = {"KIMI_AGENT_HOME": str(tmp_path / '50% "a"'), "XDG_CONFIG_HOME": str(tmp_path)}
    cli("daemon", "unit", "systemd", "--install", env=odd)
    unit = (tmp_path / "systemd/user/kimi-agent.service").read_text()
    assert f'Environment="KIMI_AGENT_HOME={tmp_path}/50%% \\"a\\""' in unit
    job = plistlib.loads(cli("daemon", "unit", "launchd").stdout.encode())
    with subprocess.Popen(job["ProgramArguments"], env=job["EnvironmentVariables"]) as process:
        wait_until(home.socket.exists)
        assert status(cli)["stays"]
        process.terminate()
    assert process.returncode == 0


@pytest.fixture
def desktop():
    """A real message bus, on which the test plays the notification server."""
    if sys.platform != "linux" or not all(map(shutil.which, ("dbus-daemon", "notify-send"))):
        unavailable("There is no dbus-daemon or notify-send.")
    from tests.daemon.desktop import notification_server

    with notification_server() as (address, received):
        yield address, received


async def test_the_desktop_is_told_unless_somebody_is_looking(desktop, join, model):
    address, received = desktop
    model.will("Watched", calling(shell("echo <b>")), "-u A & B")
    environment = {**os.environ, "DBUS_SESSION_BUS_ADDRESS": address}
    client = await join(flags={"mode": "ask", "notifications": True}, environment=environment)
    await client.call("focus", focused=True)
    await client.turn()
    await client.call("focus", focused=False)
    await client.call("send", text="Again")
    await until(lambda: received)
    await client.call("answer", approval=client.of("approval")[0]["approval"], answer="no")
    await until(lambda: len(received) == 2)
    assert received == [
        ("project: approval needed", "shell echo &lt;b&gt;"),
        ("project: done", "-u A &amp; B"),
    ]


async def test_the_desktop_hears_a_goals_verdict_and_not_the_models_word(desktop, join, model):
    address, received = desktop
    model.will("Done!", calling(shell("touch made")), "Done now.")
    environment = {**os.environ, "DBUS_SESSION_BUS_ADDRESS": address}
    client = await join(flags={"notifications": True}, environment=environment)
    assert (await client.call("goal", command="test -f made"))["state"] == "met"
    await until(lambda: received)
    assert received == [("project: goal met", "`test -f made` passes on a clean copy.")]
