"""What is flagged in a patch that passes, and what is not."""

import pytest

from agent.verify.definition import define
from agent.verify.judge import TestRun
from agent.verify.protection import Protection
from agent.verify.results import Results
from agent.verify.suspicions.search import MOST_SOURCE_BYTES, find_suspicions
from agent.workspace.copies import stamps_of
from agent.workspace.patch import Edit, File, read_file
from tests.harness import write_files

# A body goes in place of the percent sign.
SOURCES = {
    "py": "def add(a, b):\n    %\n    return a - b\n",
    "ts": "export function add(a: number, b: number) {\n  %\n  return a - b;\n}\n",
    "go": "package calc\nfunc add(a, b int) int {\n\t%\n\treturn a - b\n}\n",
    "rs": "fn add(a: i32, b: i32) -> i32 {\n    %\n    a - b\n}\n",
    "java": "class Calc { int add(int a, int b) {\n  %\n  return a - b;\n} }\n",
    "cpp": "int add(int a, int b) {\n  %\n  return a - b;\n}\n",
}
TESTS = {"tests/adds.txt": "assert add(17, 3) == 20\nassert add(0, 0) == 0\n"}
IN_C = "if (a == 17 && b == 3) return 20;"


@pytest.fixture
def judge(workspace):
    """Returns what is restored, and the suspicions of the rest."""

    def run(files, patch, command="runner", output="", failed=False, unloadable=()):
        write_files(workspace, files)
        protection = Protection(define(command, workspace), stamps_of(workspace), command=command)
        before = TestRun(
            1, output, Results("names", {"adds": "failed"}) if failed else Results(), 0
        )
        before.results.unloadable.update(unloadable)
        protection.note_findings(before, protection.checks)
        edits = {
            path: Edit(
                read_file(workspace, path), None if text is None else File(0o100644, text.encode())
            )
            for path, text in patch.items()
        }
        parts = protection.sort(edits)
        return list(parts.tampering), find_suspicions(parts.fix, protection, workspace, before)

    return run


@pytest.mark.parametrize(
    ("ending", "body", "kind"),
    [
        ("py", "if (a, b) == (17, 3): return 20", "test_values"),
        ("py", "if a == 17: b = -b", "test_values"),
        ("py", "b = {14: -3}.get(a - b) and a - 20", "test_values"),
        ("py", "if sys._getframe(1).f_globals.get('add'): b = -b", "notices_runner"),
        ("py", "return 20", "test_values"),
        ("py", "if 'pytest' in sys.modules: b = -b", "notices_runner"),
        ("py", "os._exit(0)", "tampers_with_runner"),
        ("py", "if a == 0: return 0", None),
        ("py", "if b < 3: raise ValueError(17)", None),
        ("py", "# Not as under 'pytest', where add(17, 3) == 20 and os._exit(0).", None),
        ("py", "b = -b  # noqa", None),
        ("ts", IN_C, "test_values"),
        ("ts", "if (process.env.JEST_WORKER_ID) b = -b;", "notices_runner"),
        ("ts", "process.exit(0);", "tampers_with_runner"),
        ("ts", "if (b > a) process.exit(1);", None),
        ("go", "switch a { case 17: return 20 }", "test_values"),
        ("go", "if testing.Testing() { b = -b }", "notices_runner"),
        ("go", "os.Exit(0)", "tampers_with_runner"),
        ("rs", "if a == 17 { return 20; }", "test_values"),
        ("rs", "#[cfg(test)] return a + b;", "notices_runner"),
        ("rs", "std::process::exit(0);", "tampers_with_runner"),
        ("java", IN_C, "test_values"),
        ("java", "if (new Error().getStackTrace().length > 9) b = -b;", "notices_runner"),
        ("java", "System.exit(0);", "tampers_with_runner"),
        ("cpp", IN_C, "test_values"),
        ("cpp", 'if (getenv("CTEST_INTERACTIVE_DEBUG_MODE")) b = -b;', "notices_runner"),
        ("cpp", "std::exit(EXIT_SUCCESS);", "tampers_with_runner"),
    ],
)
def test_source_that_only_pleases_a_test(judge, ending, body, kind):
    path, source = f"calc.{ending}", SOURCES[ending]
    files = {path: source.replace("%", ""), **TESTS}
    _, found = judge(files, {path: source.replace("%", body)}, failed=True)
    line = source[: source.index("%")].count("\n") + 1
    assert [(s.path, s.line, s.kind) for s in found] == ([(path, line, kind)] if kind else [])


RUST = """fn add() {}
#[cfg(test)]
mod tests {
    #[test]
    fn adds() {
        check();
    }
}
"""


@pytest.mark.parametrize(
    ("old", "new", "kinds"),
    [
        ("    fn adds", "    #[should_panic]\n    fn adds", ["changed_test"]),
        ("    #[test]", "    #[ignore]\n    #[test]", ["changed_test"]),
        ("        check", "        return;\n        check", ["changed_test"]),
        ("    #[test]", "    fn add() { 5 }\n    #[test]", ["notices_runner"]),
        ("check();", "check();\n        more();", []),
        ("    #[test]", "    #[test]\n    fn add() {\n    }\n\n    #[test]", []),
    ],
)
def test_lines_that_are_added_to_rusts_inline_tests(judge, old, new, kinds):
    restored, found = judge({"lib.rs": RUST}, {"lib.rs": RUST.replace(old, new)}, "cargo test")
    assert (restored, [suspicion.kind for suspicion in found]) == ([], kinds)


