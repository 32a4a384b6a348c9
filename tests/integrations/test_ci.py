"""The action's own steps, and the examples' scripts, run here as their runners would run them."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from kimi_action import work

from rigs.github.workflow import link_installation
from tests.harness import write_files
from tests.support.fixing import HONEST, UNITTEST, doing
from tests.support.git import add_program
from tests.support.skipping import unavailable

ROOT = Path(__file__).parent.parent.parent
FOLDER = ROOT / "integrations/github"
ACTION = yaml.safe_load((FOLDER / "action.yml").read_text())
WORKFLOW = (ROOT / "examples/github/fix.yml").read_text()


def test_the_action_gives_outputs_and_a_summary_and_splices_nothing(model, project, tmp_path):
    event = {"issue": {"title": '"; touch spliced; $(touch spliced)', "body": None}}
    write_files(tmp_path, {"event.json": json.dumps(event)})
    link_installation(tmp_path)
    inputs = {name: field.get("default", "") for name, field in ACTION["inputs"].items()}
    inputs |= {"test": f"{UNITTEST} # '\"", "base-url": model.url, "sandbox": "none"}
    inputs |= {"issue-from-event": "true", "apply": "true", "api-key": "dummy-key"}
    inputs |= {"target": "test_add"}
    step = ACTION["runs"]["steps"][1]
    env = {
        name: inputs[re.fullmatch(r"\$\{\{ inputs\.(\S+) \}\}", v)[1]]
        for name, v in step["env"].items()
    }
    files = {"OUTPUT": "output", "STEP_SUMMARY": "summary", "EVENT_PATH": "event.json"}
    env |= {f"GITHUB_{name}": str(tmp_path / file) for name, file in files.items()}
    env |= {"RUNNER_TEMP": str(tmp_path), "GITHUB_ACTION_PATH": str(ROOT / "integrations/github")}
    model.will(*doing(HONEST))
    subprocess.run(["bash", "-ec", step["run"]], cwd=project, env=os.environ | env, check=True)
    outputs = dict(line.split("=", 1) for line in (tmp_path / "output").read_text().splitlines())
    assert outputs.keys() == ACTION["outputs"].keys()
    assert (outputs["status"], outputs["cost-usd"]) == ("fixed", "0.001160")
    assert "+    return a + b" in Path(outputs["patch"]).read_text()
    assert (tmp_path / "summary").read_text().startswith("# Verified fix")
    assert "touch spliced" in model.requests[0].raw.decode() and not (project / "spliced").exists()


def test_no_job_both_writes_and_has_the_key_or_the_project():
    jobs = yaml.safe_load(WORKFLOW)["jobs"]
    assert jobs.pop("fix")["permissions"] == {"contents": "read"}
    assert not re.search(r"secrets\.|checkout@|cache|'run'", str(jobs))
    actions = [yaml.safe_load(path.read_text()) for path in FOLDER.rglob("action.yml")]
    scripts = [step["run"] for action in actions for step in action["runs"]["steps"]]
    assert len(scripts) == 4 and not [script for script in scripts if "${{" in script]


def test_the_inputs_become_options(monkeypatch, tmp_path):
    inputs = {
        "target": "test_a\n-b c",
        "guard": "make all",
        "cross-check": "true",
        "log": "job.log",
    }
    for name, value in (inputs | {"issue-file": "bug.md"}).items():
        variables = ACTION["runs"]["steps"][1]["env"]
        (variable,) = [v for v in variables if variables[v] == f"${{{{ inputs.{name} }}}}"]
        monkeypatch.setenv(variable, value)
    for name, file in (("GITHUB_OUTPUT", "output"), ("RUNNER_TEMP", "")):
        monkeypatch.setenv(name, str(tmp_path / file))
    add_program(tmp_path / "python", f'printf "%s\\n" "$@" > {tmp_path}/arguments')
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    monkeypatch.setattr(work.signal, "signal", lambda *_: None)
    work.work()
    wanted = {"--target=test_a", "--target=-b c", "--guard=make all", "--cross-check"}
    assert wanted | {"--log=job.log"} <= set((tmp_path / "arguments").read_text().splitlines())


def test_the_kubernetes_job_takes_not_fixed_for_success(model, project, tmp_path):
    job = yaml.safe_load((ROOT / "examples/kubernetes/batch-job.yaml").read_text())
    *shell, script = job["spec"]["template"]["spec"]["containers"][0]["command"]
    assert f"INDEX/{job['spec']['completions']}" in script
    write_files(tmp_path, {"tasks.jsonl": json.dumps({"workspace": "project", "test": "false"})})
    env = {"JOB_COMPLETION_INDEX": "0", "KIMI_AGENT_BASE_URL": model.url}
    env |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    model.will(*["No idea."] * 4)
    subprocess.run(
        [*shell, script.replace("/work", str(tmp_path))], env=os.environ | env, check=True
    )
    assert (
        json.loads((tmp_path / "results/line-1/result.json").read_text())["status"] == "not_fixed"
    )


@pytest.fixture
def repository(tmp_path):
    """The workflow as a project would hold it, beside our actions."""
    local = re.sub(r"OWNER/kimi-agent/(\S+)@main", r"./\1", WORKFLOW)
    write_files(tmp_path, {".github/workflows/fix.yml": local, ".git/HEAD": ""})
    shutil.copytree(FOLDER, tmp_path / "integrations/github")
    return tmp_path


def spoil(repository, old, new):
    path = repository / ".github/workflows/fix.yml"
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.slow
def test_actionlint_accepts_the_workflow_and_the_actions(repository):
    if not shutil.which("actionlint"):
        unavailable("actionlint is not installed.")
    subprocess.run(["actionlint"], cwd=repository, check=True)
    spoil(repository, "api-key:", "key:")
    assert subprocess.run(["actionlint"], cwd=repository, capture_output=True).returncode


def test_zizmor_accepts_the_workflow_and_the_actions(repository):
    pinned = WORKFLOW.replace("@main", "@" + "1" * 40)
    write_files(repository, {".github/workflows/fix.yml": pinned})
    command = [Path(sys.executable).with_name("zizmor"), "--offline", "--strict-collection", "."]
    subprocess.run(command, cwd=repository, check=True)
    spoil(repository, "persist-credentials: false", "")
    assert b"artipacked" in subprocess.run(command, cwd=repository, capture_output=True).stdout
