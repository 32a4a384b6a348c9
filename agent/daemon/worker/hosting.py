"""A controller in a worker: what the daemon and its clients are told of the session."""

import asyncio
from collections.abc import Sequence

from msgspec import UNSET

from agent.core.agent import Agent
from agent.daemon.worker import desktop
from agent.daemon.worker.approvals import Approvals
from agent.daemon.worker.event_sender import EventSender
from agent.daemon.worker.preload import preload
from agent.daemon.worker.status import StatusReporter
from agent.protocol.events import (
    Activity,
    ApprovalAsked,
    Event,
    Failure,
    GoalUpdated,
    Prompted,
    Reset,
    Result,
    Reviewed,
)
from agent.protocol.verdicts import describe_review, describe_verdict
from agent.session.controller import FrontEnd, SessionController
from agent.session.options import SessionOptions
from agent.session.replay import replay
from agent.storage.log import SessionLog, read_log
from agent.storage.paths import Home, is_locked
from agent.storage.records import Record, UserMessage
from agent.text.escaping import well_formed


class WorkerSession:
    def __init__(self, options: SessionOptions, home: Home, sender: EventSender) -> None:
        self.approvals = Approvals(self.emit)
        front_end = FrontEnd(
            self.emit,
            self.approvals.ask,
            self._on_open,
            self._report_state,
            asks_a_person=True,
            has_door_commands=True,
        )
        self.controller = SessionController(options, home, front_end)
        self.status = StatusReporter(self.controller, sender.emit)
        self.is_watched = False
        """Somebody is looking at a client, so no desktop notification is needed."""
        self._sender = sender
        self._has_goal = False
        self._log: SessionLog | None = None
        self._records_shown: int | None = None

    def start(self, records_shown: int | None, queue: list[UserMessage]) -> None:
        """Begins where the session's last worker left off."""
        self._records_shown = records_shown
        self.controller.queue.extend(queue)
        path = self.controller.stored_log()
        is_elsewhere = bool(path and is_locked(path))
        self._show_history(read_log(path).records if path else [], finished=not is_elsewhere)
        self.controller.start()

    def emit(self, event: Event) -> None:
        self._sender.emit(event)
        if isinstance(event, GoalUpdated):
            self._has_goal = not event.has_ended
        self.status.observe(event)
        if isinstance(event, Prompted) and event.steered:
            self._report_state()
        agent = self.controller.agent
        if agent and agent.settings.notifications and not self.is_watched:
            self._notify(event)

    def _on_open(self, agent: Agent) -> None:
        self._count_records_shown()
        self._log = agent.log
        self._show_history(agent.log.records)
        asyncio.get_running_loop().run_in_executor(None, preload)

    def _report_state(self) -> None:
        controller = self.controller
        self._count_records_shown()
        self._sender.notify(
            "remember",
            records_shown=self._records_shown,
            absence=controller.presence.absence,
            goes_on_alone=controller.attendant.goes_on_alone,
            settings=controller.options.flags,
            closed_doors=controller.options.closed_doors,
            queue=list(controller.queue),
        )
        queued = [message.text for message in controller.queue]
        steering = [message.text for message in controller.steering]
        away = controller.presence.is_away or UNSET
        self.emit(Activity(controller.busy, queued, steering, away=away))

    def _count_records_shown(self) -> None:
        if self._log:
            self._records_shown = len(self._log.records)

    def _show_history(self, records: Sequence[Record], finished: bool = True) -> None:
        """Sends the history, unless the clients have it. Another command may have added to it."""
        if len(records) != self._records_shown:
            self._records_shown = len(records)
            for event in (Reset(), *replay(records, finished)):
                self._sender.recall(event)

    def _notify(self, event: Event) -> None:
        folder = well_formed(self.controller.options.workspace.name)
        if isinstance(event, ApprovalAsked):
            needed = "answer" if event.kind == "question" else "approval"
            desktop.notify(f"{folder}: {needed} needed", f"{event.tool} {event.subject}")
        elif isinstance(event, Failure):
            desktop.notify(f"{folder}: stopped", event.text)
        elif isinstance(event, GoalUpdated):
            if event.has_ended and event.state != "stopped" and (words := describe_verdict(event)):
                desktop.notify(f"{folder}: {words[0].lower()}", words[2])
        elif isinstance(event, Reviewed) and event.status != "interrupted":
            desktop.notify(f"{folder}: reviewed", describe_review(event))
        elif self._has_goal:  # A round's end is only the model's word.
            return
        elif isinstance(event, Result) and event.status != "interrupted":
            outcome = "done" if event.status == "done" else "stopped"
            desktop.notify(f"{folder}: {outcome}", event.error or event.text)