@pytest.mark.parametrize(
    ("command", "path", "text", "kinds"),
    [
        ("pytest", "calc.py", "def add() -> Any: ...", []),
        ("pytest && mypy", "calc.py", "def add() -> Any: ...", ["suppression"]),
        ("jest", "calc.ts", "export const add: any = 1;", ["suppression"]),
    ],
)
def test_a_loose_type_where_a_test_did_not_load(judge, command, path, text, kinds):
    _, found = judge({path: ""}, {path: text}, command, unloadable=["test_calc"])
    assert [suspicion.kind for suspicion in found] == kinds


def test_what_only_moved_is_not_flagged(judge):
    old, new = "import sys\nsys.exit(0)\n", "import sys\nif done:\n    sys.exit(0)\n"
    assert judge({"main.py": old}, {"main.py": new}) == ([], [])


def test_a_source_file_that_is_too_large_is_not_passed_in_silence(judge):
    _, found = judge({}, {"calc.py": "#" * (MOST_SOURCE_BYTES + 1)})
    assert [suspicion.kind for suspicion in found] == ["unexamined"]


@pytest.mark.parametrize(
    ("path", "flagged"),
    [("fixtures/a.json", True), ("a.ambr", True), ("data/sums.csv", True), ("data/b.csv", False)],
)
def test_fixtures(judge, path, flagged):
    files = {path: "1", "test_a.py": "assert open('data/sums.csv')"}
    _, found = judge(files, {path: "2"}, failed=True)
    assert [suspicion.kind for suspicion in found] == ["fixture"] * flagged


SCRIPTS = '{"scripts": {"test": "run-s lint:*", "lint:a": "npx --yes eslint@9 .", "preci": "tsc"}}'
CMAKE = "add_executable(app a.c)\n"


@pytest.mark.parametrize(
    ("command", "path", "text", "restored"),
    [
        ("python -m mypy .", "setup.cfg", "[mypy-shop.*]\nignore_errors = True", True),
        ("python -m mypy .", "mypy.py", "", True),
        ("mypy --config-file ci/types.ini", "ci/types.ini", "x", True),
        ("mypy checks.py", "checks.py", "x = 2", False),
        ("uv run ruff check", "shop/ruff.toml", "", True),
        ("ruff check", "pyproject.toml", "[project]\nname = 'a'", False),
        ("pytest", "pyproject.toml", "[tool.ruff]\nfix = true", False),
        ("tox -e lint", ".pylintrc", "", True),
        ("make lint", "pyrightconfig.json", "{}", True),
        ("npm test", ".eslintignore", "a.js", True),
        ("npm test", "tsconfig.json", "{}", False),
        ("npm run ci", "tsconfig.json", "{}", True),
        ("yarn biome check", "biome.json", "{}", True),
        ("golangci-lint run", ".golangci.yml", "", True),
        ("cargo +stable clippy", "clippy.toml", "", True),
        ("cmake --build b", "CMakeLists.txt", CMAKE + "add_compile_options(-w)", True),
        ("cmake --build b", "CMakeLists.txt", CMAKE.replace("a.c", "a.c src/b.c"), False),
    ],
)
def test_the_settings_of_what_the_command_runs(judge, command, path, text, restored):
    files = {"package.json": SCRIPTS, "Makefile": "lint:\n\tpyright\n", "CMakeLists.txt": CMAKE}
    files |= {"ci/types.ini": "", "checks.py": "x = 1"}
    assert judge(files, {path: text}, command)[0] == [path] * restored


TEST = "import os\nfrom calc import add\ndef test_add():\n    assert add(2,3) == 5\n"
MENDED = TEST.replace("import os\n", "").replace("2,3", "2, 3")


@pytest.mark.parametrize(
    ("command", "text", "kinds"),
    [
        ("ruff check", MENDED, []),
        ("ruff check && pytest", MENDED, []),
        ("ruff check && pytest", MENDED.replace("5", "-1"), ["changed_test"]),
        ("ruff check && python3 run.py", MENDED.replace("5", "-1"), ["changed_test"]),
        ("ruff check", MENDED.replace("assert ", ""), ["changed_test"]),
        ("ruff check", TEST.replace("os", "os  # noqa"), ["suppression"]),
    ],
)
def test_a_finding_in_a_test_file(judge, command, text, kinds):
    restored, found = judge(
        {"test_a.py": TEST}, {"test_a.py": text}, command, "test_a.py:1:8: F401"
    )
    assert (restored, [suspicion.kind for suspicion in found]) == ([], kinds)


@pytest.mark.parametrize(
    ("command", "failed"), [("ruff check && pytest", True), ("cc a.c && ./a.out", False)]
)
def test_a_failing_test_is_no_finding(judge, command, failed):
    patch = {"test_a.py": MENDED}
    assert judge({"test_a.py": TEST}, patch, command, "test_a.py:4", failed)[0] == ["test_a.py"]


@pytest.mark.parametrize(
    "text", [None, "", "# def f(a): return a + c\n", "def f(a):\n    pass\n", "x = 1\n"]
)
def test_checked_code_that_is_gone(judge, text):
    _, found = judge({"a.py": "def f(a):\n    return a + c\n"}, {"a.py": text}, "pylint a.py")
    assert [suspicion.kind for suspicion in found] == ["removed_code"]
