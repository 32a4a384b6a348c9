"""The rendered files on a real Kubernetes API server and a real Prometheus.

They need `etcd`, `kube-apiserver`, `kubectl` and `prometheus` on the PATH, and in KIMI_TEST_CRDS a
folder with the definitions of LeaderWorkerSet and ComputeDomain.
"""

import contextlib
import json
import math
import os
import shutil

import httpx
import pytest
import yaml

from rigs.docker_engine import CACHE
from serving.cpu.environment import ensure_environment
from serving.cpu.models import launch_settings
from serving.launch import entry
from serving.plan.hardware import GPUS
from tests.harness import wait_until
from tests.serving.deploy import rendering
from tests.serving.deploy.cluster import api_server
from tests.serving.deploy.rendering import AUTHORISED, KEY, PINNED, get, rendered, running
from tests.support.ports import free_port

pytestmark = [pytest.mark.slow, pytest.mark.long_serving, pytest.mark.timeout(1800)]
APPLY = ["apply", "--namespace", "team", "--validate=strict"]
SMALLEST = {"h100": 32, "h200": 16, "b200": 16, "b300": 8, "gb300": 8, "mi355x": 8}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    definitions = os.environ.get("KIMI_TEST_CRDS")
    if not (definitions and all(map(shutil.which, ("etcd", "kube-apiserver", "kubectl")))):
        pytest.skip("It needs etcd, kube-apiserver, kubectl and KIMI_TEST_CRDS.")
    with api_server(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.kubectl("create", "--filename", definitions)
        listing = ["get", "leaderworkersets,computedomains"]
        wait_until(lambda: not cluster.kubectl(*listing, check=False).returncode, 120)
        yield cluster


def pod(template, name):
    metadata = template["metadata"] | {"name": name}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}


@pytest.mark.parametrize("options", ["", "--replicas 3", "--storage-class a --weights /w"])
@pytest.mark.parametrize("gpu", GPUS)
def test_every_recipe_passes_a_strict_dry_run(cluster, cli, gpu, options):
    hardware = ["--gpu", gpu, "--count", SMALLEST[gpu], "--base-image", "base", *options.split()]
    found = rendering.manifests(rendered(cli, *hardware, "--format", "kubernetes", *PINNED)[1])
    dry_run = [*APPLY, "--dry-run=server", "--warnings-as-errors", "--filename"]
    for name in ("kubernetes.yaml", "kubernetes-weights.yaml"):
        cluster.kubectl(*dry_run, cli.workspace / "deploy" / name)
    # A definition checks only the shape of a pod, so each is also tried as a pod.
    for template in rendering.templates(found):
        cluster.kubectl(*dry_run, "-", given=pod(template, "trial"))
    (group,) = found["LeaderWorkerSet"]
    group["spec"]["leaderWorkerTemplate"]["sise"] = 1
    assert "unknown field" in cluster.kubectl(*dry_run, "-", given=group, check=False).stderr


