"""One whole `fix`. However it ends, it leaves a result."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from dataclasses import replace

from agent.config.layers import load_settings
from agent.core.runtime.recorder import as_a_turn, checkpoint_store
from agent.errors import AgentError, UsageError
from agent.fix.delivery import NewBranch, apply_to_checkout, path_prefix
from agent.fix.fixer import Fixer
from agent.fix.folder import ResultFolder
from agent.fix.job import FixJob
from agent.fix.outcome import Outcome, conclude, failed_outcome, shown_attempt
from agent.protocol.events import Event, Notice
from agent.sandbox.setup.unreviewed import UnreviewedChanges
from agent.storage.paths import Home
from agent.storage.sessions import new_id
from agent.text.escaping import printable, well_formed
from agent.text.wording import shorten
from agent.workspace.git.command import GitFailed
from agent.workspace.patch import Edits, make_patch


async def fix(job: FixJob, home: Home, report: Callable[[Event, int | None], None]) -> Outcome:
    began, out = time.monotonic(), job.out or home.state / "fixes" / new_id()
    folder = ResultFolder(home, out)
    if moved := folder.prepare():
        report(Notice(moved), None)
    fixer, stopped, branch = Fixer(replace(job, out=out), home, report), None, None
    async with contextlib.AsyncExitStack() as cleanup:
        try:
            branch = (
                NewBranch(job.options.workspace, job.branch) if job.branch is not None else None
            )
            await fixer.run(cleanup)
        except AgentError as error:
            stopped = failed_outcome(error)
        except GitFailed as error:
            stopped = failed_outcome(UsageError(f"git failed: {error}. Check the repository."))
        except asyncio.CancelledError:
            stopped = failed_outcome(None)
        outcome, winner = conclude(fixer, stopped), fixer.winner
        edits = winner.verdict.edits if winner and winner.verdict else {}
        patch = make_patch(edits, path_prefix(job.options.workspace))
        if moved := folder.clear():  # The user or another run has written there meanwhile.
            report(Notice(moved), None)
        if patch:
            folder.save_patch(patch)
        elif (attempt := shown_attempt(fixer)) and attempt.unverified:
            kept = make_patch(attempt.unverified, path_prefix(job.options.workspace))
            folder.save_patch(kept, is_verified=False)
        if patch and not stopped:
            await _deliver(fixer, home, branch, edits, outcome)
        outcome.seconds = round(time.monotonic() - began, 1)
        folder.save_result(outcome, patch, job.issue and fixer.redact(job.issue), _outputs(fixer))
    return outcome


async def _deliver(
    fixer: Fixer, home: Home, branch: NewBranch | None, edits: Edits, outcome: Outcome
) -> None:
    job, rechecker = fixer.job, fixer.rechecker()
    failures = [fixer.redact(well_formed(name)) for name in rechecker.verifier.baseline.to_mend]
    subject = shorten(
        " ".join(f"Fix {failures[0] if len(failures) == 1 else 'the failing tests'}".split()), 72
    )
    try:
        if branch:
            builds_on = await rechecker.needed_on(branch, edits)
            rest = "Other tests failed before, and still do.\n" if outcome.still_failing else ""
            if outcome.suspicions:
                rest += "Read it first, since it may only please the tests. The report says why.\n"
            message = printable(f"{subject}\n\nVerified with: {outcome.test}\n{rest}")
            outcome.notes += map(well_formed, branch.create(edits, message, builds_on))
            outcome.branch = well_formed(job.branch or "")
        if job.apply:
            outcome.notes += map(well_formed, await rechecker.check_checkout(edits))
            UnreviewedChanges(home, job.options.workspace).add(set(edits))
            with _undoable(job, home, f"fix --apply: {subject}"):
                apply_to_checkout(job.options.workspace, edits)
            outcome.applied = True
        return
    except AgentError as error:
        failed = failed_outcome(error)
    except GitFailed as error:
        failed = failed_outcome(UsageError(f"git failed: {error}. Use fix.patch."))
    except asyncio.CancelledError:
        failed = failed_outcome(None)
    outcome.status, outcome.exit_code = failed.status, failed.exit_code
    outcome.error, outcome.error_kind = fixer.redact(failed.error or ""), failed.error_kind


def _undoable(job: FixJob, home: Home, title: str) -> contextlib.AbstractContextManager[None]:
    options = job.options
    settings = load_settings(home, options.workspace, options.flags, trust=options.trust).settings
    if not settings.checkpoints:
        return contextlib.nullcontext()
    return as_a_turn(checkpoint_store(home, options.workspace, settings), title)


def _outputs(fixer: Fixer) -> dict[str, str]:
    attempt = shown_attempt(fixer)
    before = (attempt and attempt.before) or (fixer.baseline and fixer.baseline.run)
    after = attempt and attempt.verdict and attempt.verdict.run
    runs = {"Test output before": before, "Test output after": after}
    if attempt and attempt.verdict and attempt.verdict.is_worse_for_guard:
        runs["The guard's output"] = attempt.verdict.guard_run
    return {heading: run.output for heading, run in runs.items() if run}
