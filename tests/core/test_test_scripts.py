"""What a shell command's exit status proves about the tests in it."""

import pytest

from agent.core.evidence.scripts import Script, ran_no_test, runners_summary


@pytest.mark.parametrize(
    "command",
    [
        "cd api && PYTHONPATH=src timeout 60 .venv/bin/python3.12 -W error -m pytest -q 2>&1",
        "uv run --with pytest-cov pytest",
        "npm run test:unit -- --ci",
        "npm --prefix web test",
        "pytest -n 2 -l -c tox.ini",
        "nice -n 5 make test",
        "npx vitest run",
        "node --test",
        "go test ./...",
        "cargo test --all",
        "make -C lib -j4 check",
        "./gradlew :app:test",
        "python manage.py test",
        "python tests/runtests.py forms",
        "bash -c 'cd x && pytest'",
        "cat > a.py <<'E'\nx = 1\nE\npytest",
    ],
)
def test_a_runner_is_found(command):
    assert Script(command).runs_tests


@pytest.mark.parametrize(
    "command",
    [
        "pip install pytest",
        "grep -rn pytest .",
        "echo 'ok; pytest'",
        "cat tests/test_a.py",
        "pytest --version",
        "pytest --collect-only",
        "bash -n run_tests.sh",
        "node --check a.test.js",
        "make -n test",
        "ctest -N",
        "tox -l",
        "go test -c ./api",
        "cargo check",
        "npm install jest",
        "test -e x # pytest",
        "cat > run.sh <<'E'\npytest\nE",
        "echo 'unclosed test",
    ],
)
def test_a_mention_of_one_is_no_run(command):
    assert not Script(command).runs_tests


@pytest.mark.parametrize(
    ("command", "result"),
    [
        ("sh run_tests.sh 0", "passed"),
        ("sh run_tests.sh 1", "failed"),
        ("sh run_tests.sh 1 2>&1 | tail -5", "failed"),
        ("sh run_tests.sh 0 | grep FAILED", "passed"),
        ("echo y | sh run_tests.sh 1 |& cat", "failed"),
        ("(cd . && sh run_tests.sh 1) | tail", "failed"),
        ("sh run_tests.sh 0 && echo fine", "passed"),
        ("sh run_tests.sh 1 && echo fine", "failed"),
        ("sh run_tests.sh 0; sh run_tests.sh 1", "failed"),
        ("sh run_tests.sh 1; sh run_tests.sh 0", "unknown"),
        ("sh run_tests.sh 1; echo $?", "unknown"),
        ("sh run_tests.sh 1\necho done", "unknown"),
        ("sh run_tests.sh 1 || true", "unknown"),
        ("true || sh run_tests.sh 1", "unknown"),
        ("true || (cd . && sh run_tests.sh 1)", "unknown"),
        ("sh run_tests.sh 1 | tail && echo fine", "unknown"),
        ("(sh run_tests.sh 1 | tail)", "unknown"),
        ("(true; sh run_tests.sh 1 | tail) | (cat; true)", "unknown"),
        ("! sh run_tests.sh 1", "unknown"),
        ("sh run_tests.sh 1 &", "unknown"),
        ("echo $(sh run_tests.sh 1)", "unknown"),
        ("for n in 1 0; do sh run_tests.sh $n; done", "unknown"),
        ("bash -c 'sh run_tests.sh 1 | tail'", "unknown"),
    ],
)
def test_only_the_runners_own_exit_code_counts(host_tools, workspace, command, result):
    (workspace / "run_tests.sh").write_text("echo ran; exit $1")
    ending = host_tools.shell(command).display.ending
    assert Script(command).judge(ending.exit_code, ending.stages).result == result


@pytest.mark.parametrize(
    "line",
    ["1 failed, 2 passed in 0.1s", "FAILED (failures=1)", "Tests: 3 passed, 3 total", "OK"],
)
def test_the_runners_count_is_picked_from_its_output(line):
    assert runners_summary(f"collected 3\n{line}\n[exit code 1]") == line


@pytest.mark.parametrize(
    ("output", "is_empty"),
    [
        ("Ran 0 tests in 0.000s\n\nOK", True),
        ("Ran 10 tests in 0.100s\n\nOK", False),
        ("test result: ok. 0 passed; 0 failed; 0 ignored; 0 measured; 4 filtered out", True),
        ("test result: ok. 4 passed; 0 failed\ntest result: ok. 0 passed; 0 failed", False),
        ("ok  \tapi\t0.002s [no tests to run]\n?   \tcmd\t[no test files]", True),
        ("ok  \tapi\t0.002s\n?   \tcmd\t[no test files]", False),
        ("No tests were found!!!", True),
        ("===== 3 skipped in 0.01s =====", True),
        ("1 passed, 3 skipped in 0.01s", False),
        ("", False),
    ],
)
def test_a_runner_that_ran_nothing_is_noticed(output, is_empty):
    assert ran_no_test(output) == is_empty
