"""A log as the events that showed it."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import cast

from msgspec import UNSET, to_builtins

from agent.context.request import INTERRUPTED
from agent.core.jobs.tracker import event_of
from agent.core.usage import usage_event
from agent.protocol import events
from agent.protocol.events import USER_COMMAND, Event, Status
from agent.session.away.deferrals import notice_of
from agent.storage import records as log
from agent.tools.base import ToolError
from agent.tools.catalogue import TOOLS
from agent.tools.schema import parse_arguments
from agent.tools.toolsets import tool_on_demand

_CUT_SHORT = "The turn was cut short."


def replay(records: Sequence[log.Record], finished: bool = True) -> Iterator[Event]:
    """Yields a log's events. Unless `finished`, a last turn with no end may still be running."""
    calls: dict[int, log.ToolCall] = {}
    running: set[int] = set()
    in_turn = prompted = False

    def close_calls() -> Iterator[Event]:
        for index in sorted(running):
            call = calls[index]
            yield events.ToolFinished(index, call.id, call.name, INTERRUPTED, is_error=True)
        running.clear()

    def close_turn(status: str, error: str | None) -> Iterator[Event]:
        yield from close_calls()
        yield events.Result(cast(Status, status), error=error)

    for record in records:
        if in_turn and isinstance(record, log.TurnStarted | log.TurnUndone | log.UserCommand):
            yield from close_turn("interrupted", _CUT_SHORT)
            in_turn = False
        match record:
            case log.TurnStarted():
                in_turn, prompted = True, False
                yield events.TurnBegan(record.id, record.settings.get("mode") == "plan" or UNSET)
            case log.UserMessage():
                yield events.Prompted(record.text, record.images, steered=prompted)
                prompted = True
            case log.UserCommand():
                yield events.ToolStarted(0, "", USER_COMMAND, "", record.command)
                yield events.ToolFinished(0, "", USER_COMMAND, record.output, record.is_error)
            case log.AssistantMessage():
                yield from close_calls()  # Those whose result was on a damaged line.
                calls = dict(enumerate(record.calls))
                yield events.StepStarted(record.step)
                if record.reasoning:
                    yield events.ReasoningDelta(record.reasoning)
                yield events.MessageFinished(record.text)
            case log.Charge():
                yield usage_event(record)
            case log.Note() if record.event:
                yield from filter(None, [events.parse_event(record.event)])
            case log.Deferred():
                yield notice_of(record)
            case log.JobEnded():
                yield event_of(record)
            case log.PlanSet():
                yield events.Planned(record.steps, record.done)
            case log.CompactionSummary():
                yield events.Compacted(0, 0, bool(record.summary))
            case log.CallStarted() | log.CallResult() if record.index in calls:
                yield from _call_events(record, calls[record.index], running)
            case log.TurnEnded(status=log.CRASHED):
                in_turn = False
                yield from close_turn("interrupted", _CUT_SHORT)
            case log.TurnEnded():
                in_turn = False
                yield from close_turn(record.status, record.error)
            case log.TurnUndone():
                yield events.TurnMoved(record.turn, record.removed)
    if in_turn and finished:
        yield from close_turn("interrupted", _CUT_SHORT)


def note_of(event: Event, text: str) -> log.Note:
    """Makes a note for the model, which may be empty, that is replayed as that event."""
    return log.Note(text, event=to_builtins(event))


def _call_events(
    record: log.CallStarted | log.CallResult, call: log.ToolCall, running: set[int]
) -> Iterator[Event]:
    index = record.index
    if index not in running:
        running.add(index)
        yield events.ToolStarted(index, call.id, call.name, call.arguments, summary_of(call))
    if isinstance(record, log.CallResult):
        running.remove(index)
        outcome = (record.text, record.is_error, record.diff)
        yield events.ToolFinished(index, call.id, call.name, *outcome, record.images or UNSET)


def summary_of(call: log.ToolCall) -> str:
    with contextlib.suppress(ToolError):
        if tool := TOOLS.get(call.name) or tool_on_demand(call.name):
            return tool.summarise(parse_arguments(tool, call.arguments))
    return call.arguments
