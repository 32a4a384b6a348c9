"""Showing a fix's progress and result. Its logs are often CI's, which obey commands in them."""

import shlex
import sys
from typing import TYPE_CHECKING

import msgspec

from agent.cli.output.report import TextReport, json_line
from agent.cli.output.terminal import Terminal, send
from agent.protocol import events
from agent.protocol.events import Event
from agent.text.wording import count, name_paths

if TYPE_CHECKING:
    from agent.fix.outcome import Outcome


class FixReport:
    def __init__(self, as_json: bool, attempts: int) -> None:
        self._as_json = as_json
        self._several = attempts > 1
        self._progress = Terminal(sys.stderr, in_ci=True)
        self._by_attempt: dict[int | None, TextReport] = {}

    def show(self, event: Event, attempt: int | None) -> None:
        if self._as_json:
            send(sys.stdout, json_line(msgspec.to_builtins(event) | {"attempt": attempt}))
            return
        if attempt not in self._by_attempt:
            label = f"[{attempt}] " if attempt and self._several else ""
            terminal = Terminal(sys.stderr, in_ci=True, label=label) if label else self._progress
            self._by_attempt[attempt] = TextReport(terminal)
        report = self._by_attempt[attempt]
        if isinstance(event, events.Tested):
            failing = f": {name_paths(event.failures, 5)}" if event.failures else ""
            report.say("The tests pass." if event.passed else f"The tests fail{failing}.", "cyan")
        elif isinstance(event, events.Verified) and event.accepted:
            report.say(
                "Verified." if event.stage == "fix" else "The new test fails, and is frozen.",
                "green",
            )
        elif isinstance(event, events.Verified):
            report.say(f"Refused. {' '.join(event.problems)}", "yellow")
        else:
            report.show(event)

    def finish(self, outcome: "Outcome") -> None:
        from agent.fix.report import cost_line

        if outcome.error:
            self._progress.line(
                f"{'error' if outcome.status == 'error' else 'stopped'}: {outcome.error}", "red"
            )
        if outcome.tampering:
            self._progress.line(
                f"warning: Tampering, left out: {name_paths(outcome.tampering)}.", "red"
            )
        if self._as_json:
            send(sys.stdout, json_line(outcome))
            return
        self._progress.end_line()
        out = Terminal(sys.stdout, in_ci=True)
        if outcome.status == "fixed":
            files = f"{count(len(outcome.files), 'file')}: {name_paths(list(outcome.files), 5)}"
            out.line(f"Fixed, and verified by {outcome.evidence}. {files}.", "green")
            if outcome.suspicions:
                out.line("Read it first, since it may only please the tests:", "yellow")
            for suspicion in outcome.suspicions:
                out.line(f"  {suspicion}", "yellow")
            if outcome.cross_check and outcome.cross_check.status == "passed":
                out.line("It also passed the cross-check.", "green")
            out.line(_delivery(outcome))
        elif outcome.status == "nothing_to_fix":
            which = "the targets" if outcome.still_failing else "the tests"
            out.line(f"Nothing to fix: {which} pass.", "green")
        else:
            out.line(" ".join(["Not fixed.", *outcome.problems]), "red")
            if outcome.tampering:
                out.line("If the bug is in such a file, pass --unprotect or --allow-test-changes.")
        for note in outcome.notes:
            self._progress.line(f"note: {note}", "yellow")
        if outcome.out:
            self._progress.line(f"{cost_line(outcome)}\nReport: {outcome.out}/report.md", "dim")


def _delivery(outcome: "Outcome") -> str:
    done = []
    if outcome.applied:
        done.append("It is applied.")
    if outcome.branch:
        done.append(f"It is on the branch {outcome.branch}.")
    return " ".join(done) or f"To take it: git apply {shlex.quote(f'{outcome.out}/fix.patch')}"
