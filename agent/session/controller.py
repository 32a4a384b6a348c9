"""The session controller: commands in, events out. Every front end drives a session through it."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, TypeVar

from msgspec import Struct

from agent.config.settings import Settings
from agent.context.masking import mask_error, masking_errors
from agent.core.agent import Agent, AgentParts, TurnOutcome
from agent.core.cancellation import uninterrupted
from agent.core.limits import Budget, Limit
from agent.errors import AgentError, ModelError, UsageError
from agent.model.connect import check_model_settings
from agent.model.endpoint import MissingKey
from agent.protocol.events import Approver, Emit, Failure, Result
from agent.session.away.attendant import Attendant
from agent.session.budget.control import load_budgets
from agent.session.control.opener import Opener
from agent.session.control.turn_queue import TurnQueue
from agent.session.options import SessionOptions, resolve_settings
from agent.session.returning.news import News
from agent.session.scheduler import Interrupted, Scheduler
from agent.storage.paths import Home
from agent.storage.records import Record, UserMessage
from agent.storage.sessions import SessionStore
from agent.text.escaping import well_formed
from agent.tools.base import ToolOutput

if TYPE_CHECKING:
    from agent.core.doors import Door, DoorKind
    from agent.protocol.report import SessionReport
    from agent.session.terminals import TerminalView
    from agent.session.undo import UndoHistory, UndoRequest
    from agent.session.undo_turns import UndoOutcome

logger = logging.getLogger(__name__)

T = TypeVar("T")


class FrontEnd(Struct, frozen=True):
    """How the controller reaches whoever drives it."""

    emit: Emit
    approver: Approver | None = None
    """Without one, whatever needs approval is denied."""
    on_open: Callable[[Agent], None] = lambda _: None
    on_change: Callable[[], None] = lambda: None
    """It is called when `busy`, the queue or the settings may have changed."""
    asks_a_person: bool = False
    """The approver is no program, so the model may ask it to open the sandbox's doors."""
    has_door_commands: bool = False
    """It has /publish and /connect, so servers and Compose's services are offered."""


