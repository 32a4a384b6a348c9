"""The result of a fix, as `result.json` and the last line of `--json` have it."""

from typing import Literal

from msgspec import UNSET, Struct, UnsetType, field

from agent.context.masking import masked
from agent.errors import AgentError
from agent.fix.attempt import Attempt
from agent.fix.ci_log.commands import not_reproduced
from agent.fix.cross_check import CrossCheck
from agent.fix.fixer import Fixer
from agent.fix.job import UNVERIFIED
from agent.protocol.quota import Quota
from agent.storage.usage import Usage
from agent.text.escaping import well_formed
from agent.text.wording import name_paths
from agent.verify.judge import TestRun
from agent.verify.suspicions.suspicion import Suspicion
from agent.workspace.checkpoints.flags import flag
from agent.workspace.patch import as_changes

FORMAT_VERSION = 1
_MAX_NAMES = 200
Status = Literal["fixed", "nothing_to_fix", "not_fixed", "error", "interrupted"]
_EXIT_CODES = {"fixed": 0, "nothing_to_fix": 0, "not_fixed": 1, "interrupted": 130}


class Tests(Struct):
    exit_code: int
    evidence: str
    passed: int
    failed: int
    skipped: int
    failures: list[str]
    seconds: float


class AttemptSummary(Struct):
    attempt: int
    session: str | None
    verified: bool
    verifications: int
    problems: list[str]
    tampering: dict[str, str]


class Outcome(Struct, tag_field="type", tag="result"):
    status: Status
    session: str | None = None
    text: str = ""
    steps: int = 0
    usage: Usage = field(default_factory=Usage)
    cost_usd: float | None = None
    error: str | None = None
    error_kind: str | UnsetType = UNSET
    usage_estimated: bool | UnsetType = UNSET
    quotas: tuple[Quota, ...] | UnsetType = UNSET
    version: int = FORMAT_VERSION
    exit_code: int = 0
    model: str | None = None
    test: str = ""
    log_command: str | None = None
    evidence: str | None = None
    before: Tests | None = None
    after: Tests | None = None
    flaky: list[str] = []
    targets: list[str] = []
    still_failing: list[str] = []
    guard: str | None = None
    guard_before: Tests | None = None
    guard_after: Tests | None = None
    problems: list[str] = []
    tampering: dict[str, str] = {}
    files: dict[str, str] = {}
    unverified_files: dict[str, str] = {}
    flagged: dict[str, str] = {}
    suspicions: list[Suspicion] = []
    cross_check: CrossCheck | None = None
    test_changes: list[str] = []
    frozen_tests: list[str] = []
    notes: list[str] = []
    attempt: int | None = None
    attempts: list[AttemptSummary] = []
    seconds: float = 0
    out: str | None = None
    applied: bool = False
    branch: str | None = None


def failed_outcome(error: AgentError | None) -> Outcome:
    """Returns the outcome for an error, or with None for an interruption."""
    if error is None:
        return Outcome("interrupted", error="Interrupted.", exit_code=_EXIT_CODES["interrupted"])
    message, kind = well_formed(str(error)), error.error_kind
    return Outcome("error", error=message, error_kind=kind, exit_code=error.exit_code)


def shown_attempt(fixer: Fixer) -> Attempt | None:
    """Returns the winner, or else the attempt that came closest."""

    def distance(attempt: Attempt) -> float:
        run = attempt.verdict.run if attempt.verdict else None
        return len(run.failures) if run else float("inf")

    with_changes = [attempt for attempt in fixer.attempts if attempt.unverified]
    return fixer.winner or min(with_changes or fixer.attempts, key=distance, default=None)


def conclude(fixer: Fixer, stopped: Outcome | None) -> Outcome:
    """Sums up a fix. `stopped` says what broke the work off, if anything did."""
    outcome = _status(fixer, stopped)
    outcome.test, outcome.model = well_formed(fixer.job.test), fixer.model_name
    outcome.error = outcome.error and well_formed(outcome.error)
    if budget := fixer.budget:
        outcome.steps, outcome.usage, outcome.cost_usd = budget.steps, budget.usage, budget.cost_usd
        outcome.usage_estimated, outcome.quotas = budget.estimated or UNSET, budget.quotas
    else:
        outcome.cost_usd = 0.0
    if baseline := fixer.baseline:
        outcome.notes = _texts(baseline.run.notes)
        outcome.before, outcome.flaky = _tests(baseline.run), _texts(sorted(baseline.flaky))
    outcome.attempts = [
        AttemptSummary(
            a.number,
            a.session,
            a.verified,
            a.verifications,
            problems=_problems(a),
            tampering=_names(a.tampering),
        )
        for a in fixer.attempts
    ]
    if attempt := shown_attempt(fixer):
        _describe(attempt, outcome)
    _describe_scope(fixer, attempt, outcome)
    if fixer.winner and fixer.cross_check:
        outcome.cross_check = fixer.cross_check
        outcome.suspicions = [*fixer.cross_check.suspicions(), *outcome.suspicions]
    outcome.evidence = outcome.before.evidence if outcome.before else None
    if log := fixer.job.log:
        outcome.log_command = log.command or None
        if baseline and baseline.run.passed:
            outcome.notes.append(not_reproduced(log))
    return masked(outcome, fixer.redact)


