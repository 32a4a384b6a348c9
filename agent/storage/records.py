"""The records of a session log, one JSON object a line.

Changing what a field means needs a new FORMAT_VERSION and a migration. Adding an optional
field does not.
"""

from typing import Any, Literal

from msgspec import Struct

from agent.storage.usage import Usage

FORMAT_VERSION = 1
COACHED = "coached"
"""The `finish` of a message whose calls the harness made from the reply before it."""
CRASHED = "crashed"
"""The status of a turn whose process died. The next process to open the session writes it."""
JobEnding = Literal["exited", "stopped", "closed", "lost"]
"""By itself; on request; with a sandbox that we closed; or with one that broke or restarted."""


class Record(Struct, tag_field="type", frozen=True, omit_defaults=True):
    pass


class Header(Record, tag="session", frozen=True):
    """The first record. It stores the prompt and tools, so that no upgrade changes the prefix."""

    version: int
    id: str
    created: str
    workspace: str
    system: str
    tools: list[dict[str, Any]]
    cache_key: str | None = None
    """A fork keeps its origin's, and so its cached prefix. By default, the id."""
    preface: list[dict[str, str]] = []
    """Messages after the system prompt: a pack, then the instructions, then the pack's changes."""
    pack: str | None = None
    """Its id, which is the cache key of every session that has it."""
    seen: dict[str, str] = {}
    """Fingerprints of the files that the pack shows whole."""


class TurnStarted(Record, tag="turn", frozen=True):
    id: str
    time: str
    settings: dict[str, Any]
    """The model and endpoint, which a resumed session keeps."""
    options: dict[str, Any] = {}
    """Other options that it was given. Resuming names them, and does not apply them."""


class Reconfigured(Record, tag="settings", frozen=True):
    """The settings that a resumed session keeps were changed between turns."""

    settings: dict[str, Any]


class TurnUndone(Record, tag="rewind", frozen=True):
    """Takes a turn out of the conversation, or puts it back."""

    turn: str
    removed: bool


class Clip(Struct, frozen=True):
    """A video. Where the endpoint takes it, it is sent in place of its frames among the images."""

    url: str
    first_frame: int
    frames: int


class UserMessage(Record, tag="user", frozen=True):
    text: str
    images: tuple[str, ...] = ()
    """Data URLs."""
    clips: tuple[Clip, ...] = ()
    attached: str = ""
    """The text of attached files. It is kept apart, since it is not the user's own words."""
    continues: bool = False
    """The daemon sent it, to go on with the task of the turn before, which a restart cut short."""
    woken_by: tuple[int, ...] = ()
    """The session sent it, since these jobs have ended, and the model was waiting for them."""


class UserCommand(Record, tag="command", frozen=True):
    """A command that the user ran between turns."""

    command: str
    output: str
    is_error: bool = False


class Note(Record, tag="note", frozen=True):
    """Something that the harness tells the model."""

    text: str
    facts: dict[str, str] = {}
    """Date, branch and so on, as the model knows them after this note."""
    about: str = ""
    """The file that it quotes, so that it is not quoted again."""
    seen: dict[str, str] = {}
    event: dict[str, Any] = {}
    """What the user was shown with it, such as a goal's verdict. The history shows it again."""
    jobs: tuple[int, ...] = ()
    """The jobs whose ends the model knows of after this note."""


class JobStarted(Record, tag="job_started", frozen=True):
    """A background job began, or a command became one. The model does not see this record."""

    job: int
    """No two jobs of a session have the same."""
    command: str
    time: str = ""


class JobEnded(Record, tag="job_ended", frozen=True):
    """It may stand anywhere, also between turns. The model hears of it in a later note."""

    job: int
    command: str
    ending: JobEnding
    exit_code: int | None = None
    seconds: float = 0
    time: str = ""


class PlanSet(Record, tag="plan", frozen=True):
    steps: tuple[str, ...]
    done: int


