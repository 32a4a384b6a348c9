"""Showing a review: its progress on stderr, and its findings on stdout."""

import sys
import textwrap

import msgspec

from agent.cli.output.report import TextReport, json_line
from agent.cli.output.terminal import Style, Terminal, send
from agent.protocol import events
from agent.protocol.events import Event, Result, Reviewed
from agent.protocol.verdicts import describe_review, review_problems

FORMAT_VERSION = 1
_STYLES: dict[str, Style] = {"high": "red", "medium": "yellow", "low": "cyan"}


class ReviewReport:
    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._progress = TextReport()

    def show(self, event: Event) -> None:
        if isinstance(event, events.ToolPrinted):  # Each adds a line for a call of the reviewer's.
            self._progress.say("  │ " + event.text.rpartition("\n")[2], "dim")
        elif not isinstance(event, events.ToolFinished):
            self._progress.show(event)

    def finish(self, review: Reviewed, spent: Result) -> None:
        if self._as_json:
            costs = {
                name: getattr(spent, name) for name in ("session", "steps", "usage", "cost_usd")
            }
            fields = {"type": "result", "version": FORMAT_VERSION, **msgspec.structs.asdict(review)}
            send(sys.stdout, json_line(fields | costs))
        elif review.status == "done" or review.findings:
            _print_findings(review)
        for problem in review_problems(msgspec.structs.replace(review, error=None)):
            self._progress.say(f"note: {problem}", "yellow")
        if review.error:
            label = "error" if review.status == "error" else "stopped"
            self._progress.say(f"{label}: {review.error}", "red")
        self._progress.finish(spent)
        if review.findings and not self._as_json:
            self._progress.say(f'To act: kimi-agent run --resume {spent.session} "Mend 1"', "dim")


def _print_findings(review: Reviewed) -> None:
    out = Terminal(sys.stdout)
    for number, finding in enumerate(review.findings, 1):
        out.write(f"{number}. {finding.file}:{finding.line}: ", "bold")
        out.write(finding.severity, _STYLES[finding.severity])
        out.write(f": {finding.title}\n", "bold")
        out.line(f"   > {finding.code}", "dim")
        if finding.body:
            out.line(textwrap.indent(finding.body, "   "))
        out.line()
    out.line(f"{describe_review(review)} {review.summary}".strip())
