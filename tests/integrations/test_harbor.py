"""Real Harbor runs the example task in a local image. Only the model is scripted."""

import json
import os
import shutil
import subprocess
import uuid
from pathlib import Path

import pytest

from agent.sandbox.backends.docker.image import DEFAULT_IMAGE
from rigs.script import call, calling

HARBOR = os.environ.get("HARBOR")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(600),
    pytest.mark.skipif(not HARBOR, reason="Set HARBOR to Harbor's executable: see docs/harbor.md."),
]

INTEGRATION = Path(__file__).parents[2] / "integrations/harbor"
KEY = "sk-harbor-test-0123456789"
FIX = call("shell", command="sed -i s/GRETING/GREETING/ greeter.py")
SERVE = call("shell", command="python3 greeter.py", background=True)
REPLY_COST = (100 * 2 + 900 * 0.2 + 20 * 10) / 1e6


@pytest.fixture(scope="module")
def image(docker):
    tag = f"kimi-agent-harbor-test:{uuid.uuid4().hex[:12]}"
    context = INTEGRATION / "example/environment"
    base = {"BASE": DEFAULT_IMAGE}
    steps = list(docker.build(str(context), tag, buildargs=base, rm=True, decode=True))
    assert "error" not in steps[-1], steps
    yield tag
    docker.remove_image(tag)


@pytest.fixture
def task(image, tmp_path):
    folder = shutil.copytree(INTEGRATION / "example", tmp_path / "example")
    with (folder / "task.toml").open("a") as settings:
        settings.write(f'docker_image = "{image}"\n')
    return folder


@pytest.fixture
def harbor(task, model, tmp_path):
    # The scripted model listens on the host's loopback.
    network = tmp_path / "network.yaml"
    network.write_text("services: {main: {network_mode: host}}")
    model.key = KEY

    def run(*options, has_url=True, **variables):
        command = [
            *(HARBOR, "run", "--yes", "--path", task, "--agent", "kimi_harbor:KimiAgent"),
            *("--model", "moonshot/kimi-k3.1-pro"),
            *(("--base-url", model.url) if has_url else ()),
            *("--extra-docker-compose", network, "--jobs-dir", tmp_path / "jobs", *options),
        ]
        env = os.environ | (variables or {"KIMI_AGENT_API_KEY": KEY})
        env |= {"PYTHONPATH": str(INTEGRATION), "HARBOR_TELEMETRY": "0"}
        env |= {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}
        done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)
        output = done.stdout + done.stderr
        results = list(tmp_path.glob("jobs/*/*/result.json"))
        assert len(results) == 1, output
        logs = [path for path in (tmp_path / "jobs").rglob("*") if path.is_file()]
        assert KEY not in output and not [log for log in logs if KEY.encode() in log.read_bytes()]
        return json.loads(results[0].read_text())

    return run


def assert_spent(trial, replies):
    spent = trial["agent_result"]
    tokens = [spent[f"n_{kind}_tokens"] for kind in ("input", "cache", "output")]
    assert tokens == [1000 * replies, 900 * replies, 20 * replies]
    assert spent["cost_usd"] == pytest.approx(REPLY_COST * replies)


def test_solves_the_task_and_leaves_its_server_up(harbor, model, task):
    instruction = "--help 'a' \"b\" $(exit 1) `false` $HOME \\n é\nEOF\nFix the greeter."
    (task / "instruction.md").write_text(instruction)
    model.will(calling(FIX, SERVE), calling(call("shell", command="env")), "It is up.")
    trial = harbor("--effort", "max")

    assert trial["exception_info"] is None
    assert trial["verifier_result"]["rewards"] == {"reward": 1}
    assert_spent(trial, replies=3)
    assert trial["agent_result"]["metadata"] == {"status": "done", "usage_estimated": False}
    assert trial["agent_info"]["version"] != "unknown"
    body = model.requests[-1].body
    assert (body["model"], body["reasoning_effort"]) == ("kimi-k3.1-pro", "max")
    assert any(instruction in message["content"] for message in body["messages"][:3])
    seen = body["messages"][-1]["content"]
    assert "GREETING=hello from the image" in seen
    assert KEY not in seen and "/installed-agent" not in seen


def test_a_timeout_stops_the_agent_and_reports_what_it_spent(harbor, model, task):
    # If this command outlived the agent, it would spoil the reward.
    spoil = "until [ -e /tests/test.sh ]; do sleep 0.01; done; rm greeter.sock"
    model.will(calling(FIX, SERVE), calling(call("shell", command=spoil)))
    trial = harbor("--agent-timeout-multiplier", "0.06")

    assert trial["exception_info"]["exception_type"] == "AgentTimeoutError"
    assert trial["verifier_result"]["rewards"] == {"reward": 1}
    assert trial["agent_result"]["metadata"]["status"] == "interrupted"
    assert_spent(trial, replies=2)


def test_an_ordinary_user_in_an_image_with_no_working_folder(harbor, model, task):
    settings = task / "task.toml"
    text = settings.read_text().replace("[agent]", '[agent]\nuser = "nobody"')
    settings.write_text(text + 'workdir = "/"\n')
    model.will(calling(call("shell", command='echo "$(id -un) in $PWD"')), "Done.")

    assert harbor()["exception_info"] is None
    assert "nobody in /tmp" in model.requests[-1].body["messages"][-1]["content"]


def test_a_killed_agent_reports_what_it_spent(harbor, model):
    kill = "kill -KILL $(cat /installed-agent/kimi-agent/pid)"
    model.will(calling(FIX), calling(call("shell", command=kill)))
    trial = harbor()

    assert trial["exception_info"]["exception_type"] == "NonZeroAgentExitCodeError"
    assert trial["agent_result"]["metadata"]["status"] == "killed"
    assert_spent(trial, replies=2)


@pytest.mark.parametrize("limit", ["max_steps=1", "max_cost=0.0001"])
def test_a_limit_ends_the_run_and_the_work_is_graded(harbor, model, limit):
    model.will(calling(FIX))
    trial = harbor("--ak", limit, "--api-key-name", "OTHER_KEY", OTHER_KEY=KEY)

    assert trial["exception_info"] is None
    assert trial["verifier_result"]["rewards"] == {"reward": 0}
    assert trial["agent_result"]["metadata"]["status"] == "limit"
    assert_spent(trial, replies=1)


def test_no_key_is_a_credentials_error(harbor):
    # Without a key for Moonshot, the agent stops before it sends anything.
    trial = harbor(has_url=False, MOONSHOT_API_KEY="")

    assert trial["exception_info"]["exception_type"] == "AgentAuthenticationError"


def test_moonshots_key_is_not_sent_to_another_server(harbor, model):
    trial = harbor(MOONSHOT_API_KEY=KEY)

    assert trial["exception_info"]["exception_type"] == "AgentAuthenticationError"
    assert [request.headers.get("authorization") for request in model.requests] == [None]
