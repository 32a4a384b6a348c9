"""Undo and redo within a session that is open."""

import asyncio
from dataclasses import replace

from msgspec import Struct

from agent.context.request import live_turns
from agent.core.agent import Agent
from agent.core.cancellation import uninterrupted
from agent.errors import AgentError, UsageError
from agent.protocol.events import Emit, TurnMoved
from agent.session.undo import UndoHistory, UndoRequest, has_changes
from agent.storage.log import SessionLog
from agent.storage.records import TurnStarted, TurnUndone

_NO_CHECKPOINT = "This session has no checkpoint of that turn, so its files stay as they are."


class UndoOutcome(Struct):
    turns: list[str]
    files: list[str]
    notes: list[str]
    reach: str
    """A sentence on how far back undo still goes."""


async def undo_turns(
    agent: Agent, history: UndoHistory, request: UndoRequest, turn: str | None, emit: Emit
) -> UndoOutcome:
    """Undoes that turn and all after it, or else the last."""
    if request.git and request.conversation_only:
        raise UsageError("Commits cannot go back without their files. Leave out one option.")
    if request.git and not turn:
        moved = await asyncio.to_thread(history.take_back_refs_left, request)
        if moved:
            return UndoOutcome([moved.turn.id], moved.files(), [], moved.reach)
    live = live_turns(agent.log.records)
    if request.files_only:
        turns = await asyncio.to_thread(_with_files_to_undo, history, live, turn)
        return await _move(agent, history, request, turns, emit)
    if not live or (turn and turn not in live):
        raise UsageError("Nothing to undo: no such turn is in the conversation.")
    first = live.index(turn) if turn else -1
    return await _move(agent, history, request, live[first:][::-1], emit)


def _with_files_to_undo(history: UndoHistory, live: list[str], first: str | None) -> list[str]:
    """Returns the last turn whose changes stand, or all from `first` on, the latest first."""
    saved = history.turns()[0]
    ids = [turn.id for turn in saved]
    if first and (first not in live or first not in ids):
        raise UsageError("Nothing to undo: this session has no checkpoint of that turn.")
    standing = [turn.id for turn in saved[ids.index(first) if first else 0 :] if has_changes(turn)]
    if not standing:
        raise UsageError("Nothing to undo: no turn's changes to files are left.")
    return standing[::-1] if first else standing[-1:]


async def redo_turn(
    agent: Agent, history: UndoHistory, request: UndoRequest, emit: Emit
) -> UndoOutcome:
    last = await asyncio.to_thread(history.last_undone)
    if last and last.id in live_turns(agent.log.records):  # Only its files went back.
        return await _move(agent, history, replace(request, files_only=True), [last.id], emit)
    undone: list[str] = []
    for record in agent.log.records:
        if isinstance(record, TurnStarted):
            undone.clear()
        elif isinstance(record, TurnUndone):
            undone = [id for id in undone if id != record.turn]
            if record.removed:
                undone.append(record.turn)
    if not undone:
        raise UsageError("Nothing to redo: no turn was undone since the last one ran.")
    return await _move(agent, history, request, undone[-1:], emit)


async def _move(
    agent: Agent, history: UndoHistory, request: UndoRequest, turns: list[str], emit: Emit
) -> UndoOutcome:
    log, since = agent.log, len(agent.log.records)
    try:
        # The thread cannot be stopped, and it writes to the log.
        return await uninterrupted(asyncio.to_thread(_move_all, log, history, request, turns))
    finally:
        for record in log.records[since:]:
            if isinstance(record, TurnUndone):
                emit(TurnMoved(record.turn, record.removed))
        agent.fit_to_model()


def _move_all(
    log: SessionLog, history: UndoHistory, request: UndoRequest, turns: list[str]
) -> UndoOutcome:
    """Moves all the turns, or none."""
    files: list[str] = []
    notes: list[str] = []
    reach = ""
    for done, turn in enumerate(turns):
        try:
            moved = history.move_turn(log, turn, request)
        except AgentError:
            for earlier in reversed(turns[:done]):
                history.move_turn(log, earlier, replace(request, undo=not request.undo))
            raise
        reach = moved.reach if moved else ""
        files += moved.files() if moved else []
        if not request.conversation_only:
            notes += moved.notes() if moved else [_NO_CHECKPOINT]
    return UndoOutcome(turns, list(dict.fromkeys(files)), list(dict.fromkeys(notes)), reach)
