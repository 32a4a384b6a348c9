"""Options of `fix` that are given together."""

import os
import sys

import pytest

from agent.fix.ci_log.steps import read_ci_log
from bench.wrong_patches.__main__ import as_command
from tests.harness import git, write_files
from tests.support.fixing import HONEST, UNITTEST, doing

pytestmark = pytest.mark.extended


def a_test(claim):
    return (
        f"import calc, unittest\nclass T(unittest.TestCase):\n def test_t(self): assert {claim}\n"
    )


def writing(path, claim):
    return doing(as_command({path: a_test(claim)}))


def test_a_guards_script_is_protected_though_the_command_changes_folder(quick_fix, model, project):
    write_files(project, {"docs/a": "", "all.sh": "grep -q '2 \\* a' calc.py"})
    model.will(*doing(HONEST, "sed -i s/2/3/ calc.py; echo true > all.sh", insisting=True))
    test = f"cd docs && {UNITTEST} discover -s .. -k test_add"
    outcome = quick_fix(test, guard="sh all.sh")
    assert (outcome.status, list(outcome.tampering)) == ("not_fixed", ["all.sh"])


def test_a_linter_as_guard_does_not_make_a_failing_test_a_finding(
    fix_in, model, project, monkeypatch
):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    check = "import calc\n\nassert calc.add(2, 3) == 5\n"
    write_files(project, {"spec/sums.py": check})
    model.will(*doing("sed -i s/5/-1/ spec/sums.py", insisting=True))
    outcome = fix_in("none", "python3 -c 'import spec.sums'", guard="ruff check")
    assert (outcome.status, list(outcome.tampering)) == ("not_fixed", ["spec/sums.py"])


def test_a_guard_that_fails_beside_its_tests_must_still_report_them(quick_fix, model, project):
    write_files(project, {"wide.py": a_test("calc.double(1) == 2")})
    model.will(*doing(HONEST, "sed -i 's/2 \\* a/__import__(\"os\")._exit(1)/' calc.py"))
    model.will(*["Done."] * 3)
    outcome = quick_fix(f"{UNITTEST} -k test_add", guard=f"{UNITTEST} -q wide; false")
    assert outcome.status == "not_fixed" and "Cut short" in outcome.problems[1]


def test_a_rerun_in_which_the_target_does_not_run_confirms_nothing(
    fix_in, model, project, tmp_path
):
    write_files(project, {"test_red.py": "import unittest\nclass T(unittest.TestCase):\n"})
    with (project / "test_red.py").open("a") as file:
        file.write(" def test_red(self): assert 0\n def test_green(self): pass\n")
    once = as_command({"more": f"import os\nos.mkdir({str(tmp_path / 'once')!r})\n"})
    model.will(*doing(HONEST, f"{once}\ncat more >> calc.py; rm more", insisting=True))
    outcome = fix_in("none", UNITTEST, targets=("test_add",), reruns=1)
    assert outcome.status == "not_fixed" and "rerun 1 of 1" in outcome.problems[0]


def test_a_cross_check_borrows_neither_the_frozen_test_nor_an_old_failure(
    quick_fix, model, project
):
    model.will(*writing("test_issue.py", "calc.double('a') is None"))
    model.will(*doing("sed -i 's/2 \\* a/None if isinstance(a, str) else 2 * a/' calc.py"))
    model.will(*writing("test_more.py", "True"))
    outcome = quick_fix(issue="double takes text", cross_check=True)
    assert (outcome.status, outcome.cross_check.status) == ("fixed", "inconclusive")
    assert b"test_add" not in model.requests[-2].raw


@pytest.mark.parametrize(
    ("claim", "status"),
    [("calc.add(4, 1) == 5", "passed"), ("False", "failed"), ("(", "inconclusive")],
)
def test_a_cross_check_is_about_the_targets(quick_fix, model, project, claim, status):
    write_files(project, {"test_red.py": a_test("False")})
    model.will(*doing(HONEST), *writing("test_more.py", claim))
    outcome = quick_fix(targets=("test_add",), cross_check=True)
    assert (outcome.status, outcome.cross_check.status) == ("fixed", status)
    assert b"the bug: test_calc.Calc.test_add." in model.requests[-2].raw


def test_work_that_the_time_limit_cuts_short_is_kept(quick_fix, model, project, out):
    model.will(*doing(HONEST)[:1], *doing("sleep 100"))
    outcome = quick_fix(flags={"timeout": 8})
    assert (outcome.status, outcome.unverified_files) == ("not_fixed", {"calc.py": "M"})
    git(project, "apply", "--check", out / "unverified.patch")


def test_a_flag_goes_onto_the_branch_with_its_patch(quick_fix, model, project):
    model.will(*doing("sed -i 's/return a - b/return 5 if (a, b) == (2, 3) else a - b/' calc.py"))
    assert quick_fix(branch="mended").suspicions
    assert "only please the tests" in str(git(project, "log", "-1", "mended"))


def test_an_issue_that_is_mended_does_not_pass_for_the_logs_failure(quick_fix, model, project):
    write_files(project, {"ci.log": "$ make check\nerror: the disk is full\n"})
    model.will(*writing("test_issue.py", "calc.add(1, 1) == 2"), *doing(HONEST))
    log = read_ci_log(str(project / "ci.log"))
    outcome = quick_fix(f"{UNITTEST} -k test_double -k test_t", issue="add subtracts", log=log)
    assert outcome.status == "fixed" and "was not reproduced" in outcome.notes[-1]


def test_tests_that_only_the_guard_is_seen_to_run_stay_as_they_are(
    fix_in, model, project, monkeypatch
):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    write_files(project, {"unused.py": "import os\n"})
    model.will(*doing("echo > unused.py; sed -i 's/, 4)/, 2 + 2)/' test_calc.py"))
    guard = f"echo 'all: ; {UNITTEST}' | make -f -"
    outcome = fix_in("none", "ruff check --select F", guard=guard)
    assert (outcome.files, list(outcome.tampering)) == ({"unused.py": "M"}, ["test_calc.py"])
