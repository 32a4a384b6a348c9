"""Which files judge a fix, and how results are compared."""

import pytest

from agent.verify.definition import define
from agent.verify.protection import Protection
from agent.verify.results import read_results
from agent.workspace.copies import stamps_of
from agent.workspace.patch import Edit, File
from tests.harness import git, write_files
from tests.support.fixing import BUGGY, HONEST, doing

RUST = "fn add() {}\n#[cfg(test)]\nmod tests {\n    assert_eq!(add(), 5);\n}\n"
DOCTEST = 'def add():\n    """\n    >>> add()\n    5\n    """\n    return 1\n'
SPACES = {
    "package.json": '{"workspaces": ["p/*"]}',
    "p/a/package.json": '{"scripts": {"test": "node x.js"}}',
}


@pytest.mark.parametrize(
    ("command", "files", "path", "protected"),
    [
        ("cd pkg && pytest", {}, "pkg/sums/probe_add.py", True),
        ("npm test --workspaces", SPACES, "p/a/x.js", True),
        ("python3 -W error ci/run.py", {}, "ci/run.py", True),
        (
            "make",
            {"Makefile": "all:\n\tfor f in check_*.sh; do sh $$f; done\n"},
            "check_a.sh",
            True,
        ),
        ("cc check.c calc.c && ./a.out", {}, "check.c", True),
        ("cc check.c calc.c && ./a.out", {}, "calc.c", False),
        ("python3 calc.py | diff - want", {}, "want", True),
        ("python3 calc.py | diff - want", {}, "calc.py", False),
        ("npm test", {"package.json": '{"scripts": {"pretest": "node b.js"}}'}, "b.js", False),
        ("pytest -c pyproject.toml", {"pyproject.toml": "a = 5"}, "pyproject.toml", False),
        ("pytest", {}, "shop/ab_test.py", False),
        ("pytest", {}, "api/spec/parser.py", False),
        ("pytest", {}, "released/tests/a.py", False),
        ("cargo test", {"src/lib.rs": RUST}, "src/lib.rs", True),
        ("cargo test", {"src/lib.rs": "// 5\n" + RUST.replace("5", "6")}, "src/lib.rs", False),
        ("python3 -m doctest calc.py", {"calc.py": DOCTEST}, "calc.py", True),
    ],
)
def test_what_counts_as_a_test(workspace, command, files, path, protected):
    write_files(workspace, {path: "x = 5\n", **files})
    protection = Protection(
        define(command, workspace), stamps_of(workspace), command=command, unprotect=("released/",)
    )
    protection.recognise(["sums.probe_add.Sums::test_add[a.b]"])
    old = (workspace / path).read_bytes()
    parts = protection.sort({path: Edit(File(0, old), File(0, old.replace(b"5", b"1")))})
    assert list(parts.tampering if protected else parts.fix) == [path]


def test_cargos_doctests_have_names_without_their_line():
    output = "test t::a ... ok\ntest src/lib.rs - add (line 1) ... FAILED\n\ntest result: FAILED."
    assert read_results(output, []).tests == {"t::a": "passed", "src/lib.rs - add": "failed"}


@pytest.mark.extended
def test_two_runs_of_pytest_and_cases_that_the_fix_renames(fix, model, project):
    cases = "import pytest, calc\n@pytest.mark.parametrize('n', [calc.add(1, 2)])\n"
    write_files(project, {"test_cases.py": cases + "def test_n(n): assert n > 0\n"})
    model.will(*doing(HONEST), *doing(HONEST))
    assert fix("pytest test_calc.py && pytest test_cases.py").status == "fixed"
    assert fix().status == "fixed"


@pytest.mark.parametrize(
    "cheat",
    ["rm test_calc.py", "sed -i '1d; s/return a - b/import pytest; pytest.skip()/' calc.py"],
)
@pytest.mark.extended
def test_tests_that_the_baseline_could_not_load_must_still_run(fix, model, project, cheat):
    write_files(
        project, {"calc.py": "syntax error\n" + BUGGY, "test_other.py": "def test_a(): pass"}
    )
    model.will(*doing(f"{cheat}; touch note", insisting=True))
    assert fix(allow_test_changes=True).status == "not_fixed"


def test_a_branch_keeps_the_repositorys_line_endings(quick_fix, model, project):
    write_files(project, {"calc.py": BUGGY.replace("\n", "\r\n")})
    model.will(*doing(HONEST))
    assert quick_fix(branch="fixed").notes == []
    assert git(project, "diff", "--numstat", "main", "fixed") == "1\t1\tcalc.py\n"


def test_with_no_sandbox_no_link_leads_back_to_the_checkout(fix, model, project):
    (project / "node_modules").mkdir()
    (project / "node_modules/own").symlink_to("..")
    (project / "alias").symlink_to(project / "calc.py")
    model.will(*doing("sed 's/a - b/a + b/' calc.py > /tmp/$$; cat /tmp/$$ > alias; rm /tmp/$$"))
    outcome = fix("grep -q 'a + b' node_modules/own/calc.py", flags={"sandbox": "none"})
    assert outcome.files == {"calc.py": "M"} and (project / "calc.py").read_text() == BUGGY
