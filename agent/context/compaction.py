"""Compaction keeps a conversation within the model's window and the endpoint's body size."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from agent.context.conversation import Conversation
from agent.context.environment_notes import EnvironmentNotes
from agent.context.request import (
    build_request,
    since_compaction,
)
from agent.context.small_models.policy import ModelPolicy
from agent.context.summary import can_shrink, compacted, size_of, steps_in
from agent.model.client import ModelClient
from agent.model.failures import TOO_LARGE, Kind, RequestFailed
from agent.model.profiles import ASSUMED_WINDOW
from agent.model.tokens import InputEstimator
from agent.model.transport import Request
from agent.protocol import events
from agent.protocol.events import Emit, Notice, Progress
from agent.storage.records import AssistantMessage, Charge, ImagesDropped, Record, UserMessage
from agent.text.harness_tags import harness_note

_MOST_RESERVED = 131_072
_LONGEST_SUMMARY = 60_000
_SUMMARY_TRIES = 2
MOST_FUTILE_COMPACTIONS = 4
_FULLEST = 0.9
_OLDER_IMAGES = "Older images are left out from here on, to keep requests small enough."
# Moonshot takes bodies up to 100 MB. Dropping images loses the cache, so drop many at once.
MOST_IMAGE_BYTES = 64 * 2**20
# These will pass, or the user can mend them. They are no reason to settle for a poorer summary.
_NOT_THE_SUMMARYS_FAULT = (
    Kind.KEY,
    Kind.QUOTA,
    Kind.PLAN,
    Kind.UNREACHABLE,
    Kind.UNTRUSTED,
    Kind.RATE_LIMIT,
)
_SUMMARISE = (
    "This conversation is about to be replaced by your summary of it. Call no tool. In at most "
    "{words} words, write what you will need in order to go on: what you found out and where, what "
    "you decided and why, what you changed, what you ran and what it showed, what failed, and what "
    "comes next. Keep names, paths and error texts exact. The user's messages, the plan and "
    "the names of changed files are kept anyway. {focus}"
)
_MESSAGES_CUT = (
    "Your messages were too long to keep whole, so the model no longer sees all of them. "
    "Put long text in a file, and name that."
)


@dataclass(kw_only=True)
class Compactor:
    """Asks the model for the loop, and compacts the conversation first if it must."""

    conversation: Conversation
    model: ModelClient
    policy: ModelPolicy
    notes: EnvironmentNotes
    record: Callable[[Record], None]
    """It takes the model's replies and their charges."""
    emit: Emit
    changed_files: Callable[[], Awaitable[list[str]]] | None = None
    on_compacted: Callable[[], None] = lambda: None
    """The window may have turned out to be smaller."""
    _futile: int = field(default=0, init=False)
    """How many compactions in a row came after a single step."""

    async def complete(self, request: Request, step: int) -> AssistantMessage:
        def rebuilt() -> Request:
            return replace(self.conversation.request(), tool_choice=request.tool_choice)

        if self._drop_images(request, MOST_IMAGE_BYTES):
            request = rebuilt()
        if self._is_full(request):
            self._check_progress()
            await self.compact()
            request = rebuilt()
        while True:  # Each round takes something away that only a new step can bring back.
            try:
                return await self.model.complete(request, step, self.emit, self.record)
            except RequestFailed as error:
                if not await self._make_room(error, request):
                    raise
            request = rebuilt()

    async def _make_room(self, error: RequestFailed, request: Request) -> bool:
        """Takes from the conversation what may have been refused, if there is such a thing."""
        if error.kind in (Kind.BODY_TOO_LARGE, Kind.BAD_IMAGE) and self._drop_images(request, 0):
            return True
        if error.kind is Kind.BAD_IMAGE and request.has_images:
            cause = str(error).partition("\n")[0]
            self._leave_out_images(0, f"{cause} The images so far are left out.")
            return True
        if not can_shrink(self.conversation.records):
            if error.kind in TOO_LARGE and self._fixed_tokens() > self._window() // 2:
                raise RequestFailed(f"{error}\n{self._describe_fixed_part()}", error.kind) from None
            return False
        if error.kind in TOO_LARGE:
            self._check_progress()
            return await self.compact(overflowed=True)
        is_suspect = error.kind is Kind.REJECTED and self.model.may_have_overflowed(request)
        return is_suspect and await self.compact(overflowed=True, only_with_summary=True)

    def _check_progress(self) -> None:
        """Raises if the model could never see a result, since each is compacted away."""
        self._futile = self._futile + 1 if self._follows_a_compaction() else 0
        if self._futile >= MOST_FUTILE_COMPACTIONS:
            raise RequestFailed(
                f"Compacting cannot make room: each step fills the window again. "
                f"{self._describe_fixed_part()}",
                Kind.OVERFLOW,
            )

    def _follows_a_compaction(self) -> bool:
        records = self.conversation.records
        return bool(since_compaction(records)[0]) and steps_in(records) <= 1

    def _describe_fixed_part(self) -> str:
        return (
            f"The prompt, tools, AGENTS.md files and any pack take about {self._fixed_tokens():,} "
            f"of the window's {self._window():,} tokens. Use a larger window, or begin a new "
            f"session with --context-window {self._window()}, which fits them to it."
        )

    async def compact(
        self, focus: str = "", overflowed: bool = False, only_with_summary: bool = False
    ) -> bool:
        """With `only_with_summary`, it first takes a smaller request's success as evidence."""
        self.emit(Progress("Compacting the conversation", transient=True))
        request = self.conversation.request()
        before = self.model.estimator.likely(request)
        # After an overflow, the window is no larger than what was just refused.
        limit = min(self._threshold(), before) if overflowed else self._threshold()
        room = 4 * max(limit - self._fixed_tokens(), 500)  # In bytes.
        counted = self.conversation.last_counted_request()
        choices = [counted[0]] if counted else []  # That one is known to fit.
        if not overflowed and before <= (self._threshold() + self._window()) // 2:
            choices.insert(0, request)
        summary = ""
        if choices and self.policy.writes_summaries:
            summary = await self._summarise(choices, min(room // 5, _LONGEST_SUMMARY), focus)
        if only_with_summary and not summary:
            return False
        facts = self.notes.restate(self.policy)
        files = await self.changed_files() if self.changed_files else []
        said = [r for r in self.conversation.recent_records() if isinstance(r, UserMessage)]
        replacement = compacted(self.conversation.live_records(), summary, facts, files, room)
        self.conversation.record(replacement)
        if any(message.text not in replacement.text for message in said):
            self.emit(Notice(_MESSAGES_CUT))
        self.model.estimator = InputEstimator()
        self.emit(
            events.Compacted(
                before, self.model.estimator.likely(self.conversation.request()), bool(summary)
            )
        )
        self.on_compacted()
        return True

    async def _summarise(self, choices: list[Request], limit: int, focus: str) -> str:
        """Asks for a summary of the first choice, or of the last if that is too large.

        This extends a request that was sent, so it hits the cache.
        """
        request = choices[0]

        def charge(entry: Record) -> None:
            if isinstance(entry, Charge):
                self.record(msgspec.structs.replace(entry, aside=True))

        def show(event: events.Event) -> None:
            if isinstance(event, events.Retrying):
                self.emit(event)

        for attempt in range(1, _SUMMARY_TRIES + 1):
            asking = harness_note(
                _SUMMARISE.format(words=limit // (10 * attempt), focus=focus).strip()
            )
            messages = [*request.messages, {"role": "user", "content": asking}]
            # A busy server gets the usual patience, but only once.
            model = self.model.twin(continuing=True, retries=None if attempt == 1 else 1)
            try:
                reply = await model.complete(
                    replace(request, messages=messages, tool_choice="none"), 0, show, charge
                )
            except RequestFailed as error:
                if error.kind in _NOT_THE_SUMMARYS_FAULT:
                    raise
                request = choices[-1] if error.kind in TOO_LARGE else request
                continue
            if (
                reply.finish != "length"
                and not reply.calls
                and 0 < size_of(reply.text.strip()) <= limit
            ):
                return reply.text.strip()
        return ""

    def _is_full(self, request: Request) -> bool:
        if (
            self.model.window is None
            or (size := self.model.estimator.likely(request)) < self._threshold()
        ):
            return False
        if self._follows_a_compaction() and size < self._window() * _FULLEST:
            return False  # The model has yet to see a result.
        # Not if the prompt and the pack are what fills it: then it would happen at every step.
        gain = size - max(self._fixed_tokens(), self._tokens_after_compacting())
        return gain > self._window() // 16 and steps_in(self.conversation.records) > 0

    def _tokens_after_compacting(self) -> int:
        """Returns the endpoint's own count, which may be far above our estimate."""
        summarised, recent = since_compaction(self.conversation.records)
        counts = (r.usage.input for r in recent if isinstance(r, Charge) and not r.aside)
        return next(counts, 0) if summarised else 0

    def _fixed_tokens(self) -> int:
        return InputEstimator().likely(build_request(self.conversation.header, []))

    def _window(self) -> int:
        return self.model.window or ASSUMED_WINDOW

    def _threshold(self) -> int:
        return compaction_threshold(self._window())

    def _drop_images(self, request: Request, most: int) -> bool:
        sizes = [
            _image_bytes(m["content"]) for m in request.messages if type(m.get("content")) is list
        ]
        if len(sizes) < 2 or sum(sizes) <= most:
            return False
        keep = 1
        while sum(sizes[-keep - 1 :]) <= most // 4:
            keep += 1
        self._leave_out_images(keep, _OLDER_IMAGES)
        return True

    def _leave_out_images(self, keep: int, notice: str) -> None:
        self.conversation.record(ImagesDropped(keep))
        self.model.estimator = InputEstimator()
        self.emit(Notice(notice))


def compaction_threshold(window: int) -> int:
    return window - min(window // 4, _MOST_RESERVED)


def _image_bytes(parts: Sequence[dict[str, Any]]) -> int:
    return sum(len(part[part["type"]]["url"]) for part in parts if part["type"] != "text")
