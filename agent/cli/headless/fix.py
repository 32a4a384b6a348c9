"""`kimi-agent fix`."""

import logging
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from agent.cli import options
from agent.cli.groups import takes
from agent.errors import AgentError, UsageError
from agent.text.user_files import read_user_text

logger = logging.getLogger(__name__)


@takes(options.session_settings)
def fix(
    context: typer.Context,
    test: Annotated[
        str | None, typer.Option(metavar="CMD", help="What must come to pass; by default detected.")
    ] = None,
    issue: Annotated[
        str | None, typer.Option(metavar="FILE", help="A bug report; - reads it from stdin.")
    ] = None,
    log: Annotated[
        str | None, typer.Option(metavar="FILE", help="A failed CI job's raw log; - is stdin.")
    ] = None,
    target: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="The failures to mend; the others may remain."),
    ] = None,
    guard: Annotated[
        str | None, typer.Option(metavar="CMD", help="A wider suite that must not get worse.")
    ] = None,
    attempts: options.Attempts = 1,
    jobs: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Attempts at a time (default 4).")
    ] = None,
    smallest: options.Smallest = False,
    cross_check: Annotated[
        bool, typer.Option("--cross-check", help="Try the patch on tests written without it.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For fix.patch, result.json and report.md.")
    ] = None,
    apply: Annotated[bool, typer.Option("--apply", help="Apply the verified patch here.")] = False,
    branch: Annotated[
        str | None, typer.Option(metavar="NAME", help="Commit it to this new branch.")
    ] = None,
    allow_test_changes: options.AllowTestChanges = False,
    protect: options.Protect = None,
    unprotect: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Files that are source after all.")
    ] = None,
    test_timeout: options.TestTimeout = 900,
    reruns: options.Reruns = None,
    trust: options.Trust = False,
    continue_latest: options.Continue = False,
    resume: options.Resume = None,
    json: options.Json = False,
) -> None:
    """Fix a failing test on a copy of this folder, and prove the fix in a fresh sandbox.

    With --setup auto, the project's dependencies are installed and --test can be left out.

    Examples:
    kimi-agent fix --test "pytest -q" --apply
    kimi-agent fix --test "pytest -q" --out fix-result --max-cost 5
    kimi-agent fix --test "pytest -q" --issue report.md --branch fix-cart
    """
    early: list[int] = []  # A signal waits here until the code that writes a result is loaded.
    signal.signal(signal.SIGTERM, lambda number, _: early.append(number))
    from agent.cli.interruption import run_interruptibly
    from agent.cli.output.fix_report import FixReport
    from agent.fix import command
    from agent.fix.batch.lifeline import end_with_the_batch
    from agent.fix.ci_log.steps import read_ci_log
    from agent.fix.folder import ResultFolder
    from agent.fix.job import OUTPUT_FILES, FixJob
    from agent.fix.outcome import failed_outcome
    from agent.protocol.events import Notice
    from agent.session.options import SessionOptions
    from agent.storage.paths import Home, current_workspace

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    report, outcome = FixReport(json, attempts), None
    try:
        if early:
            raise KeyboardInterrupt
        end_with_the_batch()
        if test is not None and not test.strip():
            raise UsageError('--test is empty. Give the command that fails, such as "pytest -q".')
        if guard is not None and not guard.strip():
            raise UsageError('--guard is empty. Give the wider suite, such as "pytest -q".')
        if not all(pattern.strip() for pattern in target or ()):
            raise UsageError("--target is empty. Give a failing test's name, or a part of it.")
        if out and issue and Path(issue).resolve() in [out.resolve() / n for n in OUTPUT_FILES]:
            out = None
            raise UsageError(f"The output would overwrite {issue}. Give another --out.")
        if log == issue == "-":
            raise UsageError("--log and --issue cannot both read stdin. Give one as a file.")
        options.refuse_worktree(context, "it works on copies. For a branch, use --branch.")
        options.refuse_added_folders(context)
        flags = options.setting_flags(context)
        job = FixJob(
            SessionOptions(current_workspace(), flags, trust, resume, continue_latest),
            test=test or "",
            issue=None if issue is None else _read_issue(issue),
            log=None if log is None else read_ci_log(log),
            attempts=attempts,
            jobs=jobs,
            smallest=smallest,
            cross_check=cross_check,
            allow_test_changes=allow_test_changes,
            protect=tuple(protect or ()),
            test_timeout=test_timeout,
            reruns=reruns,
            targets=tuple(target or ()),
            guard=guard,
            out=out.resolve() if out else None,
            apply=apply,
            branch=branch,
            unprotect=tuple(unprotect or ()),
        )
        outcome = run_interruptibly(command.fix(job, Home.locate(), report.show))
    except (AgentError, KeyboardInterrupt) as error:
        outcome = failed_outcome(error if isinstance(error, AgentError) else None)
    finally:
        # Without an outcome it is a fault of ours. Scripts still get their last line.
        outcome = outcome or failed_outcome(AgentError(f"Internal error: {sys.exception()!r}"))
        if out and not outcome.out:
            try:
                folder = ResultFolder(Home.locate(), out)
                if moved := folder.prepare():
                    report.show(Notice(moved), None)
                folder.save_result(outcome)
            except AgentError as error:
                logger.warning("Cannot save the result: %s", error)
        report.finish(outcome)
    raise typer.Exit(outcome.exit_code)


def _read_issue(name: str) -> str | None:
    try:
        return read_user_text(name).strip() or None
    except OSError as error:
        raise UsageError(
            f"Cannot read the issue from {name}: {error.strerror}. --issue takes a file."
        ) from None
