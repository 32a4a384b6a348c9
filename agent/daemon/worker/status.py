"""Keeps clients told of the session's title, branch, time and jobs."""

import contextlib
from typing import Any

from msgspec.structs import replace

from agent.errors import UsageError
from agent.protocol.events import (
    BudgetUse,
    Emit,
    Event,
    JobFinished,
    Prompted,
    Result,
    SessionStarted,
    SessionStatus,
    ToolFinished,
    UsageCounted,
)
from agent.session.controller import SessionController
from agent.session.inspection.jobs import list_jobs
from agent.session.inspection.time_spent import seconds_worked
from agent.storage.catalogue import given_title, rename, title_of
from agent.text.escaping import well_formed
from agent.text.wording import in_one_line
from agent.workspace.git.repository import find_repository


class StatusReporter:
    """It sends an event only when something has changed."""

    def __init__(self, controller: SessionController, emit: Emit) -> None:
        self._controller = controller
        self._emit = emit
        self._status = SessionStatus()
        self._unsaved_title = ""
        """A title that was given before the session had a log."""

    def observe(self, event: Event) -> None:
        agent = self._controller.agent
        if agent is None:
            return
        if isinstance(event, SessionStarted):
            self._status = replace(
                self._status,
                **self._title(),
                branch=self._branch(),
                budget=self._budget(),
                seconds=seconds_worked(agent.log.records),
                notifications=agent.settings.notifications,
                job_keep_alive=agent.settings.job_keep_alive,
            )
            self._emit(self._status)  # Even if it is the same, since a reset may have come first.
        elif isinstance(event, Prompted) and (self._unsaved_title or not self._status.title):
            self._update(**self._title())
        elif isinstance(event, ToolFinished):
            self.look_at_branch()
        elif isinstance(event, UsageCounted):
            self.look_at_budget()
        elif isinstance(event, Result):
            self._update(seconds=seconds_worked(agent.log.records))
        if isinstance(event, SessionStarted | ToolFinished | JobFinished):
            self._look_at_jobs()

    def rename(self, title: str) -> None:
        """An empty title brings back the one from the first message."""
        self._unsaved_title = title
        if path := self._controller.stored_log():
            self._unsaved_title = ""
            rename(path, title)
        self._update(**self._title())

    def look_at_budget(self) -> None:
        self._update(budget=self._budget())

    def look_at_branch(self) -> None:
        if self._controller.agent:
            self._update(branch=self._branch())

    def _look_at_jobs(self) -> None:
        jobs = list_jobs(self._controller.agent, only_running=True)
        self._update(jobs=tuple(in_one_line(job.command[:1000], 200) for job in jobs))

    def _title(self) -> dict[str, Any]:
        path = self._controller.stored_log()
        if path is None:
            return {"title": self._unsaved_title, "named": bool(self._unsaved_title)}
        if title := self._unsaved_title:
            self._unsaved_title = ""
            with contextlib.suppress(UsageError):  # A full disk will fail the turn in any case.
                rename(path, title)
        return {"title": title_of(path), "named": bool(given_title(path))}

    def _budget(self) -> BudgetUse | None:
        agent = self._controller.agent
        if not (caps := agent.model.budget.session_caps(with_under_way=False) if agent else []):
            return None
        cap = max(caps, key=lambda cap: cap.spent / cap.limit)
        return BudgetUse(cap.spent, cap.limit, "tokens" if cap.in_tokens else "usd")

    def _branch(self) -> str | None:
        repository = find_repository(self._controller.options.workspace)
        return well_formed(repository.branch()) if repository else None

    def _update(self, **changes: Any) -> None:
        if (status := replace(self._status, **changes)) != self._status:
            self._status = status
            self._emit(status)
