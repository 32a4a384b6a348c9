"""Each method's parameters. Unknown ones are ignored, so that clients may be newer."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, get_type_hints

import msgspec
from msgspec import Meta, Struct

from agent.protocol.events import Answer, Scope
from agent.protocol.wire import INVALID_PARAMS, NO_METHOD, Json, RpcError
from agent.text.wording import shorten

PROTOCOL_VERSION = 1

_Text = Annotated[str, Meta(pattern=r"\S")]
_Plain = Annotated[str, Meta(pattern=r"\A[^\x00]*\Z")]
_Path = Annotated[str, Meta(pattern=r"\A/[^\x00]*\Z")]
_Amount = Annotated[float, Meta(gt=0, le=10**6)]
_Variable = Annotated[str, Meta(pattern=r"\A[^\x00=]+\Z")]


class Nothing(Struct):
    pass


class Hello(Struct):
    protocol: int
    token: str = ""
    version: str = ""
    python: _Path | None = None
    """With `version`, from a kimi-agent that can take this daemon's place."""
    upgrade: bool = True
    """False from a client that only asks after the daemon, or stops it."""


class Listing(Struct):
    workspace: _Path | None = None


class Open(Struct):
    workspace: _Path
    settings: dict[str, Any] = {}
    environment: dict[_Variable, _Plain] | None = None
    trust: bool = False
    resume: str | None = None
    latest: bool = False
    after: int = 0
    offer_setup: bool = False
    """Ask about a project that has no set-up yet, before the session opens."""


class OnSession(Struct):
    session: str


class Attach(OnSession):
    after: int = 0


class Focus(OnSession):
    focused: bool


class Send(Struct):
    text: _Text
    images: Annotated[list[bytes], Meta(max_length=10)] = []
    steer: bool = False


class Respond(Struct):
    approval: str
    answer: Answer | Scope
    reason: str = ""


class Away(Struct):
    away: bool = True


class Revoke(Struct):
    scope: Literal["session", "project", "settings"]
    description: str


class Shell(Struct):
    command: _Text


class Jobs(Struct):
    job: int | None = None
    """The one whose output is wanted."""


class StopJob(Struct):
    job: int


class Title(Struct):
    title: str


class Terminals(Struct):
    job: int | None = None


class TerminalInput(Struct):
    job: int
    text: str
    secret: bool = True


class Compact(Struct):
    focus: str = ""


class Budgets(Struct):
    budget: float | str | None = None
    budget_tokens: int | str | None = None


class Goal(Struct):
    command: Annotated[str, Meta(pattern=r"\A\s*[^\s\x00][^\x00]*\Z")]
    max_cost: _Amount | None = None
    minutes: _Amount | None = None
    rounds: Annotated[int, Meta(ge=1, le=10**6)] | None = None
    test_timeout: _Amount = 900
    allow_test_changes: bool = False
    protect: tuple[str, ...] = ()
    unprotect: tuple[str, ...] = ()


class Review(Struct):
    base: str | None = None
    focus: str = ""


class SideQuestion(Struct):
    question: _Text


class Setup(Struct):
    command: str | None = None


class McpConnect(Struct):
    name: _Text
    restart: bool = False


class DoorParams(Struct):
    kind: Literal["host", "port", "service", "folder"]
    target: _Text


class Trust(Struct):
    digest: str | None = None
    """From an earlier answer. Without it, nothing is trusted."""


class Configure(Struct):
    model: str | None = None
    effort: str | None = None
    mode: str | None = None


class Rewind(Struct):
    turn: str | None = None
    force: bool = False
    skip_conflicts: bool = False
    git: bool = False
    only: Literal["files", "conversation"] | None = None


class RestoreOptions(Struct):
    accept: bool


class DiffScope(Struct):
    all: bool = False
    path: str | None = None


class PutBack(Struct):
    path: str
    all: bool = False
    reverse: bool = False
    force: bool = False


class Export(Struct):
    path: _Plain | None = None


class Files(Struct):
    query: str = ""


class ScenePut(Struct):
    data: bytes
    offset: Annotated[int, Meta(ge=0)] = 0


class SceneOpen(Struct):
    version: Annotated[list[int], Meta(min_length=2)]
    about: str = ""


class SceneGet(Struct):
    offset: Annotated[int, Meta(ge=0)] = 0


class SceneReply(Struct):
    request: str
    answer: dict[str, Any]


class Login(Struct):
    kind: Literal["moonshot", "subscription", "server", "local"]
    key: str = ""
    url: str = ""


async def dispatch(handlers: Mapping[str, Callable[[Any], Any]], method: str, params: Json) -> Any:
    """Calls a method's handler, whose annotation says which parameters it takes."""
    if method not in handlers:
        raise RpcError(NO_METHOD, f"There is no method {shorten(method, 60)!r}.")
    handler = handlers[method]
    return await handler(checked(params, get_type_hints(handler)["params"]))


def checked(params: Json, kind: type[Any]) -> Any:
    try:
        return msgspec.convert(params, kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise RpcError(INVALID_PARAMS, f"Wrong parameters: {error}.") from None
