"""The example pipeline's scripts, against a git server on loopback."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from rigs.github.git_server import git_answer, serving
from rigs.github.workflow import ROOT
from tests.harness import git, write_files
from tests.support.fixing import HONEST, doing
from tests.support.git import add_program

PIPELINE = yaml.safe_load((ROOT / "examples/gitlab/gitlab-ci.yml").read_text())
BRANCH = "a$(touch${IFS}spliced)'\";x"
OPTIONS_HOOK = "env | grep '^GIT_PUSH_OPTION_[0-9]' | cut -d= -f2- | sort > options"


def run(script, folder, variables):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    command = ["bash", "-eo", "pipefail", "-c", "\n".join(script)]
    return subprocess.run(command, cwd=folder, env=os.environ | variables | {"PATH": path})


@pytest.fixture
def remote(project, tmp_path):
    git(project, "clone", "--bare", ".", folder := tmp_path / "gitlab/group/calc.git")
    git(folder, "config", "receive.advertisePushOptions", "true")
    add_program(folder / "hooks/pre-receive", OPTIONS_HOOK)
    return folder


@pytest.fixture
def publish(remote, tmp_path):
    (tmp_path / "job").mkdir()
    with serving(git_answer(tmp_path / "gitlab", lambda token, _: token == "glpat-1")) as url:
        variables = {
            "CI_SERVER_URL": url,
            "CI_PROJECT_PATH": "group/calc",
            "CI_COMMIT_SHA": git(remote, "rev-parse", "main").strip(),
            "CI_COMMIT_REF_NAME": BRANCH,
            "CI_CONFIG_PATH": ".gitlab-ci.yml",
            "CI_PIPELINE_ID": "5",
            "CI_PIPELINE_URL": f"{url}/5",
            "PUBLISH_TOKEN": "glpat-1",
            "TMPDIR": str(tmp_path),
        }
        yield lambda: run(PIPELINE["publish"]["script"], tmp_path / "job", variables).returncode


@pytest.mark.extended
def test_a_fix_becomes_a_merge_request(model, project, remote, publish, tmp_path):
    *_installing, command = PIPELINE["fix"]["script"]
    command = command.replace("/tmp/kimi-agent/bin/kimi-agent", "python -P -m agent")
    model.will(*doing(HONEST))
    assert run([command], project, {"KIMI_AGENT_BASE_URL": model.url}).returncode == 0
    shutil.copytree(project / "kimi-fix", tmp_path / "job/kimi-fix")
    assert publish() == 0
    assert "+    return a + b" in git(remote, "diff", "main", "kimi-agent/fix-5")
    create, description, *others = (remote / "options").read_text().splitlines()
    assert description.startswith("merge_request.description=See ")
    assert [create, *others] == [
        "merge_request.create",
        "merge_request.draft",
        f"merge_request.target={BRANCH}",
    ]
    assert not list(tmp_path.rglob("spliced"))


def test_a_flagged_patch_says_so_first(remote, publish, tmp_path):
    files = {"fix.patch": "--- /dev/null\n+++ b/new\n@@ -0,0 +1 @@\n+new\n"}
    files |= {"result.json": '{"suspicions": [{"kind": "fixture"}]}'}
    write_files(tmp_path / "job/kimi-fix", files)
    assert publish() == 0
    assert "merge_request.description=This patch is flagged" in (remote / "options").read_text()


def test_no_patch_or_a_changed_pipeline_is_not_pushed(remote, publish, tmp_path, capfd):
    assert publish() == 0
    patch = "--- /dev/null\n+++ b/.gitlab-ci.yml\n@@ -0,0 +1 @@\n+new\n"
    write_files(tmp_path, {"job/kimi-fix/fix.patch": patch})
    assert publish() == 1 and "changes the pipeline" in capfd.readouterr().out
    assert git(remote, "branch").split() == ["*", "main"]
