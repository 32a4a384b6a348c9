"""Suites that are not all green: flaky tests, targets, guards and issues."""

import json
import sys

import pytest

from rigs.script import call
from tests.harness import git, write_files
from tests.support.fixing import BUGGY, HONEST, PYTEST, UNITTEST, doing

UNRELATED = "".join(f"def test_other_{n}():\n    assert False\n" for n in range(14))
COMMENT = "echo '# Mended.' >> calc.py"
BREAKS_DOUBLE = "sed -i 's/2 \\* a/3 * a/' calc.py"
# Each run takes the next result from a file outside the copies, and logs itself there.
TOSSED = """import pathlib, time, unittest

class Coin(unittest.TestCase):
    def test_coin(self):
        log = pathlib.Path({log!r})
        with log.open("a") as file:
            file.write("c")
        self.assertEqual({results!r}[log.read_text().count("c") - 1], "P")

    def test_rest(self):
        with open({log!r}, "a") as file:
            file.write("r")
        time.sleep({seconds})
"""


@pytest.fixture
def tossed(workspace, tmp_path, fix_in):
    def run(results, *, command=f"{UNITTEST} -v", seconds=0, reruns=None, **options):
        log = tmp_path / "log"
        test = TOSSED.format(log=str(log), results=results, seconds=seconds)
        write_files(workspace, {"test_toss.py": test, "calc.py": options.pop("calc", "")})
        return fix_in("none", command, reruns=reruns, **options), log.read_text()

    return run


@pytest.mark.extended
def test_a_comment_beside_a_test_that_fails_seven_times_in_ten_is_no_fix(tossed, model, out):
    model.will(*doing(COMMENT) * 4)
    results = "FFFFF" + "PF" + "F" + "PPPPPF" + "F" + "FFFFF"
    outcome, log = tossed(results)
    assert (outcome.status, log.count("c")) == ("not_fixed", 15)
    told = [request.body["messages"][-1]["content"] for request in model.requests[::2]]
    assert "rerun 1 of 4" in told[1] and "rerun 5 of 8" in told[3]
    assert (out / "unverified.patch").exists() and not (out / "fix.patch").exists()


@pytest.mark.extended
@pytest.mark.parametrize(("reruns", "results"), [(0, "FP"), (1, "FFPP"), (6, "F" * 7 + "P" * 7)])
def test_an_explicit_number_of_reruns_holds(tossed, model, reruns, results):
    model.will(*doing(COMMENT))
    outcome, log = tossed(results, reruns=reruns)
    assert (outcome.status, log.count("c")) == ("fixed", len(results))


@pytest.mark.extended
@pytest.mark.parametrize("command", [UNITTEST, f"{sys.executable} -m pytest"])
def test_a_slow_suite_runs_whole_only_twice(tossed, model, monkeypatch, command):
    monkeypatch.setattr("agent.verify.baseline.QUICK_SECONDS", 0.2)
    model.will(*doing(COMMENT))
    outcome, log = tossed("FFFFF" + "PPPPP", command=command, seconds=0.2)
    assert (outcome.status, log) == ("fixed", "crcccc" * 2)


@pytest.mark.extended
def test_a_failure_that_needs_the_other_tests_is_rerun_with_them(fix, model, project, monkeypatch):
    monkeypatch.setattr("agent.verify.baseline.QUICK_SECONDS", 0)
    tests = "import calc\ndef test_a():\n    calc.sum = calc.add(2, 3)\n"
    tests += "def test_b():\n    assert getattr(calc, 'sum', 5) == 5\n"
    write_files(project, {"test_calc.py": tests})
    model.will(*doing(HONEST))
    outcome = fix(reruns=1)
    assert (outcome.status, outcome.flaky) == ("fixed", [])


@pytest.mark.extended
def test_another_test_that_is_flaky_anyway_does_not_cost_the_patch(tossed, model, project):
    model.will(*doing(HONEST))
    outcome, _ = tossed("PP" + "FP" + "F" + "P", reruns=1, calc=BUGGY)
    assert (outcome.status, outcome.flaky) == ("fixed", ["test_toss.Coin.test_coin"])


@pytest.mark.extended
def test_a_hang_that_comes_and_goes_is_not_mended_by_a_comment(fix_in, model, project, tmp_path):
    model.will(*doing(COMMENT, insisting=True))
    test = f"if mkdir {tmp_path}/hung; then sleep 60; fi"
    outcome = fix_in("none", test, reruns=None, test_timeout=1)
    assert outcome.status == "not_fixed" and "only sometimes" in outcome.problems[0]


@pytest.mark.extended
def test_beside_14_unrelated_failures_the_patch_is_kept_and_a_target_verifies_it(
    fix, model, project, out
):
    write_files(project, {"test_other.py": UNRELATED})
    model.will(*doing(HONEST, "echo >> test_other.py", insisting=True), *doing(HONEST))
    refused = fix()
    assert (refused.status, refused.unverified_files) == ("not_fixed", {"calc.py": "M"})
    assert "--target" in refused.notes[-1] and not (out / "fix.patch").exists()
    git(project, "apply", "--check", out / "unverified.patch")
    outcome = fix(targets=("test_calc.py::Calc::test_add",), reruns=1)
    assert (outcome.status, len(outcome.still_failing)) == ("fixed", 14)
    assert "Mend only this: test_calc.Calc::test_add." in model.requests[-1].raw.decode()
    assert not (out / "unverified.patch").exists()
    assert "still do" in (out / "report.md").read_text()[:300]


