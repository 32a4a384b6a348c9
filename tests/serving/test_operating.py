"""Preflight, logs, metrics and checks. test_serve.py runs them against real SGLang."""

import json
import re
import signal
import socket
import struct
import subprocess
import sys
from dataclasses import replace

import pytest

from rigs.script import Reply, call, calling, http_error
from serving import weights
from serving.errors import ServingError
from serving.launch import entry, preflight
from serving.launch.log import cause_of_failure, stage_of
from serving.operate.status import ServerMetrics, advice
from serving.plan.planner import make_plan
from tests.harness import write_files
from tests.serving.plans import plan_inputs


def test_up_lists_every_problem_and_starts_nothing(cli, workspace, home):
    header = json.dumps({"w": {"data_offsets": [0, 4]}}).encode()
    shard = struct.pack("<Q", len(header)) + header + b"data"
    index = json.dumps({"weight_map": {name: name for name in "abcd"}})
    write_files(
        workspace / "w",
        {"model.safetensors.index.json": index, "a": shard, "b": shard[:-1], "c": "x"},
    )
    with socket.create_server(("127.0.0.1", 0)) as taken:
        options = [
            "--gpu",
            "h200",
            "--count",
            16,
            "--weights",
            "w",
            "--port",
            taken.getsockname()[1],
        ]
        assert "--node-rank from 0 to 1" in cli("serve", "up", *options).stderr
        finished = cli("serve", "up", *options, "--head", "127.0.0.1", env={"PATH": "/nowhere"})
    problems = (
        "shows 0 GPUs",
        "has no SGLang",
        "b (cut short), c (damaged), d (missing)",
        "in use",
    )
    assert finished.code == 2 and all(problem in finished.stderr for problem in problems)
    assert not home.settings_file.exists() and "No server is running" in cli("serve", "down").stdout
    assert "needs a key" in cli("serve", "up", *options, "--host", "0.0.0.0").stderr
    assert cli("serve", "up", "--gpu", "h200", "--count", 8).code == 1


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("up --gpu b300 --count 8 --no-preflight --python ./absent", "Correct --python"),
        ("up --gpu b300 --count 8 --node-rank 1", "has one node"),
        ("up --gpu h200 --count 16 --replicas 2", "serve render --replicas"),
        ("up --gpu b300 --count 8 --replicas 2", "the plan needs 16"),
        ("restart", "No fleet is running"),
        ("restart --router --replica 1", "not both"),
        ("plan --gpu b300 --count 8 --hourly-cost nan", "not a number"),
        ("plan --gpu b300 --count 8 --tuned absent", "Correct the path"),
        ("tune --out .", "Correct the path"),
        ("experts --seconds nan", "not a number"),
        ("check --depth 1000M", "1 to 1M"),
    ],
)
def test_bad_input_gets_a_remedy(cli, command, said):
    local = ["--weights", "w", "--no-speculation"] if command.startswith("up") else []
    finished = cli("serve", *command.split(), *local)
    assert finished.code == 2 and said in finished.stderr


def test_gpus_of_the_wrong_kind_or_in_use_are_named():
    found = preflight.parse_nvidia(
        "NVIDIA H200, 143771, 1\nNVIDIA H100, 81559, 0\nNVIDIA H200, 143771, 90000\n"
    )
    wrong, busy = preflight.judge_gpus(found, 3, "h200", plan_inputs().gpu.memory)
    assert wrong.startswith("GPU 1 (NVIDIA H100)") and busy.startswith("GPU 2 has 94 GB in use")


def test_links_need_an_active_port(tmp_path):
    for state, problems in (("1: DOWN", 1), ("4: ACTIVE", 0)):
        write_files(tmp_path, {"mlx5_0/ports/1/state": state})
        assert (
            len(list(preflight.check_links(make_plan(plan_inputs()), 1, "127.0.0.1", tmp_path)))
            == problems
        )


def test_the_log_gives_progress_and_the_first_cause():
    log = (
        "ImportError: optional\n[TP0] Load weight begin.\n"
        "Multi-thread loading shards:  42% Completed | 40/96\n"
        "[TP3] Scheduler hit an exception: Traceback (most recent call last):\n"
        "torch.OutOfMemoryError: CUDA out of memory.\n\nEOFError: the pipe closed\n"
    )
    assert stage_of(log) == "Loading the weights: 42%"
    assert cause_of_failure(log) == (
        "torch.OutOfMemoryError: CUDA out of memory.\nPlan a shorter --context."
    )


def test_down_stops_a_server_that_the_last_release_started(cli, home):
    log = home.state.resolve() / "serve/server.log"
    stored = {"version": 1, "url": "http://127.0.0.1:9", "model": "m", "context": 8192}
    stored |= {"log": str(log), "admin_key": "a", "key": None, "container": None}
    write_files(log.parent, {"server.json": json.dumps(stored | {"replaced_settings": {}})})
    with log.open("w") as file, subprocess.Popen(["sleep", "100"], stderr=file) as server:
        assert "Stopped the server" in cli("serve", "down").stdout
        assert server.wait() == -signal.SIGTERM