def _status(fixer: Fixer, stopped: Outcome | None) -> Outcome:
    baseline, attempts = fixer.baseline, fixer.attempts
    errors = [attempt.error for attempt in attempts if attempt.error]
    limits = [fixer.limit, *(attempt.limit for attempt in attempts)]
    if fixer.winner:
        return Outcome("fixed")
    if stopped or (errors and len(errors) == len(attempts)):
        return stopped or failed_outcome(errors[0])
    if baseline and baseline.has_nothing_to_mend and fixer.job.issue is None:
        return Outcome("nothing_to_fix")
    if baseline and baseline.is_flaky and not attempts:
        which = f" ({name_paths(baseline.flaky)})" if baseline.flaky else ""
        limits.append(
            f"The failure is flaky: it came and went with nothing changed{which}, so no fix could "
            "be proved. Make it fail every time, or pass --reruns 0."
        )
    return Outcome("not_fixed", error=next(filter(None, limits), None), exit_code=1)


def _describe(attempt: Attempt, outcome: Outcome) -> None:
    outcome.attempt, outcome.session, outcome.text = (
        attempt.number,
        attempt.session,
        attempt.explanation,
    )
    outcome.problems, outcome.tampering = _problems(attempt), _names(attempt.tampering)
    outcome.frozen_tests = _texts(attempt.frozen)
    outcome.before = _tests(attempt.before) if attempt.before else outcome.before
    if verdict := attempt.verdict:
        outcome.after = _tests(verdict.run) if verdict.run else None
        outcome.test_changes, outcome.notes = _texts(verdict.test_changes), _texts(verdict.notes)
        if attempt.verified:
            outcome.files = _names({path: edit.letter for path, edit in verdict.edits.items()})
            outcome.flagged = _names(flag(as_changes(verdict.edits)))
            outcome.suspicions = [
                Suspicion(well_formed(each.path), each.line, each.kind, well_formed(each.reason))
                for each in verdict.suspicions[:_MAX_NAMES]
            ]


def _describe_scope(fixer: Fixer, attempt: Attempt | None, outcome: Outcome) -> None:
    """Says what the verdict covers, and what it does not."""
    job, notes = fixer.job, []
    verdict = attempt.verdict if attempt else None
    outcome.targets, outcome.guard = _texts(list(job.targets)), job.guard and well_formed(job.guard)
    if fixer.guard:
        outcome.guard_before = _tests(fixer.guard.baseline.run)
        outcome.guard_after = _tests(verdict.guard_run) if verdict and verdict.guard_run else None
    if fixer.baseline and outcome.status == "nothing_to_fix":
        outcome.still_failing = _texts(fixer.baseline.run.failures)
    if attempt and attempt.verifier:
        baseline = attempt.verifier.baseline
        failures = verdict.run.failures if verdict and verdict.run else []
        outcome.flaky = _texts(sorted(baseline.flaky))
        if attempt.verified:
            outcome.still_failing = _texts([n for n in failures if n not in baseline.flaky])
            notes.append(fixer.wider_suite_note or "")
            if job.issue is not None and not fixer.must_reproduce:
                notes.append(
                    "No test was written for the issue: --target names those that show it."
                )
        elif attempt.unverified:
            outcome.unverified_files = _names({p: e.letter for p, e in attempt.unverified.items()})
            notes.append(f"The model's changes are kept as {UNVERIFIED}.")
            if failures and set(failures) < set(baseline.to_mend):
                notes.append(
                    "They mend some failures and add none. If the rest are another matter, "
                    "name the ones to mend with --target."
                )
    is_red = fixer.baseline and not (fixer.baseline.run.passed or fixer.baseline.is_flaky)
    if attempt and is_red and fixer.must_reproduce and not attempt.frozen:
        notes.append(
            "The issue was not reproduced. If what fails already shows it, name those tests with "
            "--target, or all with --target '*'."
        )
    if outcome.still_failing:
        notes.append(f"These were not to be mended, and fail: {name_paths(outcome.still_failing)}.")
    outcome.notes += _texts(list(filter(None, notes)))


def _tests(run: TestRun) -> Tests:
    results = run.results
    counts = (results.count("passed"), len(run.failures), results.count("skipped"))
    return Tests(
        run.exit_code, results.evidence, *counts, _texts(run.failures), round(run.seconds, 2)
    )


def _problems(attempt: Attempt) -> list[str]:
    return _texts(attempt.verdict.problems) if attempt.verdict else []


def _texts(texts: list[str]) -> list[str]:
    return [well_formed(text) for text in texts[:_MAX_NAMES]]


def _names(by_path: dict[str, str]) -> dict[str, str]:
    return {well_formed(path): text for path, text in by_path.items()}
