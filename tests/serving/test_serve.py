"""Real SGLang on the CPU, through `kimi-agent serve`. Its environment is installed once."""

import asyncio
import json
import signal
import socket
from pathlib import Path

import httpx
import psutil
import pytest

from agent.cli.serve.probe import shared_request
from agent.config.credentials import saved_key
from rigs.docker_engine import CACHE
from serving.cpu.environment import ensure_environment
from serving.launch.processes import server_processes
from tests.harness import UNSANDBOXED, wait_until, write_files

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]
# A small window caps the reply: these models rarely stop by themselves.
BRIEFLY = ("--max-steps", 1, "--context-window", 1024, "--json")


@pytest.fixture(scope="module")
def sglang_python():
    return ensure_environment(CACHE / "sglang", print)


@pytest.fixture
def up(cli, home, sglang_python):
    home.cache.mkdir(parents=True)
    (home.cache / "sglang").symlink_to(CACHE / "sglang")

    def started(*options, code=0, env=None):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        finished = cli("serve", "up", "--port", port, "--dev", *options, timeout=900, env=env)
        assert finished.code == code, finished.stderr
        started.url = f"http://127.0.0.1:{port}"
        return finished

    yield started
    cli("serve", "down")


def processes(home):
    return [psutil.Process(pid) for pid in server_processes(str(home.state / "serve/server.log"))]


def test_smollm2_answers_the_agent_until_it_is_down(up, cli, home):
    cli("config", "set", "model", "earlier")
    up("smollm2", env={"KIMI_SERVE_KEY": "dummy-secret"})
    assert (
        saved_key(home, up.url) == "dummy-secret"
        and httpx.get(f"{up.url}/v1/models").status_code == 401
    )
    server = processes(home)
    assert not any("dummy-secret" in word for process in server for word in process.cmdline())
    listeners = {c.laddr.ip for p in server for c in p.net_connections() if c.status == "LISTEN"}
    assert (
        listeners == {"127.0.0.1"}
        and "dummy-secret" not in (home.state / "serve/server.log").read_text()
    )
    answered = cli("run", "Say hello.", *UNSANDBOXED, *BRIEFLY, timeout=600).result
    assert answered["steps"] == 1 and answered["usage"]["input"] > 100
    options = ["--depth", 200, "--max-output", 16, "--json"]
    checks = {
        c["name"]: c["passed"]
        for c in cli("serve", "check", *options, timeout=600).events[0]["checks"]
    }
    assert [checks[name] for name in ("streaming", "cached tokens", "reasoning", "images")] == [
        True,
        True,
        False,
        False,
    ]
    assert "running at" in up("smollm2", code=2).stderr
    min(server, key=lambda process: process.pid).kill()  # Its workers are now orphans.
    cli("serve", "down")
    assert processes(home) == []
    failed = cli("run", "Hello", *UNSANDBOXED, env={"MOONSHOT_API_KEY": "unused"})
    assert failed.code == 4 and "127.0.0.1" in failed.stderr and "serve up" in failed.stderr
    cli("serve", "down", "--forget")
    assert (
        cli("config", "get", "model").stdout == "earlier\n"
        and "base_url" not in home.settings_file.read_text()
    )


def test_a_failed_start_names_its_cause_and_leaves_nothing(up, home):
    finished = up("smollm2", "--", "--no-such-flag", code=4)
    assert "unrecognized arguments: --no-such-flag" in finished.stderr
    assert processes(home) == [] and not home.settings_file.exists()


def first_request(cli, prompt):
    process = cli.start("run", prompt, *UNSANDBOXED, *BRIEFLY)
    return cli.finish(process, timeout=600).result["usage"]


def logprobs(url, tokens):
    request = {"input_ids": tokens, "return_logprob": True}
    request["sampling_params"] = {"max_new_tokens": 4, "temperature": 0}
    meta = httpx.post(f"{url}/generate", json=request, timeout=600).json()["meta_info"]
    return meta["cached_tokens"], [entry[0] for entry in meta["output_token_logprobs"]]


