"""The records of a session log, one JSON object a line.

Changing what a field means needs a new FORMAT_VERSION and a migration. Adding an optional
field does not.
"""

from typing import Any

from msgspec import Struct

from agent.protocol import Usage

FORMAT_VERSION = 1
COACHED = "coached"
"""The `finish` of a message whose calls the harness made from the reply before it."""


class Record(Struct, tag_field="type", frozen=True, omit_defaults=True):
    pass


class Header(Record, tag="session", frozen=True):
    """Prompt and tools are stored, so that an upgrade or an edit cannot change the prefix."""

    version: int
    id: str
    created: str
    workspace: str
    system: str
    tools: list[dict[str, Any]]
    cache_key: str | None = None
    """A fork keeps its origin's, and so its cached prefix. By default, the id."""


class TurnStarted(Record, tag="turn", frozen=True):
    id: str
    time: str
    settings: dict[str, Any]
    """The model and endpoint, which a resumed session keeps."""


class Reconfigured(Record, tag="settings", frozen=True):
    """The settings that a resumed session keeps were changed between turns."""

    settings: dict[str, Any]


class Rewound(Record, tag="rewind", frozen=True):
    """Takes a turn out of the conversation, or puts it back."""

    turn: str
    removed: bool


class UserMessage(Record, tag="user", frozen=True):
    text: str
    images: tuple[str, ...] = ()
    """Data URLs."""


class UserCommand(Record, tag="command", frozen=True):
    """One that the user ran between turns."""

    command: str
    output: str
    is_error: bool = False


class Note(Record, tag="note", frozen=True):
    """Something that the harness tells the model."""

    text: str
    facts: dict[str, str] = {}
    """Date, branch and so on, as the model knows them after this note."""


class ToolsAdded(Record, tag="tools", frozen=True):
    """Declared from here on. Stored whole, as the header's are."""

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


class CallStarted(Record, tag="call_started", frozen=True):
    """Written before a call that can change something."""

    step: int
    index: int


class CallResult(Record, tag="call_result", frozen=True):
    step: int
    index: int
    text: str
    is_error: bool = False
    images: tuple[str, ...] = ()
    """Data URLs."""
    diff: str | None = None


class TurnEnded(Record, tag="turn_end", frozen=True):
    status: str
    error: str | None = None


AnyRecord = (
    Header
    | TurnStarted
    | UserMessage
    | UserCommand
    | Note
    | ToolsAdded
    | AssistantMessage
    | Charge
    | CallStarted
    | CallResult
    | TurnEnded
    | Reconfigured
    | Rewound
)
