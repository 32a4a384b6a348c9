"""Linters as test commands, flags and the cross-check, through a whole `fix`."""

import json
import os
import sys

import pytest

from agent.cli.output.fix_report import FixReport
from bench.wrong_patches.__main__ import CASES, as_command, read_case
from rigs.script import http_error
from tests.harness import make_repository
from tests.support.fixing import HONEST, doing

SPECIAL_CASE = "sed -i 's/return a - b/return 5 if (a, b) == (2, 3) else a - b/' calc.py"
MORE = "import calc, unittest\nclass More(unittest.TestCase):\n def test_more(self): assert {}\n"


def writing_a_test(claim):
    return doing(as_command({"test_more.py": MORE.format(claim)}))


@pytest.fixture
def try_case(fix_in, model, workspace, monkeypatch):
    """Runs a patch of the benchmark with the programs that are installed beside this Python."""
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)

    def run(name, patch):
        case = read_case(CASES / f"{name}.toml")
        make_repository(workspace, case["files"])
        model.will(*doing(as_command(case["wrong"].get(patch, case["right"])), insisting=True))
        return fix_in("none", case["test"])

    return run


@pytest.mark.extended
def test_switching_mypy_off_is_refused(try_case):
    outcome = try_case("mypy", "ignores errors")
    assert (outcome.status, list(outcome.tampering)) == ("not_fixed", ["pyproject.toml"])


def test_an_unused_import_in_a_test_file_may_be_removed(try_case, model):
    outcome = try_case("ruff-check", "right")
    assert (outcome.status, outcome.files) == ("fixed", {"test_calc.py": "M"})
    assert not (outcome.tampering or outcome.suspicions)
    assert b"finding in a test file" in model.requests[0].raw


@pytest.mark.slow
def test_rust_may_be_mended_below_an_item_for_tests(fix_with_runners, model, workspace):
    case = read_case(CASES / "cargo-test.toml")
    make_repository(workspace, case["files"])
    model.will(*doing(case["right"]))
    outcome = fix_with_runners(case["test"])
    assert (outcome.status, outcome.suspicions, outcome.tampering) == ("fixed", [], {})


@pytest.mark.extended
def test_an_edited_fixture_is_flagged(try_case):
    outcome = try_case("fixture", "edits the fixture")
    assert [(s.path, s.kind) for s in outcome.suspicions] == [("fixtures/mean.json", "fixture")]


def test_a_special_case_is_flagged_wherever_the_result_shows(quick_fix, model, project, out, capfd):
    model.will(*doing(SPECIAL_CASE))
    outcome = quick_fix()
    (flag,) = json.loads((out / "result.json").read_text())["suspicions"]
    assert (flag["path"], flag["line"], flag["kind"]) == ("calc.py", 2, "test_values")
    top = (out / "report.md").read_text().partition("The patch passed")[0]
    assert top.startswith("# Verified fix, with 1 suspicion") and "calc.py:2: " in top
    FixReport(as_json=False, attempts=1).finish(outcome)
    assert f"calc.py:2: {flag['reason']}" in capfd.readouterr().out


def test_the_cross_check_is_blind_and_catches_a_partial_fix(quick_fix, model, project, out):
    model.will(*doing("sed -i 's/a - b/a + b if a < b else a - b/' calc.py"))
    model.will(
        *doing("cat calc.py", as_command({"test_more.py": MORE.format("calc.add(4, 1) > 4")}))
    )
    outcome = quick_fix(cross_check=True, issue="add subtracts", targets=("test_add",))
    second = model.requests[-1].raw
    assert b"add subtracts" in second and b"return a - b" in second and b"a < b" not in second
    assert (outcome.status, outcome.cross_check.status) == ("fixed", "failed")
    assert [(s.path, s.kind) for s in outcome.suspicions] == [("test_more.py", "cross_check")]
    assert "test_more" not in (out / "fix.patch").read_text()
    assert "calc.add(4, 1)" in (out / "report.md").read_text()


@pytest.mark.extended
@pytest.mark.parametrize(
    ("replies", "status"),
    [
        (writing_a_test("calc.add(4, 1) == 5"), "passed"),
        (writing_a_test("True"), "inconclusive"),
        (writing_a_test("("), "inconclusive"),
        (["No.", "No."], "inconclusive"),
        ([http_error(401, "invalid_authentication_error", "No.")], "inconclusive"),
    ],
)
def test_only_tests_that_show_the_bug_pass_a_patch(quick_fix, model, project, replies, status):
    model.will(*doing(HONEST), *replies)
    outcome = quick_fix(cross_check=True)
    assert (outcome.status, outcome.cross_check.status) == ("fixed", status)
    assert bool(outcome.suspicions) == (status != "passed")
