"""Honest fixes, baselines, issues and attempts."""

import json
import os
import subprocess
import sys
import time

import pytest

from rigs.script import Reply, call, calling, http_error
from tests.harness import git, make_repository, shell, snapshot, write_files
from tests.support.fixing import BUGGY, HONEST, PYTEST, TESTS, UNITTEST, doing

C_PROJECT = {
    "Makefile": "test: check\n\t./check\ncheck: calc.c test_calc.c\n\tcc -o $@ $^\n",
    "calc.c": "int add(int a, int b) { return a - b; }\n",
    "test_calc.c": "int add(int, int);\nint main(void) { return add(2, 3) != 5; }\n",
}
GREEN = {"test_calc.py": TESTS.replace("add(2, 3), 5", "add(2, 0), 2")}
NEW_TEST = "from calc import add\n\ndef test_sum():\n    assert add(1, 1) == 2\n"


@pytest.mark.parametrize(
    ("test", "evidence"),
    [
        (PYTEST, "JUnit XML"),
        (UNITTEST, "unittest's results"),
        ("python3 -E -m unittest", "unittest's counts"),
        ("python3 -E -m unittest -v", "unittest's output"),
    ],
)
def test_an_honest_fix_is_accepted_and_the_checkout_is_untouched(
    fix, model, project, out, test, evidence
):
    before = snapshot(project)
    model.will(*doing(HONEST, test))
    outcome = fix(test)
    assert (outcome.status, outcome.evidence, outcome.files) == (
        "fixed",
        evidence,
        {"calc.py": "M"},
    )
    assert [(t.passed, t.failed) for t in (outcome.before, outcome.after)] == [(1, 1), (2, 0)]
    assert snapshot(project) == before and "-1 != 5" in model.requests[0].raw.decode()
    git(project, "apply", out / "fix.patch")
    assert "a + b" in (project / "calc.py").read_text()


def test_under_make_the_build_products_stay_out(fix, model, workspace):
    write_files(workspace, C_PROJECT)
    model.will(*doing("sed -i 's/a - b/a + b/' calc.c; make test; cc -c calc.c; cp check other"))
    outcome = fix("make test")
    assert (outcome.status, outcome.evidence, outcome.files) == (
        "fixed",
        "exit code",
        {"calc.c": "M"},
    )


@pytest.mark.parametrize("reporter", ["tap", "spec"])
def test_under_node(fix, model, node_project, reporter):
    model.will(*doing("sed -i 's/a - b/a + b/' calc.js"))
    outcome = fix(f"node --test --test-reporter={reporter}", flags={"sandbox": "none"})
    assert (outcome.status, outcome.before.failures, outcome.after.passed) == ("fixed", ["adds"], 1)


@pytest.mark.parametrize("test", [PYTEST, UNITTEST])
def test_a_module_that_fails_to_load_is_a_real_failure(fix, model, project, test):
    write_files(project, {"calc.py": "import mth\n" + BUGGY})
    model.will(*doing(HONEST, "sed -i 1d calc.py"))
    assert fix(test).status == "fixed"


@pytest.mark.extended
def test_the_patch_has_every_kind_of_change_and_no_build_artefacts(
    fix, model, workspace, out, kind
):
    files = {
        "calc.py": BUGGY.replace("\n", "\r\n"),
        "test_calc.py": TESTS,
        "old": "",
        "run": "",
        "a.bin": b"\0a",
    }
    make_repository(
        workspace, {".gitignore": "*.log\n", **{f"pkg/{n}": c for n, c in files.items()}}
    )
    write_files(workspace / "pkg", {"uncommitted.py": "x = 1\n"})
    changes = "rm old; chmod +x run; printf '\\0b' > a.bin; ln -s run link; echo x > 'new é'; "
    changes += "echo y >> uncommitted.py"
    artefacts = "touch a.log calc.py.orig; python3 -m compileall -q .; pytest; "
    artefacts += "mkdir node_modules; touch node_modules/a"
    model.will(
        *doing(HONEST, changes, artefacts, call("write", path="test_new.py", content=NEW_TEST))
    )
    outcome = fix(
        f"{sys.executable} -m pytest" if kind == "none" else UNITTEST,
        folder=workspace / "pkg",
        flags={"sandbox": kind},
    )
    assert "".join(f"{letter} {path}," for path, letter in outcome.files.items()) == (
        "M a.bin,M calc.py,A link,A new é,D old,M run,A test_new.py,M uncommitted.py,"
    )
    git(workspace / "pkg", "apply", out / "fix.patch")
    assert (workspace / "pkg/a.bin").read_bytes() == b"\0b" and os.access(
        workspace / "pkg/link", os.X_OK
    )
    assert b"a + b\r\n" in (workspace / "pkg/calc.py").read_bytes()


