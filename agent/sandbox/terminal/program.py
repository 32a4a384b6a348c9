"""A program on a terminal: typing into it, and waiting until it wants more."""

import asyncio
import time
from collections.abc import Callable
from typing import Any, Literal

import msgspec

from agent.sandbox.environment import terminal_environment
from agent.sandbox.guest.waiting import READING
from agent.sandbox.sandbox import CommandOutput, Refused, Sandbox
from agent.sandbox.terminal.screen import COLUMNS, ROWS, TerminalScreen
from agent.text.keystrokes import ESCAPE, keystrokes
from agent.workspace.keys.masker import Masker
from agent.workspace.keys.values import Key

WAIT_SECONDS = 10
MOST_TYPED_BYTES = 4000
"""Linux cuts a line of input short after 4,095 bytes."""
KEPT_BYTES = 64 * 2**10
FLOOD_BYTES = 2**20
PASSWORD = "typed-password"
_SHORTEST_MASKED = 4
"""The mask of a shorter one would stand all over the screen, and so give it away."""
# How long a program must have been calm to count as settled.
_READING_SECONDS = 0.003
_LISTENING_SECONDS = 0.03
_AFTER_ESCAPE_SECONDS = 0.15
_UNSURE_SECONDS = 0.5
_ASLEEP_SECONDS = 2.0
_SHOW_SECONDS = 0.25


class TerminalState(msgspec.Struct, frozen=True):
    """What the guest sees of the program in front. `guest/waiting.py` explains it."""

    busy: bool = False
    reads: Literal["only", "also", "briefly", "no", "unknown"] = "no"
    by_line: bool = False
    echoes: bool = True

    @property
    def is_reading(self) -> bool:
        return self.reads in READING

    @property
    def wants_password(self) -> bool:
        return self.by_line and not self.echoes and self.reads != "no"


