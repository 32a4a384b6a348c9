"""A session's events, as updates for the editor."""

import uuid
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from acp import schema

from agent.acp.blocks import escaped, image_block, one_line, text_block
from agent.acp.cards import CallCard, verbatim
from agent.acp.commands import BUILT_IN
from agent.acp.update_queue import UpdateQueue
from agent.protocol import events
from agent.protocol.events import Event
from agent.protocol.job_words import describe_ending
from agent.protocol.transcript import Transcript, describe_compaction
from agent.text.escaping import printable
from agent.text.wording import name_paths


class View:
    def __init__(self, updates: UpdateQueue, folder: Path, shows_notices: bool) -> None:
        self.updates = updates
        self.folder = folder
        self.running: dict[int, CallCard] = {}
        self._send = updates.send
        self._shows_notices = shows_notices
        self._in_turn = False
        self._held_notes: list[str] = []
        self._message = _new_id()
        self._streamed = False
        self._titled = False
        self._planned = False
        self._work: CallCard | None = None
        """Slow work of the session's own, such as set-up, shown as a call."""
        self._progress: deque[str] = deque(maxlen=20)
        self._window: int | None = None
        self._tokens = 0
        self._cost: float | None = None

    def show(self, event: Event) -> None:
        match event:
            case events.SessionStarted():
                self._end_work("completed")
                self._window = event.context_window
                self._show_usage()
            case events.CommandsOffered():
                self.offer_commands(event.commands)
            case events.Progress():
                self._progress.append(event.text)
                self._show_work()
            case events.Notice():
                self.notice(event.text)
            case events.JobFinished():
                self.notice(describe_ending(event))
            case events.Prompted() if not self._titled and event.text.strip():
                self._titled = True
                title = one_line(" ".join(event.text[:1000].split()), 100)
                self._send(schema.SessionInfoUpdate(title=title))
            case events.StepStarted():
                self._message, self._streamed = _new_id(), False
            case events.ReasoningDelta():
                content, id = text_block(event.text), f"{self._message}-thought"
                self._send(schema.AgentThoughtChunk(content=content, message_id=id))
            case events.TextDelta():
                self._say(event.text)
            case events.MessageFinished() if event.text and not self._streamed:
                self._say(event.text)
            case events.Retrying():
                self._show_retry(event)
            case events.ToolStarted():
                card = CallCard(event.name, event.arguments, event.summary, self.folder)
                self.running[event.index] = card
                self._send(card.start())
            case events.ToolPrinted() if event.index in self.running:
                self._send(self.running[event.index].update(None, [verbatim(event.text)]))
            case events.ToolFinished() if event.index in self.running:
                self._send(self.running.pop(event.index).finish(event))
            case events.Planned():
                self._show_plan(event)
            case events.UsageCounted():
                self._count(event)
                self._show_usage()
            case events.Compacted():
                self._end_work("completed")
                self._tokens = event.tokens_after
                self._show_usage()
                self.note(describe_compaction(event))
            case events.FilesChanged():
                self._warn_of(event)

    def show_history(self, history: Iterable[Event]) -> None:
        """Shows the turns that were not undone."""
        turn, undone = "", set[str]()
        kept: list[tuple[str, Event]] = []
        for event in history:
            if isinstance(event, events.TurnBegan):
                turn = event.turn
            elif isinstance(event, events.TurnMoved):
                if event.removed:
                    undone.add(event.turn)
                else:
                    undone.discard(event.turn)
            elif not isinstance(event, events.UsageCounted | events.Planned):
                kept.append((turn, event))
            turn = "" if isinstance(event, events.Result) else turn
        self._in_turn = True
        for event in (event for turn, event in kept if turn not in undone):
            if isinstance(event, events.Prompted):
                self._show_prompt(event)
            elif isinstance(event, events.Result) and event.error:
                self.note(event.error)
            else:
                self.show(event)
        self._in_turn = False

    def show_state(self, history: Iterable[Event]) -> None:
        """Shows the plan, size and cost that a history ends with."""
        transcript = Transcript()
        for event in history:
            transcript.apply(event)
        self._titled = bool(transcript.prompts)
        self._tokens, self._cost = transcript.context_tokens, transcript.spending.cost_usd or None
        if transcript.plan or self._planned:
            self._show_plan(transcript.plan or events.Planned((), 0))
        self._show_usage()

    def begin_turn(self) -> None:
        self._in_turn = True
        while self._held_notes:
            self.note(self._held_notes.pop(0))
        self._show_work()

    def end_turn(self) -> None:
        """Closes the cards that still run. A failure stopped them, and they would spin for ever."""
        self._in_turn = False
        self._end_work("failed")
        while self.running:
            self._send(self.running.popitem()[1].update("failed"))

    def offer_commands(self, custom: dict[str, str]) -> None:
        described = {name: (text, "arguments") for name, text in custom.items()} | BUILT_IN
        commands = [
            schema.AvailableCommand(
                name=name,
                description=one_line(text),
                input=schema.AvailableCommandInput(schema.UnstructuredCommandInput(hint=hint))
                if hint
                else None,
            )
            for name, (text, hint) in described.items()
        ]
        self._send(schema.AvailableCommandsUpdate(available_commands=commands))

    def notice(self, text: str) -> None:
        if self._shows_notices:
            self._send(schema.SessionUpdateNotice(severity="warning", title=printable(text)))
        else:
            self.note(text)

    def note(self, text: str) -> None:
        """Says it in the conversation. Between turns it waits, since editors may drop it."""
        if self._in_turn:
            content = text_block(f"\n\n> kimi-agent: {escaped(text)}\n\n")
            self._send(schema.AgentMessageChunk(content=content, message_id=_new_id()))
        elif text not in self._held_notes:
            self._held_notes.append(text)

    def _say(self, text: str) -> None:
        self._streamed = True
        self._send(schema.AgentMessageChunk(content=text_block(text), message_id=self._message))

    def _show_prompt(self, event: events.Prompted) -> None:
        id = _new_id()
        self._send(schema.UserMessageChunk(content=text_block(event.text), message_id=id))
        for url in event.images:
            self._send(schema.UserMessageChunk(content=image_block(url), message_id=id))

    def _show_retry(self, event: events.Retrying) -> None:
        text = f"Retrying in {event.delay_seconds:g} s: {event.reason}."
        if self._streamed:  # The protocol cannot take text back.
            self.note(f"The reply above was cut off, and does not count. {text}")
        else:
            self.notice(text)
        self._message, self._streamed = _new_id(), False

    def _show_plan(self, plan: events.Planned) -> None:
        entries = [
            schema.PlanEntry(content=one_line(step, 500), priority="medium", status="pending")
            for step in plan.steps
        ]
        for index, entry in enumerate(entries[: plan.done + 1]):
            entry.status = "completed" if index < plan.done else "in_progress"
        self._planned = True
        self._send(schema.AgentPlanUpdate(entries=entries))

    def _count(self, event: events.UsageCounted) -> None:
        if event.aside is not True:
            self._tokens = event.usage.input + event.usage.output
        self._window = event.context_window or self._window
        if event.cost_usd is not None:
            self._cost = round((self._cost or 0) + event.cost_usd, 12)

    def _show_usage(self) -> None:
        if self._window and (self._tokens or self._cost):
            cost = None if self._cost is None else schema.Cost(amount=self._cost, currency="USD")
            self._send(schema.UsageUpdate(used=self._tokens, size=self._window, cost=cost))

    def _warn_of(self, changes: events.FilesChanged) -> None:
        if changes.unsaved:
            self.notice(f"Undo cannot take back {name_paths(changes.unsaved)}.")
        if changes.flagged:
            flagged = name_paths(changes.flagged, 50)
            self.note(f"Your machine may run these, so read them first: {flagged}.")

    def _show_work(self) -> None:
        if not (self._in_turn and self._progress):
            return
        if self._work is None:
            self._work = CallCard("preparing", "", "", self.folder)
            self._send(self._work.start())
        self._send(self._work.update(None, [verbatim("\n".join(self._progress))]))

    def _end_work(self, status: Literal["completed", "failed"]) -> None:
        if self._work:
            self._send(self._work.update(status))
        self._progress.clear()
        self._work = None


def _new_id() -> str:
    return str(uuid.uuid4())