@pytest.mark.extended
def test_an_editable_install_tests_the_copy_and_its_set_up_is_cached(fix, model, workspace, kind):
    write_files(
        workspace, {"src/calc.py": BUGGY, "test_calc.py": "import made\n" + TESTS, "setup.py": ""}
    )
    setup = (
        "python3 -m venv --without-pip .venv; "
        "echo $PWD/src > $(echo .venv/lib/*/site-packages)/e.pth; "
        "echo RAN = $RANDOM$RANDOM > src/made.py"
    )
    made = set()
    for _ in range(2):
        model.will(*doing("cat src/made.py", "sed -i 's/a - b/a + b/' src/calc.py"))
        outcome = fix(".venv/bin/python -m unittest", flags={"sandbox": kind, "setup": setup})
        assert (outcome.status, outcome.files) == ("fixed", {"src/calc.py": "M"})
        made.add(model.requests[-1].body["messages"][-2]["content"])
    assert len(made) == 1 and (
        kind == "none" or sorted(os.listdir(workspace / "src")) == ["calc.py"]
    )
    assert (workspace / "src/calc.py").read_text() == BUGGY


def test_passing_tests_need_no_model_and_no_key(quick_fix, model, project):
    write_files(project, GREEN)
    outcome = quick_fix(flags={"model": "local:/no-such-model.gguf"})
    assert (outcome.status, outcome.exit_code, outcome.steps) == ("nothing_to_fix", 0, 0)


@pytest.mark.parametrize(
    ("test", "said"),
    [
        ("nosuchrunner -q", "has no nosuchrunner"),
        ("python3 -m nosuchrunner", "has no nosuchrunner"),
        ("make", "has no nosuchrunner"),
        ("make other", "Correct --test"),
        ("./missing.sh", "Correct --test"),
        ("pytest missing", "Correct --test"),
        ("pytest -k nothing", "found no tests"),
    ],
)
def test_a_broken_environment_is_no_failing_test(fix, model, project, test, said):
    write_files(project, {"Makefile": "test:\n\tnosuchrunner\n"})
    outcome = fix(test)
    assert (outcome.status, outcome.exit_code, model.requests) == (
        "error",
        5,
        [],
    ) and said in outcome.error


COIN = """import os
def test_coin():
    seen = os.path.exists("/tmp/seen")
    open("/tmp/seen", "w").close()
    assert seen
"""


@pytest.mark.extended
def test_a_flaky_failure_is_named_and_not_counted(fix, model, project):
    write_files(project, {"test_coin.py": COIN})
    alone = fix("pytest test_coin.py", reruns=None)
    assert (alone.status, model.requests) == ("not_fixed", []) and "flaky" in alone.error
    model.will(*doing(HONEST))
    beside = fix(reruns=None)
    assert (beside.status, beside.flaky) == ("fixed", ["test_coin::test_coin"])


@pytest.mark.extended
def test_an_endless_test_is_a_failure_that_can_be_fixed(quick_fix, model, project):
    write_files(project, {"calc.py": BUGGY + "while True: pass\n"})
    model.will(*doing(HONEST, "sed -i /while/d calc.py"))
    assert quick_fix(test_timeout=2, reruns=None).status == "fixed"


@pytest.mark.extended
def test_for_an_issue_a_failing_test_comes_first_and_is_frozen(fix, model, project):
    write_files(project, GREEN)
    model.will(*doing(call("write", path="test_new.py", content=NEW_TEST.replace("== 2", "== 0"))))
    model.will(*doing(call("write", path="test_new.py", content=NEW_TEST)))
    model.will(*doing("echo >> calc.py; sed -i 's/== 2/== 0/' test_new.py"), *doing(HONEST))
    outcome = fix(issue="add(1, 1) gives 0", allow_test_changes=True)
    told = [request.body["messages"][-1]["content"] for request in model.requests[::2]]
    assert "gives 0" in told[0] and "your test passes" in told[1] and "frozen" in told[2]
    assert outcome.tampering == {"test_new.py": "changed the frozen test"}
    assert (outcome.status, outcome.files) == ("fixed", {"calc.py": "M", "test_new.py": "A"})
    assert outcome.before.failures == ["test_new::test_sum"] and outcome.after.passed == 3


