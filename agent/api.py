"""Running a session from a program. `__all__` is a promise: see docs/python.md."""

import asyncio
import contextlib
import inspect
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from agent.config.settings import check_name, check_value
from agent.errors import AgentError, ModelError, SandboxError, UsageError
from agent.protocol.events import ApprovalRequest, Event, Notice, Refusal, Reply, Response, Result
from agent.session.controller import FrontEnd, SessionController
from agent.session.options import SessionOptions
from agent.session.worktree import closing_words, enter_worktree
from agent.storage.paths import Home
from agent.storage.records import UserMessage
from agent.storage.usage import Usage
from agent.text.wording import shorten
from agent.tools.images import attachment

__all__ = [
    "AgentError",
    "ApprovalRequest",
    "ModelError",
    "Refusal",
    "Reply",
    "Result",
    "SandboxError",
    "Session",
    "Usage",
    "UsageError",
    "open_session",
    "run",
]

_OnEvent = Callable[[dict[str, Any]], object]
_Approve = Callable[[ApprovalRequest], Response | bool | Awaitable[Response | bool]]


class Session:
    """Made by `open_session`. It runs one turn at a time."""

    def __init__(
        self,
        options: SessionOptions,
        on_event: _OnEvent | None,
        approve: _Approve | None,
        doors: bool,
    ) -> None:
        self._on_event = on_event
        self._approve = approve
        front_end = FrontEnd(self._emit, self._ask if approve else None, asks_a_person=doors)
        self._controller = SessionController(options, Home.locate(), front_end)
        self._is_sending = False
        self._fault: Exception | None = None
        """What a callback raised. Inside the turn, it would pass for a tool's failure."""

    @property
    def id(self) -> str:
        """For `resume`, here or on the command line."""
        return str(self._controller.options.id)

    @property
    def workspace(self) -> Path:
        """The folder that it works in. With `worktree`, that is in the worktree."""
        return self._controller.options.workspace

    async def send(self, prompt: str, *, images: Sequence[bytes] = ()) -> Result:
        """Run one turn. Whatever ends it is in the result's `status` and `error`."""
        return await self._send(_checked(prompt, images), is_last=False)

    def interrupt(self) -> None:
        """End the running turn, if there is one. Call it in the event loop's thread."""
        if self._is_sending:
            self._controller.interrupt()

    def set_away(self, away: bool = True) -> None:
        """While away, `approve` is not called: questions are guessed at, and approvals refused."""
        self._controller.presence.set_away(away)

    async def _send(self, message: UserMessage, is_last: bool) -> Result:
        if self._is_sending:
            raise UsageError("A turn is running. Await it, or open a second session.")
        self._is_sending = True
        try:
            outcome = await self._controller.run_turn(message, is_last=is_last)
        finally:
            self._is_sending = False
        self._raise_fault()
        return outcome.result

    def _emit(self, event: Event) -> None:
        if self._on_event and not self._fault:
            try:
                self._on_event(msgspec.json.decode(msgspec.json.encode(event)))
            except Exception as error:
                self._fail(error)

    async def _ask(self, request: ApprovalRequest) -> Response:
        assert self._approve
        try:
            answer = self._approve(request)
            return _response(request, await answer if inspect.isawaitable(answer) else answer)
        except Exception as error:
            self._fail(error)
            return "no"

    def _fail(self, error: Exception) -> None:
        self._fault = self._fault or error
        self.interrupt()

    def _raise_fault(self) -> None:
        fault, self._fault = self._fault, None
        if fault:
            raise fault


@contextlib.asynccontextmanager
async def open_session(
    workspace: str | os.PathLike[str] = ".",
    *,
    resume: str | None = None,
    trust: bool = False,
    on_event: _OnEvent | None = None,
    approve: _Approve | None = None,
    doors: bool = False,
    **settings: Any,
) -> AsyncIterator[Session]:
    """A new session in that folder, or a stored one. Leaving it removes its sandbox."""
    if not os.path.isdir(workspace):
        raise UsageError(f"The workspace {str(workspace)!r} is no folder. Name one that exists.")
    if inspect.iscoroutinefunction(on_event):
        raise UsageError("`on_event` cannot be async. Pass a function, such as Queue.put_nowait.")
    options = SessionOptions(Path(workspace).resolve(), _flags(settings), trust, resume)
    notes: list[str] = []
    options = await asyncio.to_thread(enter_worktree, options, Home.locate(), notes.append)
    session = Session(options, on_event, approve, doors)
    for note in notes:
        session._emit(Notice(note))
    try:
        async with session._controller:
            session._raise_fault()
            yield session
    finally:
        if words := await asyncio.to_thread(closing_words, options.workspace):
            session._emit(Notice(words))


def run(
    prompt: str,
    workspace: str | os.PathLike[str] = ".",
    *,
    images: Sequence[bytes] = (),
    resume: str | None = None,
    trust: bool = False,
    on_event: _OnEvent | None = None,
    approve: _Approve | None = None,
    doors: bool = False,
    **settings: Any,
) -> Result:
    """Run one turn, and wait for it."""
    with contextlib.suppress(RuntimeError):
        asyncio.get_running_loop()
        raise UsageError("`run` would block this event loop. Use `async with open_session(…)`.")
    message = _checked(prompt, images)

    async def one_turn() -> Result:
        async with open_session(
            workspace,
            resume=resume,
            trust=trust,
            on_event=on_event,
            approve=approve,
            doors=doors,
            **settings,
        ) as session:
            return await session._send(message, is_last=True)

    return asyncio.run(one_turn())


def _checked(prompt: str, images: Sequence[bytes]) -> UserMessage:
    if not isinstance(prompt, str) or not prompt.strip():
        raise UsageError("The prompt is empty, or is not a str. Say what to do.")
    if not all(isinstance(image, bytes) for image in images):
        raise UsageError("`images` takes a list of files' contents, as from Path.read_bytes().")
    attached = tuple(attachment(f"Image {n}", data) for n, data in enumerate(images, 1))
    return UserMessage(prompt, attached)


def _flags(settings: Mapping[str, Any]) -> dict[str, Any]:
    named = {check_name(name, __name__): value for name, value in settings.items()}
    return {
        name: check_value(name, _without_paths(value), __name__)
        for name, value in named.items()
        if value is not None
    }


def _without_paths(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_without_paths(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _response(request: ApprovalRequest, answer: object) -> Response:
    """Checks the answer strictly, so that a forgotten `return` is neither a yes nor a no."""
    if isinstance(answer, Refusal) or (isinstance(answer, Reply) and request.kind == "question"):
        return answer
    if answer is False or answer == "no":
        return "no"
    if answer is True or answer in ("once", "always"):
        return "always" if answer == "always" else "once"
    if request.grants and answer in ("session", "project"):
        return "session" if answer == "session" else "project"
    raise UsageError(
        f"`approve` returned {shorten(repr(answer), 80)}. Return True, False, 'always' or "
        "Refusal(reason); or Reply(text), if the request's kind is 'question'."
    )