class CompactionSummary(Record, tag="compacted", frozen=True):
    """From here on, `text` stands for all that came before."""

    text: str
    step: int
    turns: int
    """How many it covers. It is void while undo or redo has changed that number."""
    summary: str = ""
    files: tuple[str, ...] = ()
    images: tuple[str, ...] = ()
    """The images of a message that the model has not answered yet."""
    answers: tuple[str, ...] = ()
    """What the user said to questions and requests for approval."""
    seen: dict[str, str] = {}


class ImagesDropped(Record, tag="images_dropped", frozen=True):
    """Only the last `keep` messages with images still show them."""

    keep: int


class ToolsAdded(Record, tag="tools", frozen=True):
    """Tools that are declared from here on. They are stored whole, as the header's are."""

    tools: list[dict[str, Any]]


class ToolCall(Struct, frozen=True, omit_defaults=True):
    id: str
    name: str
    arguments: str
    """Exactly as received, valid or not."""
    extra: dict[str, Any] = {}


class AssistantMessage(Record, tag="assistant", frozen=True):
    step: int
    """Counts through the whole session."""
    text: str = ""
    reasoning: str = ""
    reasoning_key: str = "reasoning_content"
    calls: tuple[ToolCall, ...] = ()
    finish: str = "stop"
    extra: dict[str, Any] = {}
    """Provider fields that must be sent back, such as signed thinking blocks."""


class Charge(Record, tag="usage", frozen=True):
    usage: Usage
    cost_usd: float | None
    estimated: bool = False
    saved_usd: float = 0.0
    time: float = 0.0
    """When the request went out, in seconds since 1970."""
    hour_long: bool = False
    """It asked for the longer cache lifetime."""
    miss: str | None = None
    aside: bool = False
    """It was for a subagent or a summary."""
    subscription: bool = False


class RequestsUnderWay(Record, tag="under_way", frozen=True):
    """What the requests that have no charge yet will probably cost. Each replaces the last.

    Only a session with a budget writes it. After a kill, these become its charges.
    """

    charges: tuple[Charge, ...] = ()


class CallStarted(Record, tag="call_started", frozen=True):
    """It is written before a call that can change something."""

    step: int
    index: int


class UserAnswer(Struct, frozen=True):
    """The user's own words, in answer to a question or as the reason for a refusal."""

    subject: str
    text: str
    refused: bool


RunResult = Literal["passed", "failed", "unknown", "unfinished"]


class RanTests(Record, tag="tests", frozen=True):
    """A command that runs tests. A later record with the same id replaces it.

    It is for the report, and the model does not see it.
    """

    id: str
    command: str
    result: RunResult = "unfinished"
    reason: str = ""
    summary: str = ""
    """The line of the output that counts the tests."""
    by_subagent: bool = False
    on_copy: bool = False
    as_job: bool = False


class Denied(Record, tag="denied", frozen=True):
    """A call that the permission gate refused, also a subagent's. It is for the report."""

    tool: str
    subject: str
    reason: str


class CallResult(Record, tag="call_result", frozen=True):
    step: int
    index: int
    text: str
    is_error: bool = False
    images: tuple[str, ...] = ()
    """Data URLs."""
    diff: str | None = None
    seen: dict[str, str] = {}
    """The file whose content the model now knows, with its fingerprint."""
    answers: tuple[UserAnswer, ...] = ()
    """What the user said while the call ran. Compaction keeps it word for word."""
    clips: tuple[Clip, ...] = ()


class Deferred(Record, tag="deferred", frozen=True):
    """Something that was not put to the user, who was away. The model does not see this record."""

    kind: Literal["question", "approval"]
    subject: str
    """The question, or what was refused for now."""


class TurnEnded(Record, tag="turn_end", frozen=True):
    status: str
    error: str | None = None
    time: str = ""
    handed_over: bool = False
    """A limit ended it, and the model's last reply says where the work stands."""


AnyRecord = (
    Header
    | TurnStarted
    | UserMessage
    | UserCommand
    | Note
    | JobStarted
    | JobEnded
    | ToolsAdded
    | PlanSet
    | CompactionSummary
    | ImagesDropped
    | AssistantMessage
    | Charge
    | RequestsUnderWay
    | CallStarted
    | RanTests
    | Denied
    | CallResult
    | Deferred
    | TurnEnded
    | Reconfigured
    | TurnUndone
)