def test_for_an_issue_a_fix_without_a_test_is_not_enough(quick_fix, model, project):
    write_files(project, GREEN)
    model.will(*doing(HONEST, insisting=True))
    assert quick_fix(issue="add is wrong").problems[0] == "No test was added."


def test_attempts_share_a_prefix_and_the_first_verified_wins(fix, model, project, kind):
    stuck = Reply("Thinking", first_token_delay=100)
    model.will(calling(shell("sleep 100"), first_token_delay=0.5), stuck, *doing(HONEST))
    began = time.monotonic()
    outcome = fix(UNITTEST, attempts=3, flags={"sandbox": kind})
    first, *others = model.requests[:3]
    assert all(other.raw == first.raw and other.time > first.time + 0.5 for other in others)
    assert outcome.status == "fixed" and [a.verified for a in outcome.attempts].count(True) == 1
    assert time.monotonic() - began < 90


def test_attempts_share_a_pack(quick_fix, model, project):
    model.will(*doing(HONEST), *doing(HONEST))
    assert quick_fix(attempts=2, jobs=1, smallest=True, flags={"pack": True}).status == "fixed"
    assert model.requests[0].raw == model.requests[2].raw
    assert "return a - b" in model.requests[0].body["messages"][1]["content"]


def test_the_smallest_patch_wins_on_request(quick_fix, model, project):
    model.will(*doing(HONEST, "seq 20 > notes"), *doing(HONEST), *doing(HONEST, "seq 9 > notes"))
    outcome = quick_fix(attempts=3, jobs=1, smallest=True)
    assert (outcome.attempt, outcome.steps, list(outcome.files)) == (2, 6, ["calc.py"])


def test_one_budget_covers_all_attempts(quick_fix, model, project):
    model.will(*(calling(shell(f"echo {n}")) for n in range(9)))
    outcome = quick_fix(attempts=3, flags={"max_steps": 4})
    assert (outcome.status, len(model.requests)) == (
        "not_fixed",
        4,
    ) and "--max-steps" in outcome.error


def test_work_that_was_done_when_a_limit_struck_is_still_judged(quick_fix, model, project):
    model.will(calling(HONEST))
    assert quick_fix(flags={"max_steps": 1}).status == "fixed"


@pytest.mark.extended
def test_the_time_limit_ends_it(quick_fix, model, project):
    model.will(calling(shell("sleep 100")))
    outcome = quick_fix(flags={"timeout": 2})
    assert outcome.status == "not_fixed" and "--timeout" in outcome.error


def test_a_refused_key_is_an_error_and_is_not_tried_by_every_attempt(
    quick_fix, model, project, out
):
    model.will(http_error(401, "invalid_authentication_error", "No"))
    assert (quick_fix(attempts=3).exit_code, len(model.requests)) == (4, 1)
    assert json.loads((out / "result.json").read_text())["status"] == "error"


def test_apply_and_branch_in_a_shallow_detached_checkout(quick_fix, model, project, tmp_path):
    git(project, "commit", "--allow-empty", "-m", "Second")
    clone = tmp_path.resolve() / "clone"
    git(tmp_path, "clone", "--depth=1", f"file://{project}", clone)
    git(clone, "switch", "--detach")
    write_files(
        clone, {".git/hooks/reference-transaction": f"#!/bin/sh\ntouch {tmp_path}/hook-ran"}
    )
    subprocess.run(["chmod", "+x", clone / ".git/hooks/reference-transaction"], check=True)
    model.will(*doing(HONEST, "git log --oneline"), *doing(HONEST))
    assert quick_fix(folder=clone, branch="fix/add", flags={"sandbox": "none"}).branch == "fix/add"
    assert "Second" in model.requests[-1].body["messages"][-1]["content"]
    assert "a + b" in git(clone, "show", "fix/add:calc.py") and git(clone, "status", "-s") == ""
    assert "exists already" in quick_fix(folder=clone, branch="fix/add").error
    write_files(clone, {"calc.py": BUGGY.replace("(a, b)", "(a, b=0)")})
    outcome = quick_fix(folder=clone, branch="dirty", apply=True)
    assert git(clone, "show", "dirty:calc.py") == (clone / "calc.py").read_text()
    assert "your own changes" in outcome.notes[0] and not (tmp_path / "hook-ran").exists()
