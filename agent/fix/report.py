"""report.md. Whatever came from a model, a test or an issue is fenced, so that it stays text."""

import re
import textwrap

from agent.fix.outcome import Outcome, Tests
from agent.protocol.quota import describe_cost
from agent.text.escaping import fenced
from agent.text.wording import count, excerpt
from agent.verify.results import EXIT_CODE

_TITLES = {
    "fixed": "Verified fix",
    "nothing_to_fix": "Nothing to fix",
    "not_fixed": "Not fixed",
    "error": "Not fixed: an error",
    "interrupted": "Not fixed: interrupted",
}
_ONLY_AN_EXIT_CODE = (
    "**Only the exit code shows this.** The failing run named no test that failed, so none was "
    "seen to go from failing to passing."
)
# Together these stay under GitHub's 65,536 characters for a pull request's body.
_SECTION, _DIFF = 4000, 20_000
_SUSPECT = "**Read this first: the patch may only please the tests.**"
_PARTS = re.compile(r"(?is).*?\**\bcause\b\**:\**(.+?)\**\bchange\b\**:\**(.+)")


def write_report(outcome: Outcome, patch: bytes, issue: str | None, outputs: dict[str, str]) -> str:
    """Writes report.md. `outputs` has the test command's outputs, by heading."""
    fixed = outcome.status == "fixed"
    parts = [f"# {_TITLES[outcome.status]}"]
    if outcome.suspicions:
        parts[0] += f", with {count(len(outcome.suspicions), 'suspicion')}"
        parts += [_SUSPECT, _prose([*map(str, outcome.suspicions)])]
    if fixed:
        parts.append("The patch passed the tests on a clean copy, apart from the model.")
    if fixed and outcome.still_failing:
        parts.append("Other tests failed before it, and still do. The notes name them.")
    if fixed and outcome.before and not outcome.before.failures:
        parts.append(_ONLY_AN_EXIT_CODE)
    parts += _section("Why", [outcome.error or "", *outcome.problems])
    explained = _PARTS.fullmatch(outcome.text) if fixed else None
    cause, change = explained.groups() if explained else (outcome.text, "")
    parts += _section("Cause" if fixed else "The model's last words", [cause])
    if fixed:
        files = [f"{letter} {path}" for path, letter in outcome.files.items()]
        parts += ["## Change", *([_prose([change])] if change else []), _prose(files)]
        diff = re.sub(
            r"(?s)GIT binary patch\n.*?(?=\ndiff --git |\Z)",
            "(binary)",
            patch.decode(errors="replace"),
        )
        parts += _folded("Diff", excerpt(diff, _DIFF), "diff")
    parts += _tests(outcome)
    if check := outcome.cross_check:
        parts += _section(f"Cross-check: {check.status}", [check.reason, *check.tests])
        parts += _folded("Its tests, not in the patch", excerpt(check.patch, _SECTION), "diff")
        parts += _folded("Their output", excerpt(check.output, _SECTION // 2))
    parts += _section(
        "Tampering, left out of the patch", [f"{p}: {why}" for p, why in outcome.tampering.items()]
    )
    parts += _section("Tests that were changed, as allowed", outcome.test_changes)
    parts += _section("Written first, and seen to fail", outcome.frozen_tests)
    parts += _section("Flaky, so not counted", outcome.flaky)
    parts += _section(
        "Read before merging: these can run by themselves",
        [f"{p}: {why}" for p, why in outcome.flagged.items()],
    )
    parts += _section("Notes", outcome.notes)
    for heading, text in {**outputs, "The issue": issue or ""}.items():
        parts += _folded(heading, excerpt(text, _SECTION))
    return "\n\n".join([*parts, "## Cost", cost_line(outcome)]) + "\n"


def cost_line(outcome: Outcome) -> str:
    usage = outcome.usage
    dollars = describe_cost(outcome.cost_usd, outcome.quotas)
    return (
        f"{dollars} · {count(len(outcome.attempts), 'attempt')} · {count(outcome.steps, 'step')} · "
        f"{usage.input:,} tokens in ({usage.cached:,} cached), {usage.output:,} out · "
        f"{outcome.seconds:.0f} s"
    )


def _tests(outcome: Outcome) -> list[str]:
    if outcome.before is None:
        return []

    def row(label: str, tests: Tests) -> str:
        counts = (tests.passed, tests.failed, tests.skipped)
        cells = ["?"] * 3 if tests.evidence == EXIT_CODE else map(str, counts)
        return f"| {label} | {' | '.join(cells)} | {tests.exit_code} |"

    rows = [
        "| | Passed | Failed | Skipped | Exit code |",
        "|---|---|---|---|---|",
        row("Before", outcome.before),
    ]
    rows += [row("After", outcome.after)] if outcome.after else []
    rows += [row("Guard, before", outcome.guard_before)] if outcome.guard_before else []
    rows += [row("Guard, after", outcome.guard_after)] if outcome.guard_after else []
    judged = (
        "the exit code alone"
        if outcome.evidence == EXIT_CODE
        else f"each test's result, from {outcome.evidence}"
    )
    failed = (
        ["Failed before:", _prose(outcome.before.failures[:30])] if outcome.before.failures else []
    )
    return [
        "## Tests",
        fenced(excerpt(outcome.test, _SECTION), "sh"),
        "\n".join(rows),
        f"Judged by {judged}.",
        *failed,
    ]


def _section(heading: str, lines: list[str]) -> list[str]:
    return [f"## {heading}", _prose(lines)] if any(map(str.strip, lines)) else []


def _prose(paragraphs: list[str]) -> str:
    """Fences prose, and wraps it, since a viewer does not wrap a fence."""
    lines = excerpt("\n".join(filter(None, paragraphs)), _SECTION).split("\n")
    return fenced(
        "\n".join(
            textwrap.fill(line, 100, break_long_words=False, break_on_hyphens=False)
            for line in lines
        )
    )


def _folded(heading: str, text: str, language: str = "text") -> list[str]:
    return (
        [f"<details><summary>{heading}</summary>", fenced(text, language), "</details>"]
        if text.strip()
        else []
    )
