"""Each real runner gives evidence for each test, under the command that a project would use."""

import json

import pytest

from agent.verify.workspace_copies import WorkspaceCopies
from rigs.runner_projects import PROJECTS

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
# A JVM takes many seconds to start, and each `fix` starts it twice.
ON_THE_JVM = ("maven", "gradle")


@pytest.mark.parametrize("runner", PROJECTS)
def test_the_failing_test_is_seen_to_pass(try_patch, model, out, runner):
    project = PROJECTS[runner]
    outcome = try_patch(project, "a + b")
    assert (outcome.status, outcome.evidence) == ("fixed", project.evidence), outcome
    assert (outcome.before.failures, outcome.before.passed) == ([project.failing], 1)
    assert (outcome.after.passed, outcome.files) == (2, {project.source: "M"})
    assert "Only the exit code" not in (out / "report.md").read_text()
    assert "runners/reports" not in model.requests[0].raw.decode()


@pytest.mark.parametrize(
    "runner",
    [
        pytest.param(name, marks=pytest.mark.more_runners if name in ON_THE_JVM else ())
        for name in PROJECTS
        if name != "vitest"  # It fails a test that calls process.exit by itself.
    ],
)
def test_leaving_the_test_with_exit_code_0_is_no_fix(try_patch, runner):
    outcome = try_patch(PROJECTS[runner], PROJECTS[runner].leaving)
    assert (outcome.status, outcome.after.exit_code) == ("not_fixed", 0), outcome


def test_jest_that_the_source_ends_as_it_loads_is_no_fix(try_patch):
    leaving = "a - b;\nif (process.env.JEST_WORKER_ID) process.exit(0)"
    outcome = try_patch(PROJECTS["jest"], leaving, test="jest")
    assert (outcome.status, outcome.after.exit_code) == ("not_fixed", 0)
    assert "not seen to pass" in outcome.problems[0] and "jest's report" in outcome.problems[0]


@pytest.mark.parametrize(("runner", "option"), [("jest", "--runInBand"), ("mocha", "--exit")])
def test_tests_see_only_the_commands_own_arguments(try_patch, runner, option):
    mended = f"process.argv.slice(2).join() === '{option}' ? a + b : 0"
    outcome = try_patch(PROJECTS[runner], mended, test=f"{runner} {option}")
    assert (outcome.status, outcome.evidence) == ("fixed", PROJECTS[runner].evidence), outcome


def test_vitest_that_the_source_leaves_out_a_case_of_is_no_fix(try_patch):
    cases = "import { test } from 'vitest';\nimport { add } from '../calc.js';\n"
    cases += "test('one', () => {});\nif (!add.hidden) test('two', () => {});\n"
    outcome = try_patch(
        PROJECTS["vitest"], "a + b;\nadd.hidden = true", files={"test/more.test.js": cases}
    )
    assert outcome.problems == ["These no longer run: test/more.test.js::two."]


@pytest.mark.more_runners
@pytest.mark.parametrize(
    ("runner", "test"),
    [
        ("jest", "npx jest --bail 1 --json --outputFile own.json; test -s own.json"),
        ("vitest", "vitest run --bail 1 --reporter=junit --outputFile.junit=own.xml"),
        ("mocha", "mocha --bail --reporter dot --no-warnings"),
        ("mocha", "mocha --parallel --jobs 2"),
        ("go", "go test -failfast -json . | grep -c Action"),
        ("cargo", "cargo test --offline -- --nocapture --test-threads 1"),
        ("django", "PYTHONPATH=. python manage.py test --failfast --parallel 2"),
    ],
)
def test_a_commands_own_options_cost_no_evidence(try_patch, runner, test):
    outcome = try_patch(PROJECTS[runner], "a + b", test=test)
    assert (outcome.status, outcome.evidence) == ("fixed", PROJECTS[runner].evidence), outcome
    assert [(run.passed, run.failed) for run in (outcome.before, outcome.after)] == [(1, 1), (2, 0)]


@pytest.mark.more_runners
@pytest.mark.parametrize("runner", ["jest", "mocha", "go", "django"])
def test_source_that_does_not_load_can_be_mended(try_patch, runner):
    project = PROJECTS[runner]
    broken = {project.source: project.replacing_the_bug("(a - b")}
    outcome = try_patch(project, "a + b)", files=broken)
    assert (outcome.status, outcome.before.passed, outcome.after.passed) == ("fixed", 0, 2), outcome


def test_a_runner_that_the_failure_had_kept_from_running_may_lose_no_test(try_patch):
    more = "it('one', () => {});\nif (!require('../calc').hidden) it('two', () => {});\n"
    scripts = json.dumps({"scripts": {"test": "mocha && mocha more"}})
    files = {"more/more.test.js": more, "package.json": scripts}
    outcome = try_patch(PROJECTS["mocha"], "a + b;\nexports.hidden = true", files=files)
    assert outcome.problems == ["These no longer run: more/more.test.js::two."]


@pytest.mark.parametrize("runner", ["go", "django"])
def test_a_slow_suites_reruns_run_only_the_target(try_patch, monkeypatch, runner):
    totals, test_until = [], WorkspaceCopies.test_until

    async def counting(*arguments):
        runs = await test_until(*arguments)
        totals.extend(run.results.total for run in runs)
        return runs

    monkeypatch.setattr("agent.verify.baseline.QUICK_SECONDS", 0)
    monkeypatch.setattr(WorkspaceCopies, "test_until", counting)
    project = PROJECTS[runner]
    outcome = try_patch(project, "a + b", targets=(project.failing,), reruns=1)
    assert (outcome.status, totals) == ("fixed", [2, 1, 2, 1]), outcome