class SessionController:
    """Owns one session. It opens the session when a command needs it, and again after a fault.

    `send` queues a message and returns at once; the other commands return when they are done.
    """

    def __init__(
        self,
        options: SessionOptions,
        home: Home,
        front_end: FrontEnd,
        *,
        parts: AgentParts | None = None,
        budget: Budget | None = None,
    ) -> None:
        """With `parts`, the session uses that runtime, log and model. The caller closes them."""
        self.home = home
        self.budget = budget
        """If there is one, all turns share it. Otherwise each has its own."""
        self.opener = Opener(self, front_end, options, parts)
        self.queue = TurnQueue(self, front_end.emit)
        self.news = News(home, front_end.emit)
        self.attendant = Attendant(self, front_end)
        self.presence = self.attendant.presence
        self.last_outcome = TurnOutcome(Result("interrupted", options.id, error="Interrupted."))
        self.turn_running = False
        self._front_end = front_end
        self._scheduler = Scheduler(self._command_ended)
        self._queue_runner: asyncio.Task[None] | None = None
        self._questions = self.attendant.questions
        self._is_closed = False

    async def __aenter__(self) -> Self:
        try:
            await self.open()
        except BaseException as error:
            if isinstance(error, AgentError):
                self.attendant.tell_of_failure(str(error))
            await self.close()
            raise
        return self

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, AgentError) and self.agent:
            mask_error(error, self.agent.conversation.masker)
        await self.close()

    @property
    def busy(self) -> bool:
        """Says whether work is under way. The question about set-up does not count as work."""
        return bool(self._scheduler.tasks) and not self._questions.waits_idly

    @property
    def steering(self) -> list[UserMessage]:
        return self.agent.steering if self.agent else []

    @property
    def agent(self) -> Agent | None:
        """None while the session is not open."""
        return self.opener.agent

    @property
    def options(self) -> SessionOptions:
        return self.opener.options

    # Opening and closing

    async def open(self) -> Agent:
        return await self.schedule(self.opener.ready)

    async def current_agent(self) -> Agent:
        """Returns the open session at once, also during a turn, or else opens it."""
        return self.agent or await self.open()

    def start(self) -> None:
        """Opens the session in the background, and works through the queue unless it is held."""
        if self._queue_runner not in self._scheduler.tasks and not self._is_closed:
            self.opener.failure = None
            self._queue_runner = self._scheduler.start(self._work_through_queue)
        self._front_end.on_change()

    async def close(self) -> None:
        self._is_closed = True
        self.interrupt()
        if self._scheduler.tasks:
            await asyncio.wait(self._scheduler.tasks)
        await self._questions.withdraw()
        await self.attendant.close()
        await self.opener.shut()

    # Turns

    def send(self, message: UserMessage, steer: bool = False) -> None:
        """Queues a message. With `steer`, it joins the running turn at its next step instead.

        The turn ends in a `Result` event. If the session cannot open, there is a `Failure`.
        """
        if steer and self.turn_running and self.agent:
            self.agent.steering.append(message)
        else:
            self.queue.messages.append(message)
        self.release_queue()

    def release_queue(self) -> None:
        self.queue.release()
        self.start()

    def unqueue(self) -> list[UserMessage]:
        """Takes back all the messages that wait."""
        messages = [*self.steering, *self.queue]
        self.steering.clear()
        self.queue.messages.clear()
        self.attendant.forget_failure()
        self._front_end.on_change()
        return messages

    async def run_turn(self, message: UserMessage, *, is_last: bool = False) -> TurnOutcome:
        """Runs a turn once earlier commands are done. With `is_last`, jobs end with the turn.

        Raises AgentError if the session cannot open. If the caller is cancelled, the turn ends in
        good order first, and `last_outcome` tells of it.
        """
        outcomes: list[TurnOutcome] = []

        async def turn() -> None:
            agent = await self.opener.ready()
            await self.news.before_turn(agent, self.options)
            outcomes.append(await self._take_turn(agent, message, is_last))

        try:
            with contextlib.suppress(Interrupted):
                await self.schedule(turn)
        except Exception as error:
            self.attendant.tell_of_failure(str(error))
            raise
        if not outcomes:
            never_began = Result("interrupted", self.options.id, error="Interrupted.")
            outcomes.append(TurnOutcome(never_began))
            self.attendant.tell_of_stop(never_began)
            self._front_end.emit(never_began)
        return outcomes[0]

    def interrupt(self) -> None:
        """Ends what runs, and the commands that wait. Queued messages stay, but are held."""
        self.queue.hold()
        self.attendant.forget_failure()
        self._scheduler.cancel_all()

    # Commands between turns

    async def schedule(self, work: Callable[[], Awaitable[T]]) -> T:
        """Runs `work` once earlier commands are done. It may itself give commands."""
        if self._scheduler.is_inside:
            return await work()
        if self._is_closed:
            resume = f"resume={self.options.id!r}"
            raise UsageError(f"The session is closed. Open it again with {resume}.")
        task = self._scheduler.start(work)
        self._front_end.on_change()
        return await self._scheduler.finish(task)

    async def between_turns(self, action: str, work: Callable[[Agent], Awaitable[T]]) -> T:
        """Runs `work` on the open session. It is refused if the session is busy."""

        async def on_agent() -> T:
            agent = await self.opener.ready()
            with masking_errors(agent.conversation.masker):
                return await work(agent)

        self._refuse_if_busy(action)
        return await self.schedule(on_agent)

    async def run_command(self, command: str) -> ToolOutput:
        return await self.between_turns("run a command", lambda agent: agent.run_command(command))

    async def compact(self, focus: str = "") -> None:
        await self.between_turns("compact", lambda agent: agent.compact(focus))

    async def undo(self, request: "UndoRequest", turn: str | None = None) -> "UndoOutcome":
        """Undoes that turn and all after it, or else the last. The request may be for a redo."""
        from agent.session.undo_turns import redo_turn, undo_turns

        async def move(agent: Agent) -> "UndoOutcome":
            history, emit = self.undo_history(), self._front_end.emit
            agent.jobs.before_undo()
            if request.undo:
                return await undo_turns(agent, history, request, turn, emit)
            return await redo_turn(agent, history, request, emit)

        return await self.between_turns(request.verb, move)

    def undo_history(self) -> "UndoHistory":
        from agent.session.undo import UndoHistory

        return UndoHistory(self.home, self.options.workspace, self.log_path().stem)

    async def report(self) -> "SessionReport":
        """Says what the session has done so far. It does not wait for the running turn."""
        from agent.session.report import session_report

        if self.agent:
            await self.agent.note_ended_tests()
        place = (self.log_path(), self.home, self.options.workspace)
        is_running = self.turn_running if self.agent else None
        return await asyncio.to_thread(session_report, *place, is_running)

    def stored_log(self) -> Path | None:
        store = SessionStore(self.home.sessions, self.options.workspace)
        return store.stored(self.options.id) if self.options.id else None

    def log_path(self) -> Path:
        if path := self.stored_log():
            return path
        raise UsageError("This session is still empty. Send a message first.")

    # Terminals. These do not wait for the running turn, which may be waiting for them.

    async def terminals(self, job: int | None = None) -> list["TerminalView"]:
        """Returns that job's terminal, or else all whose programs are running."""
        from agent.session.terminals import view_terminals

        return await view_terminals(self.agent, job)

    async def type_into_terminal(self, job: int, text: str, *, is_secret: bool) -> None:
        """Types for the user, and records nothing. A secret is entered, and masked from now on."""
        from agent.session.terminals import type_for_user

        await type_for_user(self.agent, job, text, is_secret)

    # Settings and set-up

    def settings_with(self, changes: Mapping[str, Any], records: Sequence[Record] = ()) -> Settings:
        """Returns the settings that these changes would give, or raises what is wrong with them.

        `records` are the session's, for as long as it is not open.
        """
        options = self.options.with_flags({**self.opener.pending_settings, **changes})
        records = self.agent.log.records if self.agent else records
        settings = resolve_settings(options, self.home, records, attended=True).settings
        check_model_settings(settings, self.home)
        return settings

    async def reconfigure(self, changes: Mapping[str, Any]) -> bool:
        """Changes settings. Returns False if that must wait for the end of the running turn."""
        if self.turn_running:
            self.reconfigure_later(changes)
            return False
        for name in changes:
            self.opener.pending_settings.pop(name, None)
        with self.queue.giving_way():
            await self.schedule(lambda: self.opener.apply(changes))
        return True

    def reconfigure_later(self, changes: Mapping[str, Any]) -> None:
        """Changes settings in the background, before the next turn."""
        self.opener.pending_settings |= changes
        self.start()

    async def set_budgets(self, changes: Mapping[str, Any]) -> None:
        """Changes budgets at once, even during a turn. A queue that they held goes on if it can."""
        agent, wanted = await self.current_agent(), self.options.with_flags(changes)
        was_short = self.queue.waits_for_budget or agent.budget_refusal()
        load_budgets(agent, wanted, self.home)
        self.opener.options = wanted
        if changes and was_short and not agent.budget_refusal():
            self.queue.release()
        self.start()

    def log_in(self, changes: Mapping[str, Any]) -> None:
        """Takes the endpoint that the user has just chosen, and goes on with the queue."""
        self.queue.release()
        self.reconfigure_later(changes)

    async def set_up(self, command: str | None) -> None:
        """Shows what a set-up would do, and runs it afresh if the user agrees."""
        from agent.core.runtime.setup_questions import ask_to_set_up_again

        async def work() -> None:
            loaded, workspace = self.opener.load_settings(), self.options.workspace
            ask = self._questions.ask_idly
            if await ask_to_set_up_again(loaded, command, workspace, self.home, ask):
                await self.opener.shut()
                await self.opener.opened(agreed_to_setup=True)

        self._refuse_if_busy("set up")
        await self.schedule(work)

    async def trust(self, digest: str) -> None:
        """Trusts the project's settings as the user was shown them, and reopens with them."""
        from agent.core.runtime.setup_questions import trust_project

        async def work() -> None:
            trust_project(self.home, self.options.workspace, digest)
            await self.opener.shut()
            await self.opener.opened()

        self._refuse_if_busy("trust")
        await self.schedule(work)

    async def open_door(self, kind: "DoorKind", target: str) -> "Door":
        """Opens a door for the rest of the session. Only a folder must wait for the turn's end."""
        from agent.core.doors import checked_door, open_door

        async def work(agent: Agent) -> "Door":
            await open_door(agent, door := checked_door(agent, kind, target))
            return door

        if kind == "folder":
            return await self.between_turns("add a folder", work)
        return await work(await self.current_agent())

    async def close_door(self, kind: "DoorKind", target: str) -> "Door":
        from agent.core.doors import close_door

        return close_door(await self.current_agent(), kind, target)

    def _refuse_if_busy(self, action: str) -> None:
        if self._scheduler.is_inside:
            return
        if self._questions.waits_idly:
            raise UsageError(f"Cannot {action} yet. Answer the question about set-up first.")
        if self.turn_running:
            raise UsageError(f"Cannot {action} while a turn runs. Wait for it, or interrupt it.")
        if self._scheduler.tasks - {self._queue_runner}:
            raise UsageError(f"Cannot {action} while another command runs. Wait, or interrupt it.")

    def _command_ended(self) -> None:
        if not self._scheduler.tasks:
            self.opener.failure = None
        if self.queue.is_due:
            self.start()
        else:
            self._front_end.on_change()

    async def _work_through_queue(self) -> None:
        try:
            await self.queue.work(self._take_turn)
        except AgentError as error:
            self.queue.hold()
            self.opener.failure = error
            logger.warning("Session %s failed: %s", self.options.id, error)
            kind = "no_key" if isinstance(error, MissingKey) else "error"
            if self.queue:
                self.attendant.tell_of_failure(str(error))
            self._front_end.emit(Failure(well_formed(str(error)), kind))
        except Exception as error:
            self.queue.hold()
            logger.exception("Session %s met an internal error", self.options.id)
            await self.opener.shut()
            self.attendant.tell_of_failure(f"Internal error: {type(error).__name__}")
            self._front_end.emit(Failure(well_formed(f"Internal error: {error!r}"), "error"))

    async def _take_turn(
        self, agent: Agent, message: UserMessage, is_last: bool = False
    ) -> TurnOutcome:
        if self.opener.attachments:
            message = self.opener.attachments.added_to(message, agent.conversation)
        self.attendant.begin_turn(agent)
        self.turn_running = True
        self._front_end.on_change()
        try:
            outcome = await agent.run_turn(message, is_last=is_last, budget=self.budget)
        except Exception:  # The log is sound, so the next turn starts from it.
            await self.opener.shut()
            raise
        finally:
            self.turn_running = False
            self.queue.take_steering(agent.steering)
        self.last_outcome = outcome
        if outcome.result.status == "interrupted":
            agent.jobs.stop_waiting()
        elif outcome.result.status != "done":
            agent.jobs.forget_own_waits()
        await self._questions.withdraw()
        if self.attendant.end_turn(agent, outcome):
            self.queue.hold()
        self._front_end.emit(outcome.result)
        if outcome.limit is Limit.BUDGET:
            self.queue.hold_for_budget(agent)
        if outcome.error and not isinstance(outcome.error, ModelError):
            await uninterrupted(self.opener.shut())  # The next turn tries the sandbox afresh.
        return outcome
