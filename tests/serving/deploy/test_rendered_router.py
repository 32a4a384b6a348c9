"""The real router, started by the rendered command, in front of scripted replicas."""

import os

import httpx
import pytest
import yaml

from rigs.script import Reply
from rigs.scripted_model import ScriptedModel
from tests.harness import wait_until
from tests.serving.deploy import rendering
from tests.serving.deploy.rendering import AUTHORISED, KEY, PINNED, rendered, running
from tests.support.ports import free_port

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
NAME = "kimi-k3.1-pro"


@pytest.fixture
def replicas():
    with ScriptedModel(KEY, strict=False) as one, ScriptedModel(KEY, strict=False) as two:
        for replica in (one, two):
            about = {"model_path": NAME, "served_model_name": NAME, "is_generation": True}
            replica.pages = {"/server_info": about, "/model_info": about, "/ready": {}}
            replica.pages["/health"] = {}
            replica.pages["/models"] = {"data": [{"id": NAME, "owned_by": "sglang"}]}
            replica.check_key = lambda headers: None  # SGLang's probes need no key.
            replica.improvise = lambda _: Reply("Hi")
        yield one, two


def test_it_has_the_replicas_key_keeps_sessions_and_survives_a_restart(
    cli, replicas, tmp_path, model
):
    _, files = rendered(cli, "--gpu", "b300", "--count", 8, "--replicas", 2, *PINNED)
    service, port = yaml.safe_load(files["compose.yaml"])["services"]["router"], free_port()
    assert "KIMI_SERVE_KEY" in service["environment"] and b"smg==" in files["Dockerfile"]
    flags = service["entrypoint"][3:-2]
    kubernetes = rendering.manifests(files)["Deployment"][0]["spec"]["template"]["spec"]
    everywhere = [word.replace("127.0.0.1", "0.0.0.0") for word in flags]
    assert kubernetes["containers"][0]["command"][-len(flags) :] == everywhere
    assert " ".join(flags).encode() in files["serve.sbatch"]

    command = rendering.on_loopback(service["entrypoint"][:-2], port, free_port())
    command = ["localhost" if word == "127.0.0.1" else word for word in command]  # As --host may.
    command += [replica.url.removesuffix("/v1") for replica in replicas]
    env = os.environ | {"KIMI_SERVE_KEY": KEY, "PYTHONPATH": rendering.router_path()}
    # The replicas are found only if it leaves the machine's web proxy aside.
    env |= dict.fromkeys(("HTTP_PROXY", "all_proxy"), model.url.removesuffix("/v1"))
    env |= {"NO_PROXY": "", "no_proxy": ""}

    def ask(session, headers=AUTHORISED):
        body = {"model": NAME, "messages": [{"role": "user", "content": session}], "stream": True}
        url = f"http://127.0.0.1:{port}/v1/chat/completions"
        headers = headers | {"x-session-id": session}
        return httpx.post(url, json=body, headers=headers, trust_env=False, timeout=60).status_code

    for start in ("first", "second"):
        with running(command, tmp_path / "log", env=env) as router:
            wait_until(lambda: rendering.healthy_replicas(port) == 2, 120)
            assert [ask(f"{start} {n}") for _ in range(3) for n in range(6)] == [200] * 18
            assert ask("stranger", headers={}) == 401 and KEY not in str(router.cmdline())
    one, two = ({r.body["messages"][0]["content"] for r in each.requests} for each in replicas)
    assert len(one) + len(two) == 12
    sent = {r.headers["authorization"] for each in replicas for r in each.requests}
    assert sent == {f"Bearer {KEY}"} and KEY not in (tmp_path / "log").read_text()
