import json
import os
import subprocess
import sys

import pytest
import yaml

from serving.experts.placement import default_placement
from tests.harness import write_files

COMMIT = "ab" * 20
PINNED = ["--revision", COMMIT, "--draft-revision", COMMIT]


@pytest.fixture
def render(cli, workspace):
    def rendered(*options):
        finished = cli("serve", "render", *options, env={"KIMI_SERVE_KEY": "dummy-secret"})
        assert finished.code == 0, finished.stdout + finished.stderr
        files = {path.name: path.read_bytes() for path in (workspace / "deploy").iterdir()}
        assert not any(b"dummy-secret" in content for content in files.values())
        return finished.stdout, files

    return rendered


@pytest.mark.parametrize(
    "hardware", ["b300 8", "h200 16 --replicas 2", "gb300 8", "mi355x 8 --base-image rocm"]
)
def test_every_format_has_the_pinned_plan_and_passes_its_checks(render, hardware):
    gpu, count, *more = hardware.split()
    said, files = render("--gpu", gpu, "--count", count, *more, *PINNED)
    assert all(
        COMMIT.encode() in files[name]
        for name in ("compose.yaml", "serve.sbatch", "kubernetes.yaml")
    )
    assert "ok         kubernetes.yaml" in said and "unchecked  Dockerfile" in said
    group, *others = yaml.safe_load_all(files["kubernetes.yaml"])
    templates = group["spec"]["leaderWorkerTemplate"]
    (leader,) = templates["leaderTemplate"]["spec"]["containers"]
    assert templates["size"] * int(*leader["resources"]["limits"].values()) == int(count)
    assert ("--dist-init-addr" in leader["command"]) == (templates["size"] > 1)
    assert {"startupProbe", "readinessProbe", "livenessProbe"} <= leader.keys()
    assert ("cache_aware" in str(others)) == ("--replicas" in more)


def test_the_slurm_script_starts_each_node_with_exact_arguments(render, workspace):
    odd = workspace / "w $(touch spliced) 'x"
    table = {"physical_to_logical_map": default_placement(93, 896, 912).tolist()}
    write_files(workspace, {"p.json": json.dumps(table)})
    render(
        "--gpu",
        "h200",
        "--count",
        16,
        "--weights",
        odd,
        "--placement",
        "p.json",
        "--format",
        "slurm",
    )
    # Slurm's two commands are played by functions; the script itself is the real one.
    script = 'scontrol() { echo a; echo b; }; srun() { printf "%s\\n" "$@" > "$3"; sleep 0.5; }; '
    env = {**os.environ, "SGLANG_PYTHON": "py", "SLURM_JOB_NODELIST": "x", "SLURM_SUBMIT_DIR": "/s"}
    subprocess.run(
        ["bash", "-c", script + ". deploy/serve.sbatch"], cwd=workspace, env=env, check=True
    )
    argv = (workspace / "--nodelist=b").read_text().splitlines()
    assert str(odd) in argv and argv[-4:] == ["--node-rank", "1", "--dist-init-addr", "a:20000"]
    assert (
        "/s/placement.json" in argv and argv[argv.index("--ep-num-redundant-experts") + 1] == "16"
    )
    assert not (workspace / "spliced").exists()


def test_the_router_has_a_tokenizer_and_waits_for_the_replicas(render, workspace):
    said, files = render("--gpu", "b300", "--count", 8, "--replicas", 2, "--weights", "/w", *PINNED)
    assert "--worker-api-key" in said
    router = yaml.safe_load(files["compose.yaml"])["services"]["router"]
    assert "/w/tiktoken.model" in router["entrypoint"] and router["volumes"][-1]["target"] == "/w"
    pod = list(yaml.safe_load_all(files["kubernetes.yaml"]))[-1]["spec"]["template"]["spec"]
    assert pod["containers"][0]["volumeMounts"][0]["mountPath"] == "/w"
    assert pod["initContainers"][0]["command"][-1] == "http://kimi-1.kimi:30000"

    write_files(workspace, {"sgl-router": '#!/bin/sh\necho "router $4" >> calls'})
    (workspace / "sgl-router").chmod(0o755)
    script = (
        "scontrol() { echo a; echo b; }; srun() { exec sleep 60; }; "
        'curl() { echo "${*: -1}" >> calls; }; . deploy/serve.sbatch'
    )
    env = {"SGLANG_PYTHON": "py", "SLURM_JOB_NODELIST": "x", "KIMI_SERVE_KEY": "k"}
    env["PATH"] = f"{workspace}:{os.environ['PATH']}"
    subprocess.run(["bash", "-c", script], cwd=workspace, env=env, check=True)
    assert (workspace / "calls").read_text().splitlines() == [
        "http://a:30000/health",
        "http://b:30000/health",
        "router /w/tiktoken.model",
    ]


def test_words_that_other_parsers_take_for_numbers_are_quoted(render):
    commit = "0123456789" * 4
    _, files = render("--gpu", "h200", "--count", 16, "--revision", commit, "--", "--rate", "1e-5")
    for name in ("compose.yaml", "kubernetes.yaml"):
        assert f"'{commit}'".encode() in files[name] and b"'1e-5'" in files[name]


def test_the_wheel_installs_alone_and_its_entry_refuses_an_open_port(render, workspace, tmp_path):
    _, files = render("--gpu", "b300", "--count", 8, "--format", "compose", *PINNED)
    (wheel,) = (name for name in files if name.endswith(".whl"))
    assert wheel.encode() in files["Dockerfile"]
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-index", "--no-compile"]
    subprocess.run([*pip, "--target", tmp_path / "site", workspace / "deploy" / wheel], check=True)
    entry = [sys.executable, "-S", "-m", "serving.launch.entry", "--host", "0.0.0.0"]
    refused = subprocess.run(entry, cwd=tmp_path / "site", env={}, capture_output=True, text=True)
    assert refused.returncode and "needs a key" in refused.stderr
    assert "serving.plugin" in next(tmp_path.glob("site/*/entry_points.txt")).read_text()


def test_edited_files_stay_and_an_unknown_revision_is_an_error(
    render, cli, workspace, model, tmp_path
):
    options = ["serve", "render", "--gpu", "h200", "--count", 16]
    hub = {"HF_ENDPOINT": model.url, "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    assert "--revision" in cli(*options, env=hub).stderr
    write_files(tmp_path, {"models--moonshotai--Kimi-K3.1-Pro/refs/main": COMMIT})
    write_files(workspace, {"deploy/compose.yaml": "mine"})
    assert "--force" in cli(*options, env=hub).stderr
    assert os.listdir(workspace / "deploy") == ["compose.yaml"]
    assert cli(*options, "--force", env=hub).code == 0
    assert COMMIT in (workspace / "deploy/compose.yaml").read_text()