class TerminalProgram:
    """One job on a terminal. The model and the user may both look at it, and type into it."""

    id: int
    output: CommandOutput
    """How the job stood at the last look."""

    def __init__(self, sandbox: Sandbox, command: str) -> None:
        self._job = sandbox.new_job()
        self.command = command
        self.screen = TerminalScreen()
        self.state = TerminalState()
        self.printed = 0
        """The bytes that it has printed since it was typed into, or reported on."""
        self.passwords = Masker()
        self._sandbox = sandbox
        self._one_at_a_time = asyncio.Lock()
        self._drawing_seconds = 0.0
        self._idles_briefly = False
        """Brief waits are how it idles. Other programs pause in them, as vim does on leaving."""

    @property
    def has_ended(self) -> bool:
        return self.output.exit_code is not None

    @property
    def floods(self) -> bool:
        return self.printed > FLOOD_BYTES and self.state.busy

    async def start(self, argv: list[str]) -> None:
        env = terminal_environment(self._sandbox.spec)
        options: dict[str, Any] = {
            "terminal": (ROWS, COLUMNS),
            "limit": KEPT_BYTES,
            "wait": 0,
            "stop": False,
        }
        await self._request("start", argv=argv, env=env, **options)
        self.id = self._sandbox.jobs.adopt(self._job, self.command, self.output).id
        self._sandbox.jobs.terminals[self.id] = self

    def abandon(self) -> None:
        self._sandbox.abandon_job(self._job)

    async def stop(self) -> None:
        await self._exchange("poll", wait=0, stop=True)

    async def look(self) -> None:
        """Brings the screen and the state up to date, and answers what the program has asked."""
        await self._exchange("look")
        emulator = self.screen.emulator
        replies, emulator.replies = emulator.replies, ""
        # A program that reads whole lines did not mean to ask, and would take this for typing.
        if replies and not (self.has_ended or self.state.by_line):
            await self._exchange("type", replies.encode())
            self.state = TerminalState(busy=True)

    async def type(self, text: str) -> None:
        """Types text in which keys are named. Some depend on a mode, so `look` first."""
        self._idles_briefly = self.state.reads == "briefly"
        parts = keystrokes(text, self.screen.emulator.has_application_keys)
        _check_size("".join(parts))
        deadline = time.monotonic() + WAIT_SECONDS
        for part in parts:
            self.printed = 0
            await self._exchange("type", part.encode())
            if part.endswith(ESCAPE) and time.monotonic() < deadline:
                await asyncio.sleep(_AFTER_ESCAPE_SECONDS)

    async def type_password(self, password: str) -> None:
        """Types it as it is, and then Enter. From now on it is masked on this screen."""
        _check_size(password)
        if len(password.strip()) >= _SHORTEST_MASKED:
            self.passwords.add([Key(PASSWORD, password.strip())])
        elif password.strip() and not self.state.wants_password:
            raise Refused("invalid", "That is too short to be hidden here. Send it as plain text.")
        await self._exchange("type", f"{password}\r".encode())

    async def settle(
        self, seconds: float, *, is_patient: bool = False, show: Callable[[], None] | None = None
    ) -> None:
        """Returns once the program waits for input or has ended, or else after `seconds`.

        It also gives up on one that is silent or floods, unless it `is_patient`. Then only a
        wait for input that follows new output counts.
        """
        began = printed_at = worked_at = shown_at = time.monotonic()
        printed, drawn, before = self.printed, self._drawing_seconds, TerminalState(busy=True)
        while True:
            await self.look()
            now = time.monotonic()
            if self.printed != printed:
                printed_at = now
            if self.printed != printed or self.state.busy or self.state != before:
                worked_at = now
            # Another thread or child may go on working while the program asks.
            calm = now - worked_at >= self._calm_needed(is_patient) or (
                self.state.is_reading
                and now - printed_at >= _ASLEEP_SECONDS
                and (self.printed or not is_patient)
            )
            if self.has_ended or calm or now - began >= seconds or (self.floods and not is_patient):
                return
            if show and shown_at + max(_SHOW_SECONDS, (now - began) / 30) < min(now, printed_at):
                shown_at = now
                show()
            # The pause grows with the wait, and leaves the processor mostly idle during a flood.
            pause = max(min((now - began) / 10, 0.25), 4 * (self._drawing_seconds - drawn), 0.002)
            printed, drawn, before = self.printed, self._drawing_seconds, self.state
            await asyncio.sleep(min(pause, began + seconds - now))

    def _calm_needed(self, is_patient: bool) -> float:
        reads = self.state.reads
        if reads == "briefly" and self._idles_briefly:
            reads = "also"
        if is_patient and (reads == "no" or not self.printed):
            return float("inf")
        if reads == "only" and self.printed:
            return _READING_SECONDS
        if reads == "only" or (reads == "also" and self.printed and not is_patient):
            return _LISTENING_SECONDS
        if reads == "unknown" and is_patient and not self.state.wants_password:
            return _ASLEEP_SECONDS
        return _ASLEEP_SECONDS if reads == "no" else _UNSURE_SECONDS

    async def _exchange(self, op: str, body: bytes = b"", **fields: Any) -> None:
        """Shielded, since output that the guest has handed over must reach the screen."""
        await asyncio.shield(self._request(op, body, **fields))

    async def _request(self, op: str, body: bytes = b"", **fields: Any) -> None:
        async with self._one_at_a_time:
            header, data = await self._sandbox.request(op, body, job=self._job, **fields)
            if op == "type":
                return
            self.output = msgspec.convert(header, CommandOutput)
            self.state = msgspec.convert(header, TerminalState)
            self.printed += len(data) + self.output.omitted
            began = time.thread_time()
            await self.screen.draw(data[-KEPT_BYTES:], after_a_gap=bool(self.output.omitted))
            self._drawing_seconds += time.thread_time() - began


def _check_size(typed: str) -> None:
    if len(typed.encode()) > MOST_TYPED_BYTES:
        raise Refused(
            "too_large",
            f"Nothing was typed: a terminal takes {MOST_TYPED_BYTES:,} bytes at a time. "
            "Type it in parts, or put it in a file.",
        )
