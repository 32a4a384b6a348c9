"""What front ends see of a session. Data only; fields and events are added, never changed."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal, Protocol

from msgspec import UNSET, Struct, UnsetType, convert

from agent.protocol.quota import Quota
from agent.storage.usage import Usage

Status = Literal["done", "limit", "error", "interrupted"]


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
    context_window: int | None = None
    named_models: tuple[str, ...] | UnsetType = UNSET


class TurnBegan(Event, tag="turn", frozen=True):
    turn: str
    planning: bool | UnsetType = UNSET
    """It runs in plan mode."""


class Prompted(Event, tag="user", frozen=True):
    text: str
    images: tuple[str, ...] = ()
    """Data URLs."""
    steered: bool = False
    """It joined a turn that was under way."""


class Progress(Event, tag="progress", frozen=True):
    """A line from slow set-up work, such as an image build."""

    text: str
    transient: bool = False
    """Whether it is a passing detail, which the next line may replace."""


class ShowProgress(Protocol):
    """Takes the fields of a `Progress` event."""

    def __call__(self, text: str, transient: bool = False, /) -> None: ...


class Notice(Event, tag="notice", frozen=True):
    text: str


class StepStarted(Event, tag="step", frozen=True):
    step: int


class ReasoningDelta(Event, tag="reasoning_delta", frozen=True):
    text: str


class TextDelta(Event, tag="text_delta", frozen=True):
    text: str


class CallDelta(Event, tag="call_delta", frozen=True):
    """A piece of a call's arguments."""

    name: str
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
    saved_usd: float | UnsetType = UNSET
    """What the cache took off its cost."""
    miss: str | UnsetType = UNSET
    """Why input that had been sent before was not cached."""
    aside: bool | UnsetType = UNSET
    """It was for a subagent or a summary, so it says nothing of the conversation's size."""
    subscription: bool | UnsetType = UNSET
    """A subscription paid for it, so it has no price."""
    context_window: int | UnsetType = UNSET
    """The endpoint's window, where that has turned out to be another than at the start."""


class Compacted(Event, tag="compacted", frozen=True):
    """The conversation so far was replaced by a summary. Sizes are estimates, or 0 in a replay."""

    tokens_before: int
    tokens_after: int
    by_model: bool


class Planned(Event, tag="plan", frozen=True):
    """The first `done` steps are finished, and the next is under way. Each replaces the last."""

    steps: tuple[str, ...]
    done: int


class CommandsOffered(Event, tag="commands", frozen=True):
    """Custom commands with their descriptions. A prompt of `/NAME ARGUMENTS` runs one."""

    commands: dict[str, str]


class ToolStarted(Event, tag="tool_call", frozen=True):
    """`index` is the call's place in its step; ids can repeat."""

    index: int
    id: str
    name: str
    arguments: str
    summary: str


class ToolPrinted(Event, tag="tool_output", frozen=True):
    """The end of a running command's output. Each replaces the last."""

    index: int
    text: str


class ToolFinished(Event, tag="tool_result", frozen=True):
    index: int
    id: str
    name: str
    text: str
    """What the model is told."""
    is_error: bool
    diff: str | None = None
    images: tuple[str, ...] | UnsetType = UNSET


class JobFinished(Event, tag="job_ended", frozen=True):
    """A background job has ended, during a turn or between two."""

    job: int
    command: str
    ending: str
    """`exited`, `stopped`, `closed` with its sandbox, or `lost` with it."""
    exit_code: int | None = None
    seconds: float = 0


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
    quotas: tuple[Quota, ...] | UnsetType = UNSET
    """With a subscription, how much of it is used. It is empty if the service did not tell."""
    error_kind: str | UnsetType = UNSET
    handed_over: bool | UnsetType = UNSET
    """A limit ended it, and `text` says where the work stands."""


class Tested(Event, tag="baseline", frozen=True):
    """From `fix`: how the tests stand at the start."""

    passed: bool
    evidence: str
    failures: list[str]


class Verified(Event, tag="verification", frozen=True):
    """From `fix`: the verdict on a new `test`, or on a `fix`."""

    stage: str
    accepted: bool
    problems: list[str]


GoalState = Literal[
    "started", "working", "checking", "refused", "met", "passes_already", "not_met", "stopped"
]


class GoalUpdated(Event, tag="goal", frozen=True):
    """How a goal stands. Each replaces the last."""

    command: str
    state: GoalState
    max_rounds: int
    max_cost: float
    max_seconds: float
    round: int = 0
    cost_usd: float | None = None
    seconds: float = 0
    problems: list[str] = []
    """Why the latest check failed."""
    reason: str = ""
    """Why it ended unmet, or what to know about how it was met."""

    @property
    def has_ended(self) -> bool:
        return self.state in ("met", "passes_already", "not_met", "stopped")


Severity = Literal["high", "medium", "low"]


