"""What fills the model's window. The endpoint counts only the total, so the parts are estimates."""

from collections import Counter
from collections.abc import Iterator

import msgspec
from msgspec import Struct

from agent.context.compaction import compaction_threshold
from agent.context.header import INSTRUCTIONS_HEADING
from agent.core.agent import Agent
from agent.model.profiles import ASSUMED_WINDOW
from agent.model.tokens import InputEstimator, estimate_output
from agent.model.transport import Request
from agent.session.replay import summary_of
from agent.storage import records as log
from agent.text.wording import in_one_line

_LARGEST_SHOWN = 5


class ContextPart(Struct, frozen=True):
    name: str
    tokens: int


class ContextUse(Struct, frozen=True, kw_only=True):
    tokens: int
    window: int | None
    compacts_at: int
    parts: list[ContextPart]
    """They add up to `tokens`, but for rounding. The largest is first."""
    largest: list[ContextPart]
    """The largest single results of calls."""


def context_use(agent: Agent) -> ContextUse:
    request, estimator = agent.conversation.request(), InputEstimator()
    if counted := agent.conversation.last_counted_request():
        estimator.observe(*counted)
    total, sizes = estimator.likely(request), Counter[str]()
    for name, size in _parts(agent, request):
        sizes[name] += size
    scale = total / sizes.total()
    results = sorted(_results(agent), key=lambda result: -result[1])[:_LARGEST_SHOWN]
    return ContextUse(
        tokens=total,
        window=agent.model.window,
        compacts_at=compaction_threshold(agent.model.window or ASSUMED_WINDOW),
        parts=[ContextPart(name, round(n * scale)) for name, n in sizes.most_common() if n],
        largest=[ContextPart(_call_in_a_line(call), round(n * scale)) for call, n in results],
    )


def _parts(agent: Agent, request: Request) -> Iterator[tuple[str, int]]:
    header = agent.conversation.header
    system, heading, instructions = header.system.partition(INSTRUCTIONS_HEADING)
    yield "System prompt", _size(system)
    yield "Project instructions", _size(heading + instructions)
    for part in header.preface:
        yield "Project instructions" if part["role"] == "system" else "Pack", _size(part["content"])
    for tools in (request.tools, *(m["tools"] for m in request.messages if "tools" in m)):
        yield "Tool definitions", _size(msgspec.json.encode(tools).decode())
    with_images = [m for m in request.messages if isinstance(m.get("content"), list)]
    bare = [{"content": [{}, *message["content"][1:]]} for message in with_images]
    yield "Images", InputEstimator().likely(Request(bare, [])) if bare else 0
    for record in agent.conversation.recent_records():
        match record:
            case log.UserMessage():
                yield "Your messages", _size(record.text)
                yield "Attached files", _size(record.attached)
            case log.UserCommand():
                yield "Your commands", _size(record.command + record.output)
            case log.Note():
                yield "Environment notes", _size(record.text)
            case log.CompactionSummary():
                yield "Summary", _size(record.text)
            case log.AssistantMessage():
                yield "Replies", _size(record.text)
                yield "Reasoning", _size(record.reasoning)
                yield "Tool calls", sum(_size(call.name + call.arguments) for call in record.calls)
            case log.CallResult():
                yield "Tool results", _size(record.text)


def _results(agent: Agent) -> Iterator[tuple[log.ToolCall, int]]:
    calls: tuple[log.ToolCall, ...] = ()
    for record in agent.conversation.recent_records():
        if isinstance(record, log.AssistantMessage):
            calls = record.calls
        elif isinstance(record, log.CallResult) and record.index < len(calls):
            yield calls[record.index], _size(record.text)


def _call_in_a_line(call: log.ToolCall) -> str:
    return in_one_line(f"{call.name} {summary_of(call)[:1000]}", 200)


def _size(text: str) -> int:
    return estimate_output(len(text.encode(errors="replace")))
