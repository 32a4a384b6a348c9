"""A controller in a worker: what the daemon and its clients are told of the session."""

import asyncio
from collections.abc import Sequence
from typing import Any

from msgspec import UNSET

from agent.core.agent import Agent
from agent.daemon.worker import desktop
from agent.daemon.worker.approvals import Approvals
from agent.daemon.worker.event_sender import EventSender
from agent.daemon.worker.preload import preload
from agent.daemon.worker.run_watcher import RunWatcher, stays_locked
from agent.daemon.worker.status import StatusReporter
from agent.daemon.worker.work_keeper import WorkKeeper
from agent.protocol.events import (
    Activity,
    ApprovalAsked,
    Event,
    Failure,
    GoalUpdated,
    OptionsLacking,
    Prompted,
    Reset,
    Result,
    Reviewed,
)
from agent.protocol.verdicts import describe_review, describe_verdict
from agent.session.controller import FrontEnd, SessionController
from agent.session.options import SessionOptions
from agent.session.replay import replay
from agent.session.returning.lacking_options import restorable, spelled, to_restore
from agent.storage.log import SessionLog, read_log
from agent.storage.paths import Home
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
        self.keeper = WorkKeeper(self.controller, sender.emit)
        self.watcher: RunWatcher | None = None
        self.is_watched = False
        """Somebody is looking at a client, so no desktop notification is needed."""
        self._sender = sender
        self._has_goal = False
        self._log: SessionLog | None = None
        self._records_shown: int | None = None

    def start(self, records_shown: int | None, queue: list[UserMessage], go_on: bool) -> None:
        """Begins where the session's last worker left off. Its queue is held unless `go_on`."""
        self._records_shown = records_shown
        path = self.controller.stored_log()
        is_elsewhere = bool(path and stays_locked(path))
        records = read_log(path).records if path else []
        if not is_elsewhere:
            self._show_history(records)
        stored = self.keeper.load(records, go_on)
        self.controller.queue.messages.extend(queue if stored is None else stored)
        if path and is_elsewhere:
            self._records_shown = None
            self.watcher = RunWatcher(path, self._sender.recall, self._report_state)
        elif go_on and stored:
            self.controller.release_queue()
        else:
            self.controller.start()

    async def restore_options(self, accept: bool) -> None:
        """Gives the session the options that it lacks, or forgets them."""
        controller = self.controller
        if not accept:
            controller.news.decline_options()
        elif changes := to_restore(controller.options, controller.news.lacking):
            await controller.between_turns(
                "restore options", lambda _: controller.reconfigure(changes)
            )
        self._offer_options()

    def emit(self, event: Event) -> None:
        self._sender.emit(event)
        if isinstance(event, GoalUpdated):
            self._has_goal = not event.has_ended
        self.status.observe(event)
        self.keeper.observe(event)
        if isinstance(event, Prompted) and event.steered:
            self._report_state()
        agent = self.controller.agent
        if agent and agent.settings.notifications and not self.is_watched:
            self._notify(event)

    def _on_open(self, agent: Agent) -> None:
        self._count_records_shown()
        self._log = agent.log
        self._show_history(agent.log.records)
        if self.controller.news.lacking:
            self._offer_options()
        asyncio.get_running_loop().run_in_executor(None, preload)

    def _report_state(self) -> None:
        controller = self.controller
        self._count_records_shown()
        if self.watcher and controller.busy:  # A command takes the session over.
            self.watcher.stop()
            self.watcher = None
        self._remember(
            records_shown=self._records_shown,
            absence=controller.presence.absence,
            away_after=controller.agent.settings.away_after if controller.agent else None,
            goes_on_alone=controller.attendant.goes_on_alone,
            settings=controller.options.flags,
            closed_doors=controller.options.closed_doors,
            queue=list(controller.queue),
        )
        queued = [message.text for message in controller.queue]
        steering = [message.text for message in controller.steering]
        away = controller.presence.is_away or UNSET
        watching = bool(self.watcher and self.watcher.is_watching) or UNSET
        self.emit(Activity(controller.busy, queued, steering, away=away, watching=watching))

    def _remember(self, **memory: Any) -> None:
        self.keeper.save(memory)
        self._sender.notify("remember", **memory)

    def _offer_options(self) -> None:
        options = spelled(restorable(self.controller.news.lacking))
        self.emit(OptionsLacking(tuple(map(well_formed, options))))

    def _count_records_shown(self) -> None:
        if self._log:
            self._records_shown = len(self._log.records)

    def _show_history(self, records: Sequence[Record]) -> None:
        """Sends the history, unless the clients have it. Another command may have added to it."""
        if len(records) != self._records_shown:
            self._records_shown = len(records)
            for event in (Reset(), *replay(records)):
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