@pytest.mark.parametrize("host", ["127.0.0.1", "0.0.0.0"])
def test_sglang_uses_a_web_proxy_for_downloads_but_not_for_itself(tmp_path, host):
    asks = (
        "from urllib.request import proxy_bypass\n"
        "print([bool(proxy_bypass(name)) for name in ('127.0.0.1:1', 'own.test', 'hub.test')])"
    )
    write_files(tmp_path, {"sglang/__init__.py": "", "sglang/launch_server.py": asks})
    env = {"PYTHONPATH": str(tmp_path), "KIMI_SERVE_KEY": "dummy-secret"}
    env |= {"HTTP_PROXY": "http://proxy.test", "NO_PROXY": "own.test"}
    command = [sys.executable, "-P", entry.__file__, "--host", host]
    assert subprocess.check_output(command, env=env, text=True) == "[True, True, False]\n"


def test_a_command_that_preflight_cannot_use_is_logged(tmp_path, caplog):
    caplog.set_level("INFO", "serving")
    for python in ([str(tmp_path / "absent")], ["sh", "-c", "echo broken >&2; exit 3"]):
        (problem,) = preflight.check_sglang(python)
        assert "has no SGLang" in problem
    assert "No such file" in caplog.messages[0] and caplog.messages[1] == "sh exited with 3: broken"


@pytest.mark.parametrize(
    ("token", "logged"), [("dummy-secret", "(HTTP "), ("dummy-secret-é", "UnicodeEncodeError")]
)
def test_a_failed_look_up_is_logged_without_the_token(
    model, tmp_path, monkeypatch, caplog, token, logged
):
    caplog.set_level("INFO", "serving")
    monkeypatch.setenv("HF_ENDPOINT", model.url)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(ServingError, match="--revision"):
        weights.pin("some/model", None, "--revision")
    assert logged in caplog.text and "dummy-secret" not in caplog.text


@pytest.mark.parametrize(
    ("changes", "setting"),
    [
        ({}, None),
        ({"state_use": 0.99}, "Raise --mamba-full-memory-ratio, or plan for a shorter --typical"),
        ({"cache_use": 0.99}, "a longer --typical"),
        ({"cache_use": 0.99}, "Lower --mamba-full-memory-ratio"),
        ({"cache_use": 0.99, "state_use": 0.99, "hit_rate": 0.2}, "--hicache-ratio"),
        ({"hit_rate": 0.2}, "serve warm"),
        ({"queued": 9}, "Raise --max-running-requests"),
        ({"retracted": 3}, "Lower --max-running-requests"),
    ],
)
def test_status_names_the_setting_to_change(changes, setting):
    healthy = ServerMetrics(
        requests=100,
        hit_rate=0.9,
        cache_use=0.3,
        state_use=0.3,
        running=2,
        queued=0,
        retracted=0,
        first_token_mean=1.0,
        first_token_p95=2.0,
    )
    found = advice(replace(healthy, **changes))
    assert [setting in text for text in found] == ([True] if setting else [])


def test_check_passes_a_model_that_behaves(cli, model):
    """The script must read the questions, since each run makes new ones."""
    scripted = model.answer

    def answer(request):
        last = request.body["messages"][-1]
        if request.body.get("tools") and last["role"] == "user":
            model.will(calling(call("read", path='src/a "b".py')))
        else:
            code = re.search(r"\d{6}|$", str(last["content"])[:100])[0]
            model.will(f"{code} red green blue yellow black")
        return scripted(request)

    model.answer = answer
    finished = cli("serve", "check", model.url, "--speed", 2, "--json")
    (report,) = finished.events
    assert finished.code == 0 and [check["passed"] for check in report["checks"]] == [True] * 6
    assert report["speed"]["output_tokens_per_second"] > 0


def test_check_names_the_flag_for_each_failure(cli, model):
    poor = Reply("<|open|>think", reasoning="", usage=(1000, 0, 5), pieces=1)
    model.will(*[poor] * 3, http_error(400, "invalid_request_error", "no images"), *[poor] * 4)
    finished = cli("serve", "check", model.url)
    flags = (
        "stream-interval",
        "reasoning-parser",
        "tool-call-parser",
        "language-model-only",
        "enable-cache-report",
        "context-length",
    )
    assert (finished.code, finished.stdout.count("FAIL")) == (1, 6)
    assert all(f"--{flag}" in finished.stdout for flag in flags)
    model.key = "right"
    assert "KIMI_SERVE_KEY" in cli("serve", "check", model.url).stderr
