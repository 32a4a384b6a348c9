"""Renders deployments, and runs the real router as they describe it."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
import yaml

from rigs.docker_engine import CACHE
from serving import router

COMMIT = "ab" * 20
PINNED = ["--revision", COMMIT, "--draft-revision", COMMIT]
KEY = "dummy-secret"
AUTHORISED = {"Authorization": f"Bearer {KEY}"}
ROOT = Path(__file__).parents[3]


def rendered(cli, *options):
    finished = cli("serve", "render", *options, env={"KIMI_SERVE_KEY": KEY})
    assert finished.code == 0, finished.stdout + finished.stderr
    files = {path.name: path.read_bytes() for path in (cli.workspace / "deploy").iterdir()}
    assert not any(KEY.encode() in content for content in files.values())
    return finished.stdout, files


def manifests(files):
    """Returns the manifests by kind. Of two disruption budgets, the routers' is the second."""
    found = {}
    for name in ("kubernetes.yaml", "kubernetes-weights.yaml"):
        for manifest in yaml.safe_load_all(files[name]):
            found.setdefault(manifest["kind"], []).append(manifest)
    return found


def templates(found):
    group = found["LeaderWorkerSet"][0]["spec"]["leaderWorkerTemplate"]
    return group["leaderTemplate"], group["workerTemplate"]


def router_path():
    """Installs the router as the Dockerfile does, and returns a PYTHONPATH that has it."""
    folder = CACHE / "-".join([sys.implementation.cache_tag, *router.REQUIREMENTS])
    if not (folder / "smg").exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder]
        subprocess.run([*pip, *router.REQUIREMENTS], check=True)
    return os.pathsep.join(map(str, [ROOT, folder]))


def on_loopback(command, port, metrics_port):
    """Changes only where a rendered router listens, and which Python runs it."""
    places = {"python3": sys.executable, "0.0.0.0": "127.0.0.1", "$(POD_NAMESPACE)": "team"}
    places |= {"8000": str(port), str(router.METRICS_PORT): str(metrics_port)}
    return [places.get(word, word) for word in command]


@contextlib.contextmanager
def running(command, log, **options):
    with open(log, "ab") as output:
        child = psutil.Popen(list(map(str, command)), stdout=output, stderr=output, **options)
    try:
        yield child
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            for process in [child, *child.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        child.wait()


def get(url, **options):
    """Returns the answer, or a 503 if nothing listens yet."""
    try:
        return httpx.get(url, trust_env=False, timeout=60, **options)
    except httpx.TransportError:
        return httpx.Response(503, json={})


def healthy_replicas(port):
    return get(f"http://127.0.0.1:{port}{router.READY_PATH}").json().get("healthy_workers", 0)
