"""`kimi-agent run`."""

import fcntl
import os
import signal
import stat
import sys
import termios
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from agent.cli import options
from agent.cli.groups import takes
from agent.cli.output.terminal import Terminal
from agent.errors import AgentError, UsageError
from agent.text.escaping import well_formed
from agent.text.user_files import MIB, STDIN, read_user_text

if TYPE_CHECKING:
    from agent.cli.output.report import Report
    from agent.protocol.events import Emit, Result
    from agent.session.options import SessionOptions

_EXIT_CODES = {"done": 0, "error": 2, "limit": 3, "interrupted": 130}
_MAX_PROMPT_BYTES = 16 * MIB
_STDIN_NOT_READ = 'note: stdin was not read. To add it to the task: kimi-agent run "Your task" -'


def _check_more(context: typer.Context, more: str | None) -> str | None:
    """Of two arguments, one must be the dash and the other the prompt."""
    if more is not None and (more == STDIN) == (context.params.get("prompt") == STDIN):
        context.fail(f"Got unexpected extra argument ({more})")
    return more


@takes(options.session_settings)
def run(
    context: typer.Context,
    prompt: Annotated[
        str | None, typer.Argument(help="The task, or - to read it from stdin.", show_default=False)
    ] = None,
    more: Annotated[
        str | None,
        typer.Argument(
            metavar="[-]", callback=_check_more, help="Add stdin to the task.", show_default=False
        ),
    ] = None,
    trust: options.Trust = False,
    continue_latest: options.Continue = False,
    resume: options.Resume = None,
    json: options.Json = False,
) -> None:
    """Do one task in the current folder, without asking questions.

    Examples:
    kimi-agent run "tests/test_cart.py fails. Find the cause and fix it."
    kimi-agent run - --json --max-cost 2 < task.md
    git diff | kimi-agent run "Explain this change" -
    kimi-agent run --continue "Now add a test for it"
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    from agent.cli.output.report import JsonReport, TextReport
    from agent.session.controller import FrontEnd, SessionController
    from agent.session.options import SessionOptions
    from agent.storage.paths import Home, current_workspace
    from agent.storage.records import UserMessage

    report: Report = JsonReport() if json else TextReport()

    async def one_turn(outcome: RunOutcome) -> None:
        flags = options.setting_flags(context)
        wanted = SessionOptions(current_workspace(), flags, trust, resume, continue_latest)
        wanted = outcome.enter_workspace(wanted, report)
        front_end = FrontEnd(without_results(report))
        async with SessionController(wanted, Home.locate(), front_end) as controller:
            was_told = _tell_of_unread_stdin()
            try:
                await controller.run_turn(UserMessage(outcome.prompt), is_last=True)
            finally:
                if not was_told:  # A slow program may have written to the pipe since.
                    _tell_of_unread_stdin()
                outcome.result = controller.last_outcome.result
                outcome.failure = controller.last_outcome.error

    def get_prompt() -> str:
        if more is not None:
            return _with_stdin(read_prompt(more if prompt == STDIN else prompt, resuming=False))
        return read_prompt(prompt, resuming=continue_latest or resume is not None)

    run_headless(report, get_prompt, one_turn)


@dataclass
class RunOutcome:
    """It is filled in as the work goes, so that an interruption loses none of it."""

    result: "Result"
    failure: AgentError | None = None
    prompt: str = ""
    workspace: Path | None = None

    def enter_workspace(self, wanted: "SessionOptions", report: "Report") -> "SessionOptions":
        """Moves to the worktree, if the options name one."""
        from agent.protocol.events import Notice
        from agent.session.worktree import enter_worktree
        from agent.storage.paths import Home

        wanted = enter_worktree(wanted, Home.locate(), lambda text: report.show(Notice(text)))
        self.workspace = wanted.workspace
        return wanted


def without_results(report: "Report") -> "Emit":
    """Shows every event but a turn's result. A headless command ends with one result of its own."""
    from agent.protocol.events import Event, Result

    def show(event: Event) -> None:
        if not isinstance(event, Result):
            report.show(event)

    return show


def run_headless(
    report: "Report",
    get_prompt: Callable[[], str],
    work: Callable[[RunOutcome], Coroutine[Any, Any, None]],
) -> NoReturn:
    from agent.cli.interruption import run_interruptibly
    from agent.protocol.events import Result
    from agent.session.worktree import closing_words

    outcome = RunOutcome(Result("interrupted", error="Interrupted."))
    try:
        outcome.prompt = get_prompt()
        run_interruptibly(work(outcome))
    except AgentError as error:
        outcome.result = Result("error", error=well_formed(str(error)), error_kind=error.error_kind)
        outcome.failure = error
    except KeyboardInterrupt:
        pass
    except Exception as error:
        # A fault of ours. Scripts still get their last line, and people the traceback.
        message = well_formed(f"Internal error: {error!r}")
        report.finish(Result("error", error=message, error_kind="other"))
        raise
    report.finish(outcome.result, closing_words(outcome.workspace) if outcome.workspace else None)
    failure = outcome.failure
    raise typer.Exit(failure.exit_code if failure else _EXIT_CODES[outcome.result.status])


def read_prompt(prompt: str | None, resuming: bool) -> str:
    if prompt is None and resuming:
        return "Go on with the task."
    if prompt == STDIN:
        prompt = _read_stdin()
    if not prompt or not prompt.strip():
        raise UsageError('The prompt is empty. Give a task: kimi-agent run "Fix the failing test".')
    return prompt


def _read_stdin() -> str:
    return read_user_text(STDIN, _MAX_PROMPT_BYTES).rstrip("\n") if sys.stdin else ""


def _with_stdin(prompt: str) -> str:
    piped = _read_stdin()
    return f"{prompt}\n\n<stdin>\n{piped}\n</stdin>" if piped.strip() else prompt


def _tell_of_unread_stdin() -> bool:
    if is_fed := _is_stdin_fed():
        Terminal(sys.stderr).line(_STDIN_NOT_READ, "yellow")
    return is_fed


def _is_stdin_fed() -> bool:
    """Whether text waits on stdin. None is taken, since a script's loop may be reading it."""
    try:
        status = os.fstat(0)
        if stat.S_ISREG(status.st_mode):
            return os.lseek(0, 0, os.SEEK_CUR) < status.st_size
        if stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode):
            return any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    except OSError:  # It is closed.
        pass
    return False