@pytest.mark.long_serving
def test_tiny_k31_reuses_a_warmed_prefix_and_serves_with_a_placement(
    up, cli, home, workspace, monkeypatch
):
    monkeypatch.chdir(workspace)
    write_files(workspace, {"AGENTS.md": "Keep every function short. " * 60})
    up("tiny-k3.1", "--tp", 2, "--ep", 2, "--record-experts")
    _, body = asyncio.run(shared_request({}, False))
    body["messages"].append({"role": "user", "content": "What does the cart do?"})
    question = httpx.post(
        f"{up.url}/v1/tokenize", json=body | {"stream": False, "stream_options": None}
    ).json()["tokens"]
    cached, cold = logprobs(up.url, question)
    admin = json.loads((home.state / "serve/server.json").read_text())["admin_key"]
    httpx.post(
        f"{up.url}/flush_cache?timeout=30", headers={"Authorization": f"Bearer {admin}"}, timeout=60
    ).raise_for_status()

    recording = cli.start("serve", "experts", "--seconds", 600, "--redundant", 2, "--json")
    assert b"Recording" in recording.stderr.readline()
    wait_until(
        lambda: "/start_expert_distribution_record" in (home.state / "serve/server.log").read_text()
    )
    (warmed,) = cli("serve", "warm", "--json", timeout=600).events
    whole_pages = warmed["prefix_tokens"] // 64 * 64
    assert cached == 0 and warmed["cached_tokens"] == whole_pages > 500
    assert logprobs(up.url, question) == (whole_pages, pytest.approx(cold, abs=1e-4))
    assert first_request(cli, "Why is the sky blue?")["cached"] == whole_pages
    # That session ran on for pages, which costs a prefix its state unless the tree forks there.
    assert logprobs(up.url, question[:-9] + [7] * 9)[0] == whole_pages
    (status,) = cli("serve", "status", "--json").events
    assert status["hit_rate"] > 0.3 and status["first_token_mean"] > 0 and status["state_use"] > 0
    recording.send_signal(signal.SIGINT)
    (placed,) = cli.finish(recording).events
    assert placed["moves"] > 0 and placed["balance_after"] >= placed["balance_before"]

    cli("serve", "down")
    up("tiny-k3.1", "--tp", 2, "--ep", 2, "--placement", "placement.json", "--record-experts")
    assert "another --out" in cli("serve", "experts").stderr
    assert logprobs(up.url, question) == (0, pytest.approx(cold, abs=1e-4))


@pytest.mark.long_serving
def test_tuned_kernels_give_the_references_logprobs(up, cli, home):
    prefix, log = list(range(1000, 1140)), home.state / "serve/server.log"
    prompt = [*prefix, *range(5000, 5010)]  # Longer than the indexer's top-k.
    up("tiny-k3.1")
    _, expected = logprobs(up.url, prompt)
    assert "kimi-agent kernels" not in log.read_text()
    assert "running at" in cli("serve", "tune", "--dev").stderr
    cli("serve", "down")

    (tuned,) = cli("serve", "tune", "--dev", "--json", timeout=600).events
    results = tuned["tuning"]["results"]
    assert len(results) == 6 and all(r["error"] < 0.01 and r["sglang_seconds"] for r in results)
    for result in results:  # Which is faster must not decide what this test covers.
        result["sglang_seconds"] = 2 * result["seconds"]
    Path(tuned["file"]).write_text(json.dumps(tuned["tuning"]))
    for interpret, module in (("0", "cpu"), ("1", "gpu")):
        assert (
            "7 hooks are live" in up("tiny-k3.1", env={"KIMI_SERVING_INTERPRET": interpret}).stderr
        )
        # The first saves the state at token 128, inside a prefill. The second resumes from it.
        assert logprobs(up.url, prompt) == (0, pytest.approx(expected, abs=1e-4))
        assert logprobs(up.url, prompt) == (128, pytest.approx(expected, abs=1e-4))
        for result in results:
            assert f"{result['kernel']} runs in serving.kernels.{module}" in log.read_text()
        cli("serve", "down")

    refused = up("tiny-k3.1", code=4, env={"SGLANG_PLUGINS": "another"})
    assert "leaves out kimi_agent" in refused.stderr and processes(home) == []


@pytest.mark.long_serving
def test_sglang_caches_a_pack_across_sessions_and_edits(up, cli, workspace):
    files = {
        f"m{n}.py": "".join(f"def f{n}_{i}(x):\n    return x + {i}\n" for i in range(20))
        for n in range(6)
    }
    write_files(workspace, files)
    up("tiny-k3.1")
    options = ("--pack", "--pack-tokens", 2000)
    (warmed,) = cli("serve", "warm", "--json", *options, timeout=600).events
    assert warmed["prefix_tokens"] > 2000
    write_files(workspace, {"m3.py": files["m3.py"].replace("x + 7", "x - 7")})
    # The window leaves room for only a short reply.
    limits = ("--max-steps", 1, "--context-window", 2900, "--json")
    usage = cli("run", "Explain f3_7.", *UNSANDBOXED, *options, *limits, timeout=600).result[
        "usage"
    ]
    print(warmed, usage)
    assert (
        usage["cached"] >= warmed["prefix_tokens"] - 64
        and usage["input"] > warmed["prefix_tokens"] + 50
    )
