"""`kimi-agent review`."""

import signal
from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli import options
from agent.cli.groups import takes
from agent.errors import AgentError, UsageError
from agent.text.escaping import well_formed

if TYPE_CHECKING:
    from agent.session.review.running import ReviewOutcome


@takes(options.session_settings)
def review(
    context: typer.Context,
    focus: Annotated[
        str, typer.Argument(help="What to look for above all.", show_default=False)
    ] = "",
    base: Annotated[
        str | None, typer.Option(metavar="REF", help="Review all since this branch or commit.")
    ] = None,
    trust: options.Trust = False,
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Find faults in the uncommitted changes, or in a branch. Your files stay as they are.

    Examples:
    kimi-agent review
    kimi-agent review --base main --setup auto
    kimi-agent review --base origin/main --json --max-cost 2
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    from agent.cli.headless.run import _EXIT_CODES
    from agent.cli.interruption import run_interruptibly
    from agent.cli.output.review_report import ReviewReport
    from agent.protocol.events import Result, Reviewed
    from agent.session.controller import FrontEnd, SessionController
    from agent.session.options import SessionOptions
    from agent.session.review.changes import find_base
    from agent.session.review.running import review_changes
    from agent.storage.paths import Home, current_workspace

    report = ReviewReport(json)

    async def work() -> "tuple[ReviewOutcome, str | None]":
        options.refuse_worktree(context, "it works on a copy. Run it in the worktree's folder.")
        if context.params.get("attach"):
            raise UsageError("`review` takes no --attach. Name the file in what to look for.")
        wanted = SessionOptions(current_workspace(), options.setting_flags(context), trust)
        find_base(wanted.workspace, base)  # A wrong name should not cost a set-up.
        async with SessionController(wanted, Home.locate(), FrontEnd(report.show)) as controller:
            outcome = await review_changes(controller, base, focus, report.show)
            return outcome, controller.options.id if controller.stored_log() else None

    failure: AgentError | None = None
    spent = Result("done")
    try:
        outcome, session = run_interruptibly(work())
        found, failure, budget = outcome.review, outcome.error, outcome.budget
        spent = Result("done", session, "", budget.steps, budget.usage, budget.cost_usd)
    except AgentError as error:
        found, failure = Reviewed("error", error=well_formed(str(error))), error
    except KeyboardInterrupt:
        found = Reviewed("interrupted", error="Interrupted.")
    report.finish(found, spent)
    raise typer.Exit(failure.exit_code if failure else _EXIT_CODES[found.status])
