"""What a tool is."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Annotated, Any, Generic, Protocol, TypeVar

import msgspec

from agent.sandbox.jobs import BackgroundJob
from agent.sandbox.sandbox import Sandbox
from agent.storage.records import Clip
from agent.tools.browser.state import BrowserState
from agent.tools.three_d.state import State3D
from agent.workspace.keys.masker import Masker
from agent.workspace.project.documents import Document


class Effect(Enum):
    READS = auto()
    INSPECTS = auto()
    """It changes nothing itself, but runs a program that obeys the workspace's configuration."""
    WRITES = auto()
    EXECUTES = auto()
    PROPOSES = auto()
    """It asks for approval itself, in every mode, and changes things if it is given."""
    ASKS = auto()
    """As PROPOSES, but it may ask in plan mode too."""

    @property
    def changes_nothing(self) -> bool:
        return self in (Effect.READS, Effect.INSPECTS)


class Arguments(msgspec.Struct, forbid_unknown_fields=True):
    pass


MayBeEmpty = Annotated[str, msgspec.Meta(min_length=0)]
"""A required string for which "" has a meaning. A server's grammar may forbid it otherwise."""


class ToolError(Exception):
    """A call that failed. The message goes to the model, and says how to recover."""


class CommandEnding(msgspec.Struct, frozen=True):
    exit_code: int
    stages: list[int]
    """The exit codes in the last pipeline."""
    stopped: bool


class Display(msgspec.Struct, frozen=True):
    """The part of a result that is for the person. The model never sees it."""

    diff: str | None = None
    ending: CommandEnding | None = None
    """How a command ended, unless it goes on as a job."""


@dataclass(frozen=True)
class ToolOutput:
    """A call's result: `text` and `images` for the model, and `display` for the person."""

    text: str
    is_error: bool = False
    images: tuple[str, ...] = ()
    display: Display = field(default_factory=Display)
    seen: dict[str, str] = field(default_factory=dict)
    """The file whose content the model now knows, with its fingerprint."""
    clips: tuple[Clip, ...] = ()
    is_partial: bool = False
    """The file goes on past what is shown."""


class RepositoryAccess(Protocol):
    """The way to the user's repository, which the sandbox sees read-only."""

    @property
    def unfinished(self) -> str | None: ...

    async def run(self, folder: str, words: list[str], context: "ToolContext") -> ToolOutput | None:
        """Runs a command in a folder. Returns None if plain git in the sandbox would do."""


class MainAgent(Protocol):
    """What a session does for its own model, and not for a subagent."""

    def set_plan(self, steps: tuple[str, ...], done: int) -> None: ...

    def wait_for_job(self, job: BackgroundJob) -> bool: ...

    async def ask(self, question: str, options: tuple[str, ...]) -> str: ...

    async def propose_setup(self, proposal: Any) -> ToolOutput: ...

    async def offer_profile(self, profile: Any) -> bool: ...

    async def request_access(self, request: Any, context: "ToolContext") -> ToolOutput: ...

    async def delegate(self, task: Any, context: "ToolContext") -> ToolOutput: ...


@dataclass(frozen=True)
class ToolContext:
    sandbox: Sandbox
    git: RepositoryAccess | None = None
    output_limit: int = 30_000
    """Roughly the most characters that one result may hold."""
    sees_images: bool = True
    sees_video: bool = False
    numbers_lines: bool = True
    has_job_tool: bool = True
    masker: Masker = field(default_factory=Masker)
    """Results are masked afterwards. A tool needs this only to cut text or change a file."""
    seen: Callable[[], Mapping[str, str]] = dict
    """Each file's fingerprint, as this conversation last read or wrote it."""
    watched: bool = False
    """A person sees the session as it runs."""
    show_output: Callable[[bytes], None] | None = None
    """It takes the end of a running command's output."""
    lineage: Callable[[], list[str]] = list
    """The ids of the conversation's origin and of its turns. State filed by them follows undo."""
    three_d: State3D = field(default_factory=State3D)
    browser: BrowserState = field(default_factory=BrowserState)
    skills: Callable[[], Mapping[str, Document]] = dict
    web_search: Callable[[str], Awaitable[str]] | None = None
    main: MainAgent | None = None

    def main_agent(self, action: str) -> MainAgent:
        if self.main is None:
            raise ToolError(
                f"A subagent cannot {action}. Do the task yourself, or report what blocks it."
            )
        return self.main


A = TypeVar("A", bound=Arguments)


@dataclass(frozen=True)
class Tool(Generic[A]):
    name: str
    description: str
    arguments: type[A]
    effect: Effect | Callable[[A], Effect]
    run: Callable[[A, ToolContext], Awaitable[ToolOutput]]
    summarise: Callable[[A], str]
    preview: Callable[[A, ToolContext], Awaitable[str | None]] | None = None
    """The whole diff that the call would make, for the user to approve."""

    def effect_of(self, arguments: A) -> Effect:
        return self.effect if isinstance(self.effect, Effect) else self.effect(arguments)


AnyTool = Tool[Any]
