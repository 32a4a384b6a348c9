"""Weights and the token are where `huggingface_hub` has them.

It reads the environment when it is imported, so each case is a process of its own.
"""

import json
import os
import struct
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.harness import write_files

COMMIT = "a" * 40
CACHED = "models--moonshotai--Kimi-K3.1-Pro"
PREFLIGHT = """
from serving.launch.preflight import check_weights
from tests.serving.plans import make_plan, plan_inputs
print(*check_weights(make_plan(plan_inputs())))
"""
PIN = "from serving import weights; print(weights.pin('some/model', None, '--revision'))"
IN_A_CONTAINER = """
from serving.launch.prepare import _in_a_container
from serving.launch.server import LaunchSpec
from tests.serving.plans import make_plan, plan_inputs
spec = LaunchSpec(arguments=[], environment={}, model="m", context=1, host="::1", port=1, key=None)
launch = _in_a_container(spec, make_plan(plan_inputs()))
print(launch.environment["HF_TOKEN"], "dummy" in str(launch.container_options))
"""


@pytest.fixture
def run(tmp_path):
    def running(code, **variables):
        own = {"HOME": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
        command = [sys.executable, "-c", code]
        done = subprocess.run(command, env=own | variables, capture_output=True, text=True)
        return (done.stdout + done.stderr).strip()

    return running


@pytest.fixture
def hub():
    """Serves a private repository, which only the saved token opens."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            allowed = self.headers["Authorization"] == "Bearer dummy-saved"
            self.send_response(200 if allowed else 401)
            if allowed:
                self.send_header("x-repo-commit", COMMIT)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("variables", "cache"),
    [
        ({}, ".cache/huggingface/hub"),
        ({"HUGGINGFACE_HUB_CACHE": "~/old"}, "old"),
        ({"HF_HOME": "~/hf"}, "hf/hub"),
        ({"HF_HUB_CACHE": "$HOME/new", "HUGGINGFACE_HUB_CACHE": "~/old"}, "new"),
    ],
)
def test_preflight_finds_cached_weights(run, tmp_path, variables, cache):
    assert "Fetch them first" in run(PREFLIGHT, **variables)
    header = json.dumps({"w": {"data_offsets": [0, 4]}}).encode()
    folder = tmp_path / cache / CACHED
    write_files(folder, {"refs/main": COMMIT, f"snapshots/{COMMIT}/README.md": ""})
    shard = folder / "snapshots" / COMMIT / "model.safetensors"
    shard.write_bytes(struct.pack("<Q", len(header)) + header + b"data")
    assert run(PREFLIGHT, **variables) == ""


@pytest.mark.extended
def test_the_saved_token_opens_a_private_repository(run, hub, tmp_path):
    variables = {"HF_ENDPOINT": hub, "HF_HOME": "~/hf"}
    assert "Cannot look up" in run(PIN, **variables)
    write_files(tmp_path, {"hf/token": "dummy-saved\n"})
    assert run(PIN, **variables) == COMMIT
    for name in ("HF_TOKEN", "HF_HUB_OFFLINE", "HF_HUB_DISABLE_IMPLICIT_TOKEN"):
        assert "Cannot look up" in run(PIN, **variables, **{name: "1"})


def test_a_token_that_cannot_be_read_gets_a_remedy(run, hub, tmp_path):
    (tmp_path / "hf/token").mkdir(parents=True)
    assert "Run `hf auth login` again" in run(PIN, HF_ENDPOINT=hub, HF_HOME="~/hf")


def test_a_container_gets_the_saved_token_but_not_in_its_arguments(run, tmp_path):
    write_files(tmp_path, {".cache/huggingface/token": "dummy-saved"})
    assert run(IN_A_CONTAINER) == "dummy-saved False"
