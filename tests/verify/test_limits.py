import tracemalloc

from agent.verify.definition import define
from agent.verify.results import EXIT_CODE, read_results
from tests.harness import git, write_files
from tests.support.fixing import HONEST, doing


def test_a_large_junit_report_takes_less_memory_than_its_own_size():
    noise = "<properties>" + '<property name="a" value="b"/>' * 50 + "</properties>"
    cases = "".join(f'<testcase classname="t" name="n{n}">{noise}</testcase>' for n in range(2000))
    report = f'<testsuite>{cases}<testcase name="last"><failure/></testcase></testsuite>'.encode()
    tracemalloc.start()
    results = read_results("", [report])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (results.total, results.named("failed")) == (2001, ["last"]) and peak < len(report)


def test_junit_outcomes_are_read_in_nested_suites():
    report = b"""<testsuites><testsuite><testsuite>
        <testcase classname="a" name="ok"><system-out>error</system-out></testcase>
        <testcase classname="a" name="off"><skipped message="No">database</skipped></testcase>
        <testcase classname="a" name="both"><skipped/><error message="collection"/></testcase>
        </testsuite><testcase name="b"><error message="collection failure"/></testcase>
    </testsuite></testsuites>"""
    results = read_results("", [report])
    assert results.tests == {"a::ok": "passed", "a::off": "skipped", "a::both": "failed"}
    assert (results.unloadable, results.skip_reasons) == ({"b"}, ["No database"])


def test_a_report_that_is_cut_too_deep_or_other_xml_is_no_evidence():
    deep = b"<testsuite>" * 100_000 + b"</testsuite>" * 100_000
    reports = [b'<testsuite><testcase name="a"/>', deep, b"<pom><testsuite/></pom>"]
    assert read_results("", reports).evidence == EXIT_CODE


def test_make_variables_that_name_themselves_do_not_multiply(workspace):
    write_files(workspace, {"Makefile": f"A = {'$(A)' * 50_000}\ntest:\n\tpytest\n"})
    assert "pytest" in define("make test", workspace).programs


def test_a_file_that_the_user_has_git_ignore_is_in_neither_patch_nor_branch(
    quick_fix, model, project, out, tmp_path
):
    write_files(tmp_path, {"rules": "*.mine\n", "project/notes.mine": "LEAK\n"})
    git(project, "config", "core.excludesFile", tmp_path / "rules")
    model.will(*doing(HONEST, "echo more >> notes.mine; cp notes.mine new.mine"))
    assert quick_fix(branch="mended").status == "fixed"
    assert ".mine" not in (out / "fix.patch").read_text()
    assert git(project, "diff", "--name-only", "main", "mended") == "calc.py\n"
