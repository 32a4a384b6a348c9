"""The dialog of /jobs: the background jobs, and the live output of the one that is chosen."""

import asyncio
import contextlib
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical, VerticalScroll
from textual.widgets import Static

from agent.errors import AgentError
from agent.protocol.wire import Json
from agent.text.wording import duration
from agent.tui.link import DaemonLink
from agent.tui.widgets.choices import Choice, Choices
from agent.tui.widgets.content import MUTED, plain
from agent.tui.widgets.dialogs import Dialog

_FRAME_SECONDS = 0.5
_KEYS = "↑↓ job · page up, down scroll · s: stop · esc closes"


class JobsDialog(Dialog):
    AUTO_FOCUS = ""
    BINDINGS: ClassVar[list[BindingType]] = [
        ("q", "close"),
        ("up", "choose(-1)"),
        ("down", "choose(1)"),
        ("pageup", "pages(-1)"),
        ("pagedown", "pages(1)"),
        ("s", "stop"),
    ]

    def __init__(self, link: DaemonLink, jobs: list[Json]) -> None:
        super().__init__()
        self._link = link
        self._jobs = Choices(rows=5)
        self._jobs.can_focus = False
        # Those that run come first. The order then holds, so that no key hits another job.
        self._list(sorted(jobs, key=lambda job: (job["exit_code"] is not None, -job["job"])))
        self._shown: str | None = None
        self._output = Static()
        self._window = VerticalScroll(self._output, can_focus=False)
        self._hint = Static(_KEYS, classes="hint")
        self._to_stop = ""
        self._wanted = asyncio.Event()

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog page"):
            yield Static("Background jobs", classes="title")
            yield self._jobs
            yield self._window
            yield self._hint

    def on_mount(self) -> None:
        self._window.anchor()
        self.run_worker(self._follow())

    def on_choices_chosen(self, event: Choices.Chosen) -> None:
        event.stop()
        self.action_choose(0)

    def action_choose(self, step: int) -> None:
        self._jobs.move(step)
        self._to_stop = ""
        self._window.anchor()
        self._hint.update(_KEYS)
        self._wanted.set()

    def action_pages(self, pages: int) -> None:
        self._window.scroll_relative(y=pages * max(1, self._window.size.height - 1), animate=False)

    def action_stop(self) -> None:
        """It takes two presses, since a job cannot be brought back."""
        chosen = self._jobs.current
        if chosen and chosen.value == self._to_stop:
            self.action_choose(0)
            self.run_worker(self._stop(int(chosen.value)))
        elif chosen:
            self._to_stop = chosen.value
            self._hint.update(plain(f"Press s again to stop job {chosen.value}.", "$text-warning"))

    async def _stop(self, job: int) -> None:
        try:
            await self._link.call("session.stop_job", job=job)
        except AgentError as error:
            self._hint.update(plain(str(error), "$text-error"))
        self._wanted.set()

    async def _follow(self) -> None:
        while chosen := self._jobs.current:
            self._wanted.clear()
            try:
                answer = await self._link.call("session.jobs", job=int(chosen.value))
            except AgentError as error:
                self._hint.update(plain(str(error), "$text-error"))
                return
            self._list(answer["list"])
            if (output := answer["output"].rstrip()) != self._shown:
                self._shown = output
                self._output.update(plain(output) or plain("It has printed nothing.", MUTED))
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._wanted.wait(), _FRAME_SECONDS)
        self._output.update(plain("The jobs ended with their sandbox.", MUTED))

    def _list(self, jobs: list[Json]) -> None:
        chosen, places = self._jobs.current, {c.value: n for n, c in enumerate(self._jobs.choices)}
        choices = [Choice(str(j["job"]), f"Job {j['job']} {_state(j)}", j["command"]) for j in jobs]
        self._jobs.offer(sorted(choices, key=lambda choice: places.get(choice.value, len(places))))
        if chosen and any(choice.value == chosen.value for choice in choices):
            self._jobs.point_at(chosen.value)


def _state(job: Json) -> str:
    if job["exit_code"] is None:
        return f"has run for {duration(job['seconds'])}"
    return "was stopped" if job["stopped"] else f"ended with code {job['exit_code']}"