class ReviewFinding(Struct, frozen=True):
    file: str
    line: int
    severity: Severity
    title: str
    body: str
    code: str
    """The text of that line."""
    in_diff: bool
    """The line is in a hunk of the diff, so a pull request can take a comment there."""


class Reviewed(Event, tag="review", frozen=True):
    """The end of a review. With no `files`, there was nothing to review."""

    status: Status
    error: str | None = None
    against: str | None = None
    """The base as the user named it."""
    base: str | None = None
    head: str | None = None
    folder: str = ""
    files: list[str] = []
    summary: str = ""
    findings: list[ReviewFinding] = []
    dropped: list[str] = []
    """What is wrong with each finding that the reviewer never got right."""

    @property
    def scope(self) -> str:
        return f"changed since {self.against}" if self.against else "with uncommitted changes"


class Reset(Event, tag="reset", frozen=True):
    """Forget all earlier events: the session's history follows."""


class TurnMoved(Event, tag="rewind", frozen=True):
    """A turn was undone, or put back."""

    turn: str
    removed: bool


class Activity(Event, tag="activity", frozen=True):
    busy: bool
    queued: list[str] = []
    """Messages that will each begin a turn."""
    steering: list[str] = []
    """Messages that will join this turn at its next step."""
    away: bool | UnsetType = UNSET
    watching: bool | UnsetType = UNSET
    """Another process has the session, so it can only be watched."""


class BudgetUse(Struct, frozen=True):
    spent: float
    limit: float
    unit: Literal["usd", "tokens"]


class OptionsLacking(Event, tag="options", frozen=True):
    """A resumed session had these options, and can be given them again. Each replaces the last."""

    options: tuple[str, ...]


class SessionStatus(Event, tag="status", frozen=True):
    """Each replaces the last."""

    title: str = ""
    named: bool = False
    """The user gave the title. Otherwise it is the start of the first message."""
    branch: str | None = None
    seconds: int = 0
    """How long the turns that have ended took."""
    budget: BudgetUse | None = None
    """Of two, the one that is nearer its end."""
    jobs: tuple[str, ...] = ()
    """The commands that run in the background."""
    notifications: bool = True
    job_keep_alive: float = 0
    """For how many seconds those commands keep the session open with no client."""


class Failure(Event, tag="failure", frozen=True):
    """Something went wrong outside a turn."""

    text: str
    kind: str
    """`no_key`, `budget`, `crashed` or `error`."""


class BlenderRequest(Event, tag="blender_request", frozen=True):
    """For the add-on, when the sandbox has no Blender that can stand in for the user's."""

    request: str
    op: str
    arguments: dict[str, Any]
    timeout: float


Answer = Literal["once", "always", "no"]
Scope = Literal["session", "project"]
"""As an answer, it allows a request's `grants` for that long."""


class ApprovalRequest(Struct, frozen=True):
    kind: Literal[
        "call",
        "host",
        "git",
        "live",
        "question",
        "setup",
        "unsaved",
        "door",
        "host_command",
        "profile",
    ]
    """A tool call; hosts outside the allow-list; a push or a rewrite of existing history; code
    for the user's own Blender; the model's question; a set-up, which the model proposes or the
    session offers; a change to data that undo cannot cover; a host, port, service or folder that
    the model asks for; a command that it asks to run outside the sandbox; building a profile of
    the image."""
    subject: str
    """The exact command, path or HOST:PORT."""
    tool: str = ""
    arguments: str = ""
    reason: str = ""
    diff: str | None = None
    options: tuple[str, ...] = ()
    """Answers that a question suggests."""
    grants: tuple[str, ...] = ()
    """What an answer of `session` or `project` would allow, in words."""


class ApprovalAsked(Event, tag="approval", frozen=True):
    approval: str
    kind: str
    subject: str
    tool: str
    arguments: str
    reason: str
    diff: str | None
    options: tuple[str, ...] = ()
    grants: tuple[str, ...] = ()


class ApprovalClosed(Event, tag="approval_closed", frozen=True):
    approval: str
    answer: Answer | None
    """None if the question lapsed."""


class Refusal(Struct, frozen=True):
    """A no, with the user's reason."""

    reason: str


class Reply(Struct, frozen=True):
    """The user's words, in answer to a question."""

    text: str


class Absent(Struct, frozen=True):
    """The session's own answer for a user who is away. It is neither their yes nor their no."""


Response = Answer | Scope | Refusal | Reply | Absent
Approver = Callable[[ApprovalRequest], Awaitable[Response]]
Emit = Callable[[Event], None]
USER_COMMAND = "!"
"""The tool name under which a command of the user's own is shown."""
_EVENTS = {kind.__struct_config__.tag: kind for kind in Event.__subclasses__()}


def parse_event(fields: dict[str, Any]) -> Event | None:
    """Parses an event. Returns None for a type from a later release."""
    kind = _EVENTS.get(fields["type"])
    return convert(fields, kind) if kind else None
