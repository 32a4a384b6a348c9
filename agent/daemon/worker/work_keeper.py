"""Keeps a session's running task and queue on the disk, for a daemon that starts later."""

import contextlib
import os
import time
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from msgspec import to_builtins
from msgspec.structs import replace

from agent.context.masking import add_settings, masked
from agent.daemon.restart import project_digest
from agent.daemon.variables import describe_variables
from agent.errors import UsageError
from agent.model.endpoint import resolve_endpoint
from agent.protocol.events import (
    Emit,
    Event,
    JobFinished,
    Notice,
    Result,
    SessionStarted,
    TurnBegan,
)
from agent.protocol.wire import Json
from agent.session.controller import SessionController
from agent.session.options import resolve_settings
from agent.storage.records import Record, UserMessage
from agent.storage.sessions import SessionStore
from agent.storage.unfinished import (
    FORMAT_VERSION,
    UnfinishedWork,
    Variables,
    count_turn_marks,
    read_unfinished,
    write_unfinished,
)
from agent.text.escaping import well_formed
from agent.workspace.keys.project import ProjectMasker

_HAS_A_KEY = "One of its options holds a key, which is not stored."


class _Surroundings(NamedTuple):
    project: str | None
    variables: Variables


class WorkKeeper:
    def __init__(self, controller: SessionController, emit: Emit) -> None:
        self.needs_its_client = False
        """The work serves an open Blender, so it must not go on alone."""
        self._controller = controller
        self._emit = emit
        self._memory: Json = {}
        self._saved: UnfinishedWork | None = None
        self._current: UserMessage | None = None
        self._turn_marks = 0
        self._restarts = 0
        self._surroundings: _Surroundings | None = None
        self._is_off = False
        self._has_warned = False

    def load(self, records: Sequence[Record], going_on: bool) -> list[UserMessage] | None:
        """Returns the stored messages that have had no turn, or None if nothing is stored."""
        self._turn_marks = count_turn_marks(records)
        try:
            work = self._saved = read_unfinished(self._log_path)
        except UsageError as error:
            self._is_off = True  # The file is the user's data, so it is not written over.
            self._emit(Notice(well_formed(f"{error} Until then, no queue is stored.")))
            return None
        if work is None:
            return None
        if going_on:
            self._restarts = work.restarts
        elif work.reason:
            self._emit(Notice(f"The work did not go on after the restart. {work.reason}"))
        return work.not_begun(records)

    def observe(self, event: Event) -> None:
        if isinstance(event, Result):
            self._restarts = 0
        elif isinstance(event, SessionStarted) and not self._controller.turn_running:
            self._surroundings = None
            if self._controller.options.trust:  # Now, before a command can change the settings.
                self._surroundings = self._look_around()
        elif isinstance(event, TurnBegan | JobFinished):
            self.save()

    def save(self, memory: Json | None = None) -> None:
        """`memory` is what the daemon is told to remember."""
        self._memory = memory or self._memory
        if self._is_off or (work := self._describe()) == self._saved:
            return
        try:
            write_unfinished(self._log_path, work and replace(work, time=time.time()))
            self._saved = work
        except UsageError as error:
            with contextlib.suppress(UsageError):  # An outdated queue would run tasks twice.
                write_unfinished(self._log_path, None)
            if not self._has_warned:
                self._has_warned = True
                self._emit(Notice(well_formed(f"The queue would not survive a restart. {error}")))

    def freeze(self) -> None:
        """Saves for the last time, so that the worker's end is not taken for the user's Esc."""
        self.save()
        self._is_off = True

    @cached_property
    def _log_path(self) -> Path:
        options = self._controller.options
        store = SessionStore(self._controller.home.sessions, options.workspace)
        return self._controller.stored_log() or store.new_path(options.id)

    def _describe(self) -> UnfinishedWork | None:
        controller, agent = self._controller, self._controller.agent
        current, queue = controller.queue.current, (*controller.steering, *controller.queue)
        if agent and (current is None or current is not self._current):
            self._turn_marks = count_turn_marks(agent.log.records)
        self._current = current
        waits_for_job = bool(agent and agent.jobs.is_waiting)
        if not (current or queue or waits_for_job):
            return None
        masker = agent.conversation.masker if agent else self._early_masker
        self._surroundings = self._surroundings or self._look_around()
        memory = {k: v for k, v in self._memory.items() if k not in ("queue", "records_shown")}
        memory["settings"] = {**controller.options.flags, **controller.opener.pending_settings}
        memory, variables = to_builtins(memory), self._surroundings.variables
        has_a_key = masked((memory["settings"], variables.plain), masker) != (
            memory["settings"],
            variables.plain,
        )
        return UnfinishedWork(
            version=FORMAT_VERSION,
            workspace=os.fsencode(controller.options.workspace),
            state="held" if controller.queue.is_held or self.needs_its_client else "working",
            reason=_HAS_A_KEY if has_a_key else "",
            current=masked(current, masker),
            queue=masked(queue, masker),
            waits_for_job=waits_for_job,
            turn_marks=self._turn_marks,
            restarts=self._restarts,
            trust=controller.options.trust,
            project=self._surroundings.project,
            variables=replace(variables, plain=masked(variables.plain, masker)),
            memory=masked(memory, masker),
        )

    @cached_property
    def _early_masker(self) -> ProjectMasker:
        """It stands in for the session's own while that is still opening."""
        options, home = self._controller.options, self._controller.home
        masker, settings = ProjectMasker(options.workspace), None
        with contextlib.suppress(UsageError):  # Opening the session reports it.
            settings = resolve_settings(options, home, attended=True).settings
            add_settings(masker, home, settings)
        if settings is None:
            masker.add_environment(())
        masker.look()
        return masker

    def _look_around(self) -> _Surroundings:
        controller, needed = self._controller, list[str]()
        options, home, agent = controller.options, controller.home, controller.agent
        with contextlib.suppress(UsageError):  # Opening the session reports it.
            if agent:
                settings = agent.settings
            else:
                settings = resolve_settings(options, home, attended=True).settings
            needed += [*settings.env, *settings.setup_env]
            needed.append(resolve_endpoint(settings, home).key_origin or "")
        variables = describe_variables(os.environ, needed, options.id or "")
        return _Surroundings(project_digest(home, options.workspace), variables)