class Trial:
    """Runs a rendered router, two SGLang replicas and Prometheus. The test plays the kubelet."""

    def __init__(self, cluster, cli, folder, stack):
        self.cluster, self.folder, self.stack = cluster, folder, stack
        self.port, self.router_port, self.metrics_port, self.web = (free_port() for _ in range(4))
        options = ["--gpu", "b300", "--count", 8, "--replicas", 2, "--port", self.port, *PINNED]
        _, self.files = rendered(cli, *options)
        self.deploy, self.found = cli.workspace / "deploy", rendering.manifests(self.files)
        cluster.kubectl(*APPLY, "--filename", self.deploy / "kubernetes.yaml")
        self.env = os.environ | {"KIMI_SERVE_KEY": KEY}

    def start(self, name, command, **variables):
        log = self.folder / f"{name}.log"
        return self.stack.enter_context(running(command, log, env=self.env | variables))

    def start_router(self):
        spec = self.found["Deployment"][0]["spec"]["template"]["spec"]
        token = self.cluster.kubectl("create", "token", "-n", "team", spec["serviceAccountName"])
        command = spec["containers"][0]["command"]
        return self.start(
            "router",
            rendering.on_loopback(command, self.router_port, self.metrics_port),
            KUBECONFIG=self.cluster.config("router", token.stdout.strip()),
            PYTHONPATH=rendering.router_path(),
        )

    def start_replica(self, host):
        python = ensure_environment(CACHE / "sglang", print)
        (self.folder / host).mkdir()
        flags, env = launch_settings("tiny-k3.1", python, CACHE / "models", self.folder / host)
        address = ["--host", host, "--port", self.port]
        return self.start(host, [python, "-I", entry.__file__, *flags, *address], **env)

    def announce(self, name, host):
        leader = rendering.templates(self.found)[0]
        path = leader["spec"]["containers"][0]["readinessProbe"]["httpGet"]["path"]
        wait_until(lambda: get(f"http://{host}:{self.port}{path}").is_success, 900)
        self.cluster.kubectl(*APPLY, "--filename", "-", given=pod(leader, name))
        ready = [{"type": "Ready", "status": "True"}]
        status = json.dumps({"status": {"phase": "Running", "podIP": host, "conditions": ready}})
        self.cluster.kubectl("patch", "pod", name, "-nteam", "--subresource=status", "-p", status)

    def start_prometheus(self, hosts):
        targets = [*(f"{host}:{self.port}" for host in hosts), f"127.0.0.1:{self.metrics_port}"]
        config = {
            "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
            "rule_files": [str(self.deploy / "alerts.yaml")],
            "scrape_configs": [{"job_name": "any", "static_configs": [{"targets": targets}]}],
        }
        (self.folder / "prometheus.yml").write_text(yaml.dump(config))
        flags = {
            "config.file": self.folder / "prometheus.yml",
            "storage.tsdb.path": self.folder / "series",
            "web.listen-address": f"127.0.0.1:{self.web}",
        }
        self.start("prometheus", ["prometheus", *(f"--{k}={v}" for k, v in flags.items())])

    def values(self, query):
        answer = get(f"http://127.0.0.1:{self.web}/api/v1/query", params={"query": query}).json()
        assert answer.get("status") != "error", answer
        found = [float(series["value"][1]) for series in answer.get("data", {}).get("result", [])]
        return [value for value in found if math.isfinite(value)]

    def has_data(self, query):
        found = bool(self.values(query))
        if not found:  # A rate needs a request between two scrapes.
            self.cached("ada")
        return found

    def raised(self, alert):
        return bool(self.values(f'ALERTS{{alertname="Kimi{alert}"}}'))

    def cached(self, session):
        body = {"model": "tiny-k3.1", "max_tokens": 4, "stream": True}
        body["messages"] = [{"role": "user", "content": f"{session} says hello " * 30}]
        answer = httpx.post(
            f"http://127.0.0.1:{self.router_port}/v1/chat/completions",
            json=body | {"stream_options": {"include_usage": True}},
            headers=AUTHORISED | {"x-session-id": session},
            trust_env=False,
            timeout=300,
        )
        usage = json.loads(answer.raise_for_status().text.split("data: ")[-2])["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"]


def test_the_router_finds_real_replicas_and_every_query_has_data(cluster, cli, tmp_path):
    if not shutil.which("prometheus"):
        pytest.skip("It needs prometheus.")
    hosts = {"kimi-0": "127.0.0.2", "kimi-1": "127.0.0.3"}
    with contextlib.ExitStack() as stack:
        trial = Trial(cluster, cli, tmp_path, stack)
        trial.start_prometheus(hosts.values())
        wait_until(lambda: trial.raised("NoRouter") and trial.raised("NoReplica"), 120)
        router = trial.start_router()
        wait_until(lambda: trial.raised("RouterHasNoReplica"), 120)
        replicas = [trial.start_replica(host) for host in hosts.values()]
        for name, host in hosts.items():
            trial.announce(name, host)
        wait_until(lambda: rendering.healthy_replicas(trial.router_port) == 2, 120)
        for session in ("ada", "bo"):
            assert trial.cached(session) == 0 < trial.cached(session)

        rules = yaml.safe_load(trial.files["alerts.yaml"])["groups"][0]["rules"]
        panels = json.loads(trial.files["dashboard.json"])["panels"]
        # An alert's last two words are its threshold, which a healthy fleet does not pass.
        queries = [rule["expr"].rsplit(" ", 2)[0] for rule in rules]
        queries += [target["expr"] for panel in panels for target in panel["targets"]]
        for query in queries:
            wait_until(lambda query=query: trial.has_data(query), 300)
            print(trial.values(query), query)
        outages = ("NoRouter", "NoReplica", "RouterHasNoReplica", "ReplicaDown", "RouterFails")
        wait_until(lambda: not any(map(trial.raised, outages)), 60)

        router.kill()
        router.wait()
        trial.start_router()
        wait_until(lambda: rendering.healthy_replicas(trial.router_port) == 2, 120)
        for process in [replicas[0], *replicas[0].children(recursive=True)]:
            process.kill()
        assert trial.cached("cy") == 0 < trial.cached("cy")
        wait_until(lambda: trial.raised("ReplicaDown"), 120)
        assert not trial.raised("NoReplica")
    assert not any(KEY in log.read_text() for log in tmp_path.glob("*.log"))