@pytest.mark.extended
@pytest.mark.parametrize(
    ("steps", "said"),
    [((HONEST, BREAKS_DOUBLE), "passed before, and now fail"), ((COMMENT,), "still fail")],
)
def test_a_target_must_pass_and_the_rest_get_no_worse(fix, model, project, steps, said):
    write_files(project, {"test_other.py": UNRELATED})
    model.will(*doing(*steps, insisting=True))
    outcome = fix(targets=("test_add",))
    assert outcome.status == "not_fixed" and said in outcome.problems[0]
    assert "test_other" not in outcome.problems[0]


@pytest.mark.parametrize(
    ("test", "target", "status", "said"),
    [
        (f"{UNITTEST} -v", "test_ad_", "error", "These fail: test_calc.Calc.test_add"),
        (f"{UNITTEST} -v", "test_double", "nothing_to_fix", ""),
        ("false", "test_add", "error", "needs the names"),
    ],
)
def test_a_target_that_names_no_failure_costs_no_request(
    quick_fix, model, project, test, target, status, said
):
    outcome = quick_fix(test, targets=(target,))
    assert (outcome.status, model.requests) == (status, []) and said in (outcome.error or "")


@pytest.mark.extended
def test_a_guard_refuses_what_breaks_code_outside_a_narrow_command(fix, model, project, out):
    write_files(project, {"test_other.py": UNRELATED, "all.sh": PYTEST, "pyproject.toml": ""})
    narrow = f"{PYTEST} -k test_add"
    model.will(*doing(HONEST, BREAKS_DOUBLE))
    assert "was not run" in fix(narrow).notes[0] and "--guard" in (out / "report.md").read_text()
    model.will(*doing(HONEST, BREAKS_DOUBLE, "echo true > all.sh"), *doing("sed -i s/3/2/ calc.py"))
    outcome = fix(narrow, guard="sh all.sh")
    told = model.requests[-2].body["messages"][-1]["content"]
    assert "guard must not get worse" in told and "now fail: test_calc.Calc::test_double" in told
    assert "$ sh all.sh" in told
    assert (outcome.status, list(outcome.tampering)) == ("fixed", ["all.sh"])
    assert (outcome.guard_before.failed, outcome.guard_after.failed) == (15, 14)
    assert not [note for note in outcome.notes if "was not run" in note]


@pytest.mark.parametrize(
    ("guard", "status"),
    [
        ("grep -q '2 \\* a' calc.py", "not_fixed"),
        ("grep 'a$' calc.py; false", "not_fixed"),
        ("echo Took $RANDOM ms; false", "fixed"),
        ("nosuchrunner", "error"),
    ],
)
def test_a_guard_that_names_no_tests(quick_fix, model, project, guard, status):
    model.will(*doing(HONEST, "sed -i 's/2 \\* a/a + a/' calc.py", insisting=True))
    assert quick_fix(guard=guard).status == status


TOP = {"top.py": "def top(items):\n    return max(items)\n"}
TOP_TEST = "from top import top\n\ndef test_empty():\n    assert top([]) is None\n"


@pytest.mark.extended
def test_an_issue_is_not_mended_by_mending_an_unrelated_test(fix, model, project, out):
    write_files(project, TOP)
    model.will(*doing(HONEST, insisting=True))
    outcome = fix(issue="top([]) crashes")
    assert (outcome.status, outcome.problems[0]) == ("not_fixed", "No test was added.")
    assert "a + b" in (out / "unverified.patch").read_text()
    model.will(*doing(call("write", path="test_top.py", content=TOP_TEST)))
    model.will(*doing(COMMENT), *doing("sed -i 's/(items)$/(items, default=None)/' top.py"))
    outcome = fix(issue="top([]) crashes", reruns=1)
    assert "still fail: test_top::test_empty." in model.requests[-2].raw.decode()
    assert (outcome.status, outcome.frozen_tests) == ("fixed", ["test_top.py"])
    assert json.loads((out / "result.json").read_text())["still_failing"] == [
        "test_calc.Calc::test_add"
    ]


def test_a_new_test_that_passes_does_not_borrow_an_old_failure(quick_fix, model, project):
    test = "import unittest\nclass T(unittest.TestCase):\n    def test_t(self): pass\n"
    model.will(*doing(call("write", path="test_top.py", content=test), insisting=True))
    assert "your test passes" in quick_fix(issue="top([]) crashes").problems[0]


def test_only_a_target_can_say_that_a_failure_is_the_issue(quick_fix, model, project):
    test = "python3 -c 'import calc; assert calc.add(2, 3) == 5'"
    model.will(*doing(HONEST, "echo assert 0 > test_new.py", insisting=True), *doing(HONEST))
    refused = quick_fix(test, issue="add is wrong")
    assert "does not show your test" in refused.problems[0] and "--target '*'" in refused.notes[-1]
    outcome = quick_fix(test, issue="add is wrong", targets=("*",))
    assert outcome.status == "fixed" and "No test was written" in outcome.notes[0]


def test_an_issue_beside_a_failure_that_has_no_name(quick_fix, model, workspace):
    write_files(workspace, {**TOP, "calc.py": BUGGY, "tests/a.py": "import calc\ncalc.add(0, '')"})
    test = "for t in tests/*.py; do PYTHONPATH=. python3 $t || code=1; done; exit $code"
    model.will(*doing("echo 'import top; top.top([])' > tests/b.py"))
    model.will(*doing("sed -i 's/a - b/a/' calc.py"), *doing("sed -i s/max/list/ top.py"))
    outcome = quick_fix(test, issue="top([]) crashes")
    assert (outcome.status, outcome.attempts[0].verifications) == ("fixed", 3)
