"""What `--apply`, `--branch` and `batch` deliver as verified is what was tested."""

import json
import subprocess

import pytest

from rigs.script import calling
from tests.harness import (
    UNSANDBOXED,
    git,
    make_repository,
    running,
    shell,
    unique_sleep,
    wait_until,
    write_files,
)
from tests.support.fixing import BUGGY, HONEST, TESTS, UNITTEST, doing

OFF_BY_ONE = {
    "base.py": "START = 0\n",
    "calc.py": "from base import START\n\ndef add(a, b):\n    return START + a + b - 1\n"
    "\n\n\n\n\ndef double(a):\n    return 2 * a\n",
    "test_calc.py": TESTS,
}


def passes(folder):
    return subprocess.run(UNITTEST.split(), cwd=folder, capture_output=True).returncode == 0


@pytest.mark.extended
@pytest.mark.parametrize(
    ("meanwhile", "is_applied"),
    [
        ("echo 'START = 1' > base.py", False),
        ("sed -i 's/2 \\* a/3 * a/' calc.py", False),
        ("sed -i 's/2 \\* a/a + a/' calc.py; echo later > notes", True),
    ],
)
def test_apply_tests_again_with_what_the_user_changed_meanwhile(
    fix_in, model, workspace, out, meanwhile, is_applied
):
    make_repository(workspace, OFF_BY_ONE)
    model.will(*doing(f"sed -i 's/ - 1//' calc.py; cd {workspace}; {meanwhile}"))
    outcome = fix_in("none", UNITTEST, apply=True)
    assert (outcome.applied, outcome.exit_code) == (is_applied, 0 if is_applied else 2)
    assert (" - 1" in (workspace / "calc.py").read_text()) != is_applied
    assert (out / "fix.patch").exists()
    if is_applied:
        assert passes(workspace) and outcome.notes[0].endswith("meanwhile: calc.py, notes.")
    else:
        assert "Nothing was applied" in outcome.error and ".py. These" in outcome.error


@pytest.mark.extended
@pytest.mark.parametrize(
    ("command", "on_branch"),
    [
        ("sed -i 's/a - b/__import__(\"helper\").plus(a, b)/' calc.py", ["helper.py"]),
        ("sed -i 's/a - b/a + b/' calc.py", []),
    ],
)
def test_a_clone_of_the_branch_passes(quick_fix, model, project, tmp_path, command, on_branch):
    write_files(
        project, {"helper.py": "from operator import add as plus\n", ".env": "A=b", "to do": "x"}
    )
    model.will(*doing(command))
    outcome = quick_fix(branch="mended")
    git(tmp_path, "clone", "--branch", "mended", project, "clone")
    files = git(tmp_path / "clone", "ls-files").split()
    assert passes(tmp_path / "clone") and files == ["calc.py", *on_branch, "test_calc.py"]
    assert [": helper.py. Read" in note for note in outcome.notes] == [True] * len(on_branch)
    assert git(project, "diff", "--name-only", "mended^", "mended").split() == ["calc.py"]


@pytest.mark.extended
def test_no_branch_is_made_that_would_need_a_file_of_keys(quick_fix, model, project):
    write_files(project, {".env": "SIGN=1"})
    model.will(*doing("sed -i 's/a - b/a + b * int(open(\".env\").read()[5:])/' calc.py"))
    outcome = quick_fix(branch="mended")
    assert outcome.exit_code == 2 and ".env. The branch was not made" in outcome.error
    assert "mended" not in git(project, "branch")


def batch(cli, workspace, *options, **task):
    line = json.dumps({"id": "one", "workspace": ".", "test": UNITTEST, **task})
    write_files(workspace, {"tasks.jsonl": line})
    return ["batch", "tasks.jsonl", "--reruns", 0, *UNSANDBOXED, *cli.endpoint, *options]


@pytest.mark.extended
def test_the_tasks_of_a_killed_batch_end_and_leave_the_next_one_alone(cli, model, project):
    model.will(calling(shell(sleep := unique_sleep())), *doing(HONEST))
    killed = cli.start(*batch(cli, project))
    wait_until(lambda: running(sleep))
    killed.kill()
    again = cli(*batch(cli, project, "--json"))
    cli.finish(killed)
    assert again.result["tasks"] == {"one": "fixed"} and not running(sleep)
    folder = project / "tasks.out/one"
    results = [folder / "result.json", folder / "earlier-fixes/1/result.json"]
    assert [json.loads(path.read_text())["status"] for path in results] == ["fixed", "interrupted"]
    assert len(model.requests) == 3


@pytest.mark.extended
def test_a_verdict_holds_only_for_the_code_that_it_was_given_on(cli, model, project):
    command = batch(cli, project, "--predictions", "p.jsonl")
    write_files(project, {"calc.py": BUGGY.replace("a - b", "a + b")})
    assert "nothing_to_fix" in cli(*command).stdout
    (project / "calc.py").touch()
    assert "1 from an earlier run" in cli(*command).stdout
    write_files(project, {"calc.py": BUGGY})
    model.will(*doing(HONEST))
    again = cli(*command).stdout
    assert "1 of 1 fixed" in again and "earlier run" not in again
    write_files(project, {"calc.py": BUGGY + "# Later\n"})
    other_shard = cli(*command, "--shard", "1/2")
    assert "prediction for one is empty" in other_shard.stderr
    assert json.loads((project / "p.jsonl").read_text())["model_patch"] == ""


@pytest.mark.extended
def test_a_prediction_in_latin_1_applies_and_tasks_take_a_target_and_a_guard(cli, model, workspace):
    source = b"# coding: latin-1\n# caf\xe9\n" + BUGGY.encode()
    other = TESTS.replace("add(2, 3)", "0").replace("test_add", "test_other")
    files = {"calc.py": source, "test_calc.py": TESTS, "test_other.py": other, "gone": "x"}
    make_repository(workspace, {f"pkg/{name}": content for name, content in files.items()})
    model.will(*doing("sed -i 's/a - b/a + b/' calc.py; rm gone; echo 1 > 'né w'"))
    task = {"target": "test_add", "guard": "test -f calc.py"}
    command = batch(cli, workspace, "--predictions", "p.jsonl", **task)
    line = json.loads((workspace / "tasks.jsonl").read_text()) | {"workspace": "pkg"}
    write_files(workspace, {"tasks.jsonl": json.dumps(line)})
    assert cli(*command).code == 0
    result = json.loads((workspace / "tasks.out/one/result.json").read_text())
    assert (result["targets"], result["guard_after"]["exit_code"]) == (["test_add"], 0)
    patch = json.loads((workspace / "p.jsonl").read_text())["model_patch"]
    subprocess.run(["git", "apply", "-"], cwd=workspace, input=patch.encode(), check=True)
    assert (workspace / "pkg/calc.py").read_bytes() == source.replace(b"a - b", b"a + b")
    assert (workspace / "pkg/né w").exists() and not (workspace / "pkg/gone").exists()
