"""Showing a headless session's events, to a person or to a program."""

import math
import sys
import time
from pathlib import Path
from typing import Protocol

import msgspec

from agent.cli.output.ci_logs import escape_commands
from agent.cli.output.terminal import Style, Terminal, print_error, send
from agent.protocol import events
from agent.protocol.events import Event, Result
from agent.protocol.job_words import describe_ending
from agent.protocol.quota import describe_cost
from agent.protocol.transcript import describe_compaction
from agent.text.wording import count, name_paths, shorten
from agent.workspace.worktrees.location import worktree_at

_MARGIN = "  │ "
_PREVIEW_LINES = 6
_PREVIEW_DIFF_LINES = 24
_QUIET_TOOLS = ("read", "search", "fetch", "skill")
# JSON allows these raw, but line readers split at some and terminals obey others.
_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(0x7F, 0xA0), 0x2028, 0x2029)}


class Report(Protocol):
    def show(self, event: Event) -> None: ...

    def finish(self, result: Result, closing: str | None = None) -> None: ...


def json_line(value: object) -> bytes:
    line = escape_commands(msgspec.json.encode(value))
    return (line if line.isascii() else line.decode().translate(_ESCAPES).encode()) + b"\n"


class JsonReport:
    def show(self, event: Event) -> None:
        send(sys.stdout, json_line(event))

    def finish(self, result: Result, closing: str | None = None) -> None:
        if closing:
            self.show(events.Notice(closing))
        if result.status == "error" and result.error:
            print_error(result.error)
        self.show(result)


class TextReport:
    """Prints the answer on stdout, and progress on stderr."""

    def __init__(
        self, progress: Terminal | None = None, resumed_by: str = "kimi-agent run"
    ) -> None:
        self._resumed_by = resumed_by
        self._progress = progress or Terminal(sys.stderr)
        self._answer = Terminal(sys.stdout)
        self._latest: Event | None = None
        self._held_text = ""
        self._step_began = 0.0
        self._changes: events.FilesChanged | None = None
        self._where = ""
        self._summaries: dict[int, str] = {}
        self._under_heading: int | None = None
        """The call that was named last. Subagents end in any order, so others are named again."""

    def show(self, event: Event) -> None:
        out, self._latest = self._progress, event
        match event:
            case events.SessionStarted():
                out.line(f"{event.model} · {event.sandbox} sandbox · {event.mode} mode", "dim")
                if worktree := worktree_at(Path(event.workspace)):
                    self._where = f" --worktree {worktree.name}"
            case events.Progress():
                out.progress(event.text, event.transient)
            case events.Notice():
                out.line(f"note: {event.text}", "yellow")
            case events.JobFinished():
                out.line(f"note: {describe_ending(event)}", "yellow")
            case events.Compacted():
                out.line(describe_compaction(event), "dim")
            case events.StepStarted():
                self._release_text()
                self._step_began = time.monotonic()
                out.status("Waiting for the model…")
            case events.ReasoningDelta():
                out.status(f"Thinking… {time.monotonic() - self._step_began:.0f} s")
            case events.TextDelta() if out.live:
                out.write(event.text)
            case events.MessageFinished() if not out.live:
                self._held_text = event.text
            case events.Retrying():
                out.line(f"Retrying in {event.delay_seconds:g} s: {event.reason}", "yellow")
                if out.live:
                    self._count_down(event, time.monotonic() + event.delay_seconds)
            case events.ToolStarted():
                self._release_text()
                summary = shorten(event.summary.replace("\n", " ⏎ "), 200)
                out.line(f"▸ {shorten(event.name, 40)} {summary}", "bold")
                self._summaries[event.index], self._under_heading = summary, event.index
            case events.ToolFinished():
                if event.name == "task" and event.index != self._under_heading:
                    out.line(f"  task {shorten(self._summaries[event.index], 70)}", "bold")
                self._under_heading = None
                self._show_result(event)
            case events.FilesChanged():
                self._changes = event

    def finish(self, result: Result, closing: str | None = None) -> None:
        self._latest = result
        self._progress.end_line()
        streamed_here = self._progress.live and self._answer.live
        if result.text and not streamed_here:
            self._answer.line(result.text.rstrip("\n"))
        if result.error:
            label = "error" if result.status == "error" else "stopped"
            self._progress.line(f"{label}: {result.error}", "red")
        if self._changes:
            self._show_changes(self._changes)
        if result.session:
            self._progress.line(_summary(result), "dim")
        if result.session and result.status in ("limit", "interrupted"):
            self._progress.line(f"To go on: {self._resumed_by} --resume {result.session}", "dim")
        if closing:
            self._progress.line(closing)

    def say(self, text: str, style: Style) -> None:
        self._release_text()
        self._progress.line(text, style)

    def _count_down(self, retry: events.Retrying, until: float) -> None:
        import asyncio

        if self._latest is not retry:
            return
        left = until - time.monotonic()
        self._progress.status(
            f"Retry {retry.attempt} in {math.ceil(left)} s"
            if left > 0
            else "Waiting for the model…"
        )
        if left > 0:
            asyncio.get_running_loop().call_later(left % 1 or 1, self._count_down, retry, until)

    def _show_changes(self, changes: events.FilesChanged) -> None:
        out = self._progress
        if changes.files:
            files = f"{count(len(changes.files), 'file')}: {name_paths(list(changes.files), 5)}"
            commands = f"`kimi-agent diff{self._where}`, or `undo{self._where}`"
            out.line(f"Changed {files}. See {commands}.", "dim")
        if changes.unsaved:
            out.line(f"note: Undo cannot take back {name_paths(changes.unsaved)}.", "yellow")
        if changes.flagged:
            flagged = name_paths(changes.flagged, 50)
            out.line(f"warning: Your machine may run these, so read them first: {flagged}.", "red")

    def _release_text(self) -> None:
        """Prints the held text as progress: more work follows, so it is not the answer."""
        if self._held_text.strip():
            self._progress.line(self._held_text.strip())
        self._held_text = ""

    def _show_result(self, event: events.ToolFinished) -> None:
        if event.diff:
            lines = _preview(event.diff.split("\n")[2:], _PREVIEW_DIFF_LINES)
            self._progress.diff("\n".join(lines), _MARGIN)
        elif event.is_error or event.name not in _QUIET_TOOLS:
            for line in _preview(event.text.split("\n"), _PREVIEW_LINES):
                self._progress.line(_MARGIN + line, "red" if event.is_error else "dim")


def _preview(lines: list[str], most: int) -> list[str]:
    if len(lines) > most + 1:
        head, tail = most // 3, most - most // 3
        lines = [*lines[:head], f"… {len(lines) - most:,} more lines", *lines[-tail:]]
    return [shorten(line, 200 if len(lines) > 2 else 600) for line in lines]


def _summary(result: Result) -> str:
    usage = result.usage
    about = "about " if result.usage_estimated is True else ""
    cost = describe_cost(result.cost_usd, result.quotas, about)
    cached = f" ({usage.cached / usage.input:.0%} cached)" if usage.input else ""
    tokens = f"{about}{usage.input:,} tokens in{cached}, {usage.output:,} out"
    return f"{count(result.steps, 'step')} · {tokens} · {cost} · session {result.session}"
