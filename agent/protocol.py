"""What front ends see of a session. Data only; fields and events are added, never changed."""

from collections.abc import Awaitable, Callable
from typing import Literal

from msgspec import UNSET, Struct, UnsetType

Status = Literal["done", "limit", "error", "interrupted"]


class Usage(Struct, frozen=True):
    input: int = 0
    """Includes `cached`."""
    cached: int = 0
    output: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input + other.input, self.cached + other.cached, self.output + other.output
        )


class Event(Struct, tag_field="type", frozen=True):
    pass


class SessionStarted(Event, tag="session", frozen=True):
    session: str
    resumed: bool
    workspace: str
    model: str
    effort: str
    sandbox: str
    mode: str


class Progress(Event, tag="progress", frozen=True):
    """A line from slow set-up work, such as an image build."""

    text: str


class Notice(Event, tag="notice", frozen=True):
    text: str


class StepStarted(Event, tag="step", frozen=True):
    step: int


class ReasoningDelta(Event, tag="reasoning_delta", frozen=True):
    text: str


class TextDelta(Event, tag="text_delta", frozen=True):
    text: str


class Retrying(Event, tag="retry", frozen=True):
    """The deltas since the step began are void."""

    attempt: int
    delay_seconds: float
    reason: str


class MessageFinished(Event, tag="message", frozen=True):
    text: str


class UsageCounted(Event, tag="usage", frozen=True):
    """One request. `estimated` means that the endpoint reported nothing."""

    usage: Usage
    cost_usd: float | None
    estimated: bool


class ToolStarted(Event, tag="tool_call", frozen=True):
    """`index` is the call's place in its step; ids can repeat."""

    index: int
    id: str
    name: str
    arguments: str
    summary: str


class ToolFinished(Event, tag="tool_result", frozen=True):
    index: int
    id: str
    name: str
    text: str
    """What the model is told."""
    is_error: bool
    diff: str | None = None


class FilesChanged(Event, tag="changes", frozen=True):
    """At the end of a turn that changed the workspace."""

    files: dict[str, str]
    """Each path, with A, M or D."""
    unsaved: dict[str, str]
    """Changed paths that undo cannot take back, with the reason."""
    flagged: dict[str, str]
    """Changed paths that the host may run later, with the reason."""


class Result(Event, tag="result", frozen=True):
    status: Status
    session: str | None = None
    text: str = ""
    steps: int = 0
    usage: Usage = Usage()
    cost_usd: float | None = None
    error: str | None = None
    usage_estimated: bool | UnsetType = UNSET


class ApprovalRequest(Struct, frozen=True):
    kind: Literal["call", "host", "git"]
    """A tool call; a host outside the allow-list; a push or a rewrite of existing history."""
    subject: str
    """The exact command, path or HOST:PORT."""
    tool: str = ""
    arguments: str = ""
    reason: str = ""


Answer = Literal["once", "always", "no"]
Approver = Callable[[ApprovalRequest], Awaitable[Answer]]

Emit = Callable[[Event], None]
