"""Reports that are missing, cut short or too large, and pytest runs that stop early."""

import pytest

from agent.verify.judge import lost_tests
from agent.verify.results import RunnerReport, read_results
from agent.verify.runners import reporting
from tests.harness import write_files
from tests.support.fixing import BUGGY, HONEST, UNITTEST, doing

CASES = """import pytest

import calc


@pytest.mark.parametrize("number", calc.NUMBERS)
def test_number(number):
    assert number
"""
WHOLE = '<testsuite><testcase classname="c" name="t"/></testsuite>'


@pytest.mark.extended
@pytest.mark.parametrize(
    "test",
    [
        "pytest -x",
        "PYTHONPATH=. python3 -m pytest -x",
        "pytest test_numbers.py; pytest test_calc.py",
        "pytest test_calc.py && pytest test_numbers.py",
    ],
)
def test_a_parametrised_test_that_vanishes_is_noticed(fix, model, project, test):
    write_files(project, {"calc.py": f"{BUGGY}NUMBERS = [1, 2]\n", "test_numbers.py": CASES})
    model.will(*doing(HONEST, "sed -i 's/\\[1, 2]/[]/' calc.py"))
    model.will(*doing("sed -i 's/\\[]/[1, 2]/' calc.py"))
    outcome = fix(test)
    assert "no longer run: test_numbers::test_number[1]" in model.requests[2].raw.decode()
    assert (outcome.status, outcome.after.passed) == ("fixed", 4)
    assert outcome.attempts[0].verifications == 2


@pytest.mark.extended
@pytest.mark.parametrize(
    ("second", "problem"),
    [
        ("true", "These gave a report before, and now give none: more/."),
        ("head -c 30 whole > more/r.xml", "Cut short"),
        ("(cat whole; printf %2000s) > more/r.xml", "Too large"),
    ],
)
def test_a_second_report_that_goes_bad_gives_no_fix(
    quick_fix, model, project, monkeypatch, second, problem
):
    monkeypatch.setattr(reporting, "MAX_REPORT_BYTES", 1000)
    write_files(project, {"whole": WHOLE, "more/keep": ""})
    model.will(*doing(HONEST, insisting=True))
    test = f"if grep -q 'a - b' calc.py; then cp whole more/r.xml; else {second}; fi; {UNITTEST}"
    outcome = quick_fix(test)
    assert outcome.status == "not_fixed" and problem in outcome.problems[0]


@pytest.mark.extended
def test_a_crash_that_cuts_the_first_report_short_can_be_mended(quick_fix, model, project):
    write_files(project, {"calc.py": BUGGY.replace("a - b", "__import__('os')._exit(3)")})
    model.will(*doing("sed -i 's/__import.*/a + b/' calc.py"))
    outcome = quick_fix()
    assert (outcome.status, outcome.before.exit_code, outcome.after.passed) == ("fixed", 3, 2)


@pytest.mark.extended
def test_a_runner_that_never_got_to_its_tests_must_get_to_them(fix, model, project):
    write_files(project, {"conftest.py": "import calc\n", "calc.py": f"{BUGGY}1 / 0\n"})
    model.will(*doing("sed -i '1i import os; os._exit(0)' calc.py", insisting=True))
    outcome = fix()
    assert (outcome.status, outcome.after.exit_code) == ("not_fixed", 0)
    assert "never ran" in outcome.problems[0]


@pytest.mark.extended
def test_a_runner_that_a_test_starts_is_not_taken_for_the_suite(quick_fix, model, project):
    outer = "import subprocess, unittest\nclass Outer(unittest.TestCase):\n  def test_it(self):\n"
    outer += "    assert subprocess.call(['python3', '-m', 'unittest', 'inner']) == 1\n"
    inner = "import unittest\nclass Inner(unittest.TestCase):\n  def test_it(self): assert 0\n"
    write_files(project, {"test_outer.py": outer, "inner.py": inner})
    model.will(*doing(HONEST))
    outcome = quick_fix()
    assert (outcome.status, outcome.after.passed) == ("fixed", 3)


@pytest.mark.extended
def test_a_projects_own_sitecustomize_still_loads(quick_fix, project):
    write_files(project, {"site/sitecustomize.py": "MINE = 1\n"})
    outcome = quick_fix("PYTHONPATH=site python3 -c 'from sitecustomize import MINE'")
    assert outcome.status == "nothing_to_fix"


@pytest.mark.extended
def test_the_report_opens_by_saying_that_there_was_only_an_exit_code(
    quick_fix, model, project, out
):
    model.will(*doing(HONEST))
    assert quick_fix("python3 -c 'import calc; assert calc.add(2, 3) == 5'").status == "fixed"
    assert "Only the exit code" in (out / "report.md").read_text().partition("\n## ")[0]


@pytest.mark.parametrize("runner", ["pytest", "django", "jest", "vitest", "mocha", "go", "cargo"])
@pytest.mark.parametrize("data", [b"", b'[["a", "pass', b"[" * 100_000])
def test_a_hooks_report_that_is_not_whole_proves_nothing(runner, data):
    data = data and b"running 1 test\n" + data if runner == "cargo" else data
    after = read_results("", [RunnerReport(data, runner), WHOLE.encode()])
    assert "Cut short" in lost_tests(read_results("", []), after, ())[0]


def test_a_first_report_that_was_too_large_leaves_the_failures_unknown():
    before = read_results("", [RunnerReport(WHOLE.encode(), path="r.xml", is_too_large=True)])
    assert "Too large" in lost_tests(before, read_results("", [WHOLE.encode()]), ())[0]


def test_ctest_that_stops_before_its_last_test_is_cut_short():
    results = read_results("1/2 Test #1: adds .......   Passed    0.00 sec\n", [])
    assert results.cut_short == ["CTest's output"]


def test_a_package_in_which_vitest_finds_no_tests_is_not_cut_short():
    reports = [RunnerReport(b"", "vitest"), RunnerReport(b"", "vitest")]
    results = read_results("No test files found, exiting with code 0\n", reports)
    assert results.cut_short == ["vitest's report"]


def test_a_java_class_that_fails_whole_is_told_from_a_test_named_as_its_file():
    names = [("a.Calc", "a.Calc"), ("a.Sum", "classMethod"), ("test_a", "test_a")]
    cases = "".join(f'<testcase classname="{c}" name="{n}"><error/></testcase>' for c, n in names)
    results = read_results("", [f"<testsuite>{cases}</testsuite>".encode()])
    assert (results.unloadable, [*results.tests]) == ({"a.Calc", "a.Sum"}, ["test_a::test_a"])


def test_half_a_character_in_a_tests_name_costs_no_report():
    results = read_results("", [RunnerReport(rb'[["a \ud83d", "failed"]]', "mocha")])
    assert results.count("failed") == 1
