import functools
import json
import os
import subprocess
import sys

import pytest
import yaml

from serving.experts.placement import default_placement
from tests.harness import write_files
from tests.serving.deploy.rendering import COMMIT, PINNED, rendered


@pytest.fixture
def render(cli):
    return functools.partial(rendered, cli)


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
    assert templates["size"] * int(next(iter(leader["resources"]["limits"].values()))) == int(count)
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
    script = 'scontrol() { echo a; echo b; }; srun() { printf "%s\\n" "$@" > "$3"; '
    script += "until [ -s ./--nodelist=b ]; do sleep 0.01; done; }; "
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
