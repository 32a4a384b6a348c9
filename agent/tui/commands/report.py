"""The /report command, and the report that greets a user who comes back."""

import asyncio
import contextlib

from msgspec import convert

from agent.errors import UsageError
from agent.protocol.report import SessionReport
from agent.tui.commands.command import Command, Surface, choices_from

_MARGINS, _NARROWEST, _WIDEST = 3, 50, 120
_OPENING_SECONDS = 10


async def report_on_return(ui: Surface) -> None:
    """Shows the report if the session has done work since the user last looked."""
    if not ui.link.has_news:
        return
    await ui.link.caught_up.wait()  # The history comes first.
    # Opening the session may send the history afresh, and settles whether a cut turn still runs.
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_OPENING_SECONDS):
            while ui.state.activity.busy and not (ui.state.turn_seconds or ui.state.goal):
                await asyncio.sleep(0.05)
    report = await _fetch(ui)
    # A single answer is read more quickly than a report on it.
    if len(report.tasks) > 1 or any(task.steps > 1 for task in report.tasks):
        _show(ui, report, whole=False)


async def _report(ui: Surface, argument: str) -> None:
    if argument not in ("", "full", "--full"):
        raise UsageError("/report fits one screen, and /report full leaves nothing out.")
    _show(ui, await _fetch(ui), whole=bool(argument))


async def _fetch(ui: Surface) -> SessionReport:
    return convert(await ui.link.call("session.report"), SessionReport)


def _show(ui: Surface, report: SessionReport, whole: bool) -> None:
    from agent.protocol.report_text import report_lines

    width = min(max(ui.size.width - _MARGINS, _NARROWEST), _WIDEST)
    ui.say("\n".join(report_lines(report, width, whole)), "report")
    ui.link.mark_seen()


COMMANDS = (
    Command(
        "report",
        "what each task did and cost, and what the tests proved",
        _report,
        choices_from({"full": "leave nothing out"}),
    ),
)
