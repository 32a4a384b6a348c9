"""The real launcher and the real router, before scripted replicas. The router is installed once."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
import pytest

from agent.protocol.events import Retrying, TextDelta
from rigs import scripted_replica
from rigs.docker_engine import CACHE
from serving import router
from serving.launch.fleet import install_router
from serving.launch.preflight import check_port
from serving.launch.processes import running, server_processes
from serving.launch.startup import answers
from serving.launch.state import ServerFolder
from tests.harness import UNSANDBOXED, say, wait_until
from tests.support.ports import free_port

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
KEY = "dummy-fleet-secret"
PLAN = ("--gpu", "b300", "--count", 8, "--weights", "w", "--no-speculation", "--no-preflight")
PATIENT = {"KIMI_AGENT_RETRY_DELAY": "0.2", "KIMI_AGENT_RETRY_TIMEOUT": "120"}


class Fleet:
    def __init__(self, cli, home, folder):
        self.cli, self.folder, self.cues = cli, ServerFolder(home.state / "serve"), folder / "cues"
        self.env = scripted_replica.install(folder / "site", self.cues)
        self.env |= {"KIMI_SERVE_KEY": KEY, "CUDA_VISIBLE_DEVICES": ""}

    @property
    def record(self):
        return self.folder.read()

    def serve(self, *arguments, **env):
        return self.cli("serve", *arguments, env=self.env | env, timeout=300)

    def up(self, *options):
        own = ("--replicas", 2, "--python", sys.executable, "--port", low_port())
        return self.serve("up", *PLAN, *own, *options)

    def held_run(self):
        """Starts the agent, and returns it with the number of the replica that has its request."""
        (self.cues / "hold").touch()
        run = self.cli.start("run", "Go", *UNSANDBOXED, "--json", env=PATIENT)
        wait_until(self.holders, seconds=90)
        return run, self.holders()[0]

    def holders(self):
        ports = [replica.launch["port"] for replica in self.record.replicas]
        return [n for n, port in enumerate(ports) if (self.cues / f"held-{port}").exists()]

    def finish(self, run):
        (self.cues / "hold").unlink()
        return self.cli.finish(run, timeout=200)

    def kill(self, part):
        for pid in running(part):
            os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not running(part))


def low_port():
    """Returns a port below those that connections are given, so none takes it during a restart."""
    ports = range(20000 + free_port() % 10000, 32000)
    return next(port for port in ports if not any(check_port("127.0.0.1", port)))


@pytest.fixture(scope="module")
def router_python():
    return install_router(CACHE / "router", print)


@pytest.fixture
def unstarted(cli, home, tmp_path, router_python):
    home.cache.mkdir(parents=True)
    (home.cache / "router").symlink_to(CACHE / "router")
    yield Fleet(cli, home, tmp_path)
    cli("serve", "down")


@pytest.fixture
def fleet(unstarted):
    started = unstarted.up()
    assert started.code == 0, started.stderr
    return unstarted


def ask(url, session, key=KEY, tools=None):
    body = {"model": scripted_replica.MODEL, "messages": [{"role": "user", "content": "Hello"}]}
    headers = {"Authorization": f"Bearer {key}", router.SESSION_HEADER: session}
    return httpx.post(
        f"{url}/v1/chat/completions",
        json=body | {"stream": True, "tools": tools},
        headers=headers,
        timeout=120,
        trust_env=False,
    )


def replica_of(response):
    return response.raise_for_status().headers["x-smg-routed-worker-id"]


def workers(record, url):
    admin = {"Authorization": f"Bearer {record.admin_key}"}
    return httpx.get(f"{url}/workers", headers=admin, trust_env=False).json()["workers"]


def test_a_fleet_is_private_and_every_command_covers_all_of_it(fleet, cli, home):
    record = fleet.record
    processes = [psutil.Process(pid) for pid in running(*record.parts)]
    gpus = {process.environ().get("CUDA_VISIBLE_DEVICES") for process in processes[1:]}
    assert gpus == {"0,1,2,3,4,5,6,7", "8,9,10,11,12,13,14,15"}
    listeners = [c for p in processes for c in p.net_connections() if c.status == "LISTEN"]
    assert {listener.laddr.ip for listener in listeners} == {"127.0.0.1"}
    assert [ask(part.url, "a", key="wrong").status_code for part in record.parts] == [401] * 3
    ordinary = {"Authorization": f"Bearer {KEY}"}
    assert httpx.get(f"{record.url}/workers", headers=ordinary).status_code == 401

    (warmed,) = cli("serve", "warm", "--json").events
    assert list(warmed["replicas"]) == [replica.url for replica in record.replicas]
    assert warmed["cached_tokens"] == warmed["prefix_tokens"] > 50
    (before,) = cli("serve", "status", "--json").events
    result = cli("run", "Go", *UNSANDBOXED, "--json").result
    assert result["status"] == "done" and result["usage"]["cached"] > 4 * warmed["prefix_tokens"]
    (after,) = cli("serve", "status", "--json").events
    counts = [[each["metrics"]["requests"] for each in s["replicas"]] for s in (before, after)]
    assert sorted(b - a for a, b in zip(*counts, strict=True)) == [0, 4]
    assert after["requests"] == sum(counts[1])

    elsewhere = {"KIMI_AGENT_HOME": str(home.state / "other")}
    assert "SGLANG_ADMIN_API_KEY" in fleet.serve("status", record.url, **elsewhere).stderr
    admin = elsewhere | {"SGLANG_ADMIN_API_KEY": record.admin_key}
    assert fleet.serve("status", record.url, "--json", **admin).events == [after]
    # The router lists its models whatever the key, so that is no proof of it.
    wrong = elsewhere | {"KIMI_SERVE_KEY": "dummy-wrong"}
    refused = fleet.serve("keys", "up", record.url, "--cert", "absent.pem", **wrong)
    assert refused.code == 2 and "Set KIMI_SERVE_KEY" in refused.stderr

    options = ("--developers", 4, "--seconds", 2, "--context", "2k", "--pauses", 0.001, "--json")
    (load,) = cli(
        "serve", "load", *options, "--speed", 0, "--first-token", 99, "--stall", 99
    ).events
    (only,) = load["rounds"]
    assert load["developers_held"] == 4 and only["cached_share"] > 0.95 * only["ideal_cached_share"]
    assert sum(replica["requests"] for replica in only["replicas"]) == only["requests"]

    logs = [Path(part.log).read_text() for part in record.parts]
    for text in (*logs, *(" ".join(process.cmdline()) for process in processes)):
        assert KEY not in text and record.admin_key not in text
    assert (fleet.folder.path / "server.json").stat().st_mode & 0o077 == 0
    assert "running at" in fleet.up().stderr
    fleet.kill(record)
    assert "running at" in fleet.up().stderr and "router is down" in cli("serve", "status").stdout
    assert fleet.serve("restart", "--router").code == 0 and replica_of(ask(record.url, "a"))
    assert "Stopped" in cli("serve", "down").stdout and running(*record.parts) == []
    assert "No fleet" in fleet.serve("restart").stderr


def test_sessions_stay_and_spread_evenly_over_two_routers(fleet, router_python):
    record, port = fleet.record, low_port()
    urls = [replica.url for replica in record.replicas]
    arguments = router.arguments(urls, host="127.0.0.1", port=port, metrics_port=free_port())
    keys = {router.KEY_VARIABLE: KEY, router.ADMIN_KEY_VARIABLE: record.admin_key}
    fronts = [record.url, f"http://127.0.0.1:{port}"]
    # Each session always takes the same router, as behind a proxy that hashes its header.
    sessions = {f"session-{number}": fronts[number % 2] for number in range(12)}
    tools = [{"type": "function", "function": {"name": "shell", "parameters": {"type": "object"}}}]
    (fleet.cues / "hold").touch()
    with (
        subprocess.Popen([router_python, "-I", router.__file__, *arguments], env=keys) as second,
        ThreadPoolExecutor(len(sessions)) as pool,
        httpx.Client(trust_env=False) as http,
    ):
        try:
            wait_until(lambda: answers(http, fronts[1] + router.LIVE_PATH))
            wait_until(lambda: sum(w["is_healthy"] for w in workers(record, fronts[1])) == 2)
            first = []
            for session, front in sessions.items():
                first.append(pool.submit(ask, front, session, tools=tools))
                wait_until(
                    lambda: sum(w["load"] for f in fronts for w in workers(record, f)) == len(first)
                )
            (fleet.cues / "hold").unlink()
            homes = [replica_of(future.result()) for future in first]
            assert Counter(homes) == dict.fromkeys(urls, 6)
            for _ in range(3):
                assert [replica_of(ask(f, session)) for session, f in sessions.items()] == homes
        finally:
            (fleet.cues / "hold").unlink(missing_ok=True)
            second.kill()


def test_a_replicas_death_fails_no_run_and_a_restart_brings_its_sessions_back(fleet, cli):
    record = fleet.record
    run, number = fleet.held_run()
    dead, other = record.replicas[number], record.replicas[1 - number]
    fleet.kill(dead)
    result = fleet.finish(run).result
    assert (result["status"], result["steps"]) == ("done", 4)
    status, warmed = cli("serve", "status"), cli("serve", "warm")
    assert status.code == 1 and f"serve restart --replica {number}" in status.stdout
    assert warmed.code == 1 and f"{dead.url} was not warmed" in warmed.stdout
    assert f"{other.url}: A new question" in warmed.stdout
    assert "from 0 to 1" in fleet.serve("restart", "--replica", 2).stderr

    # The dead one comes first, so one that cannot start never costs the fleet its last replica.
    survivor, failure = running(other), fleet.cues / f"fail-{8 * number}"
    failure.touch()
    failed = fleet.serve("restart")
    assert failed.code == 4 and "out of memory" in failed.stderr and running(other) == survivor
    failure.unlink()
    assert fleet.serve("restart", "--replica", number).code == 0 and running(other) == survivor
    assert replica_of(ask(record.url, result["session"])) == dead.url


def test_a_death_in_mid_reply_costs_the_agent_a_retry(fleet, agent):
    seen = Counter()

    def watch(event):
        seen[type(event)] += 1
        if type(event) is TextDelta and seen[TextDelta] == 1:
            fleet.kill(fleet.record.replicas[fleet.holders()[0]])

    async def run():
        flags = {"base_url": f"{fleet.record.url}/v1", "retry_delay": 0.2, "retry_timeout": 120}
        async with agent.session(watch, **flags) as session:
            return await say(session, "Go", is_last=True)

    (fleet.cues / "falter").touch()
    result = asyncio.run(run())
    assert (result.status, result.text) == ("done", "All is done.") and seen[Retrying] >= 1


def test_a_rolling_restart_fails_no_run(fleet):
    record = fleet.record
    earlier = running(*record.replicas)
    run, _ = fleet.held_run()
    restarted = fleet.serve("restart")
    assert restarted.code == 0, restarted.stderr
    result = fleet.finish(run).result
    assert (result["status"], result["steps"]) == ("done", 4)
    now = running(*record.replicas)
    assert len(now) == 2 and not set(now) & set(earlier)
    wait_until(lambda: [w["is_healthy"] for w in workers(record, record.url)] == [True, True])


def test_a_run_outlives_the_router_and_then_every_replica(fleet):
    record = fleet.record
    run, _ = fleet.held_run()
    fleet.kill(record)
    assert fleet.serve("restart", "--router").code == 0
    for replica in record.replicas:
        fleet.kill(replica)
    assert ask(record.url, "another").is_server_error
    assert fleet.serve("restart").code == 0
    assert fleet.finish(run).result["status"] == "done"


def test_a_fleet_that_cannot_start_names_the_cause_and_leaves_nothing(unstarted, home):
    def fails(*options):
        finished = unstarted.up(*options)
        logs = unstarted.folder.path.resolve().glob("*.log")
        assert finished.code and not any(server_processes(str(log)) for log in logs)
        assert not home.settings_file.exists()
        return finished.stderr

    assert "Correct --router-python" in fails("--router-python", "./absent")
    assert "Correct --python" in fails("--python", "./absent")
    assert "Install smg there" in fails("--router-python", sys.executable)
    (unstarted.cues / "fail-8").touch()
    assert "Replica 1 ended while starting: torch.OutOfMemoryError" in fails()
    assert json.loads((unstarted.folder.path / "server.json").read_text())["version"] == 2
