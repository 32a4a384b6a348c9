"""Subagents run the same loop on a conversation of their own, which is kept only in memory."""

import asyncio
import dataclasses
from collections.abc import Sequence
from typing import Any

import msgspec

from agent.context.advice import Advice
from agent.context.compaction import Compactor
from agent.context.conversation import Conversation, MemoryLog
from agent.core.calls import CallRunner, CutShort
from agent.core.cancellation import delaying_cancellation
from agent.core.defined_subagents import ToolList, definition_for
from agent.core.handover.last_reply import hand_over, says_finished
from agent.core.handover.watch import HandOverDue, LimitWatch
from agent.core.limits import Limit, LimitReached
from agent.core.loop import run_loop
from agent.core.policy import TurnPolicy
from agent.core.runtime.merging import Merger
from agent.core.runtime.own_copy import OwnCopy
from agent.core.usage import UsageTracker
from agent.errors import ModelError, SandboxError
from agent.model.budget import BudgetSpent
from agent.protocol.events import Event, Retrying, StepStarted, ToolStarted
from agent.storage.records import (
    AssistantMessage,
    CallResult,
    CallStarted,
    Charge,
    Note,
    Record,
    ToolsAdded,
    UserMessage,
)
from agent.storage.sessions import new_id
from agent.text.harness_tags import defused, harness_note
from agent.text.wording import shorten
from agent.tools.base import ToolContext, ToolError, ToolOutput
from agent.tools.session.task import TaskArguments
from agent.workspace.project.documents import Document

_MOST_STEPS = 100
_SHOWN_CALLS = 30
_ROLE = (
    "You are now a subagent of the agent that works for the user. The last user message is your "
    "task: do only that. {powers} You cannot ask the user, keep a plan or start subagents. Your "
    "last message is all that the agent gets, so make it complete and exact, with paths and line "
    "numbers."
)
_READING = "You can only read: shell, edit and write are refused."
_WRITING = "You may change files."
_ON_A_COPY = (
    "You work in a copy of the workspace and a sandbox of your own, while others may work in "
    "theirs. When you end, your changed files are merged, but not what you installed or what git "
    "ignores. Git and added folders can only be read, and there are no MCP tools."
)


class Subagent:
    def __init__(
        self,
        task: TaskArguments,
        context: ToolContext,
        compactor: Compactor,
        calls: CallRunner,
        usage: UsageTracker,
        *,
        watch: LimitWatch,
    ) -> None:
        """The last four are the parent's. The subagent spends from the parent's budget."""
        self._context = context
        self._usage = usage
        definition = definition_for(task.prompt, compactor.notes.library.subagents)
        may_change = task.may_change
        if definition and definition.keys.word("permission-mode") == "plan":
            may_change = False
        self._start_runtime = calls.runtime.start_on_copy if task.parallel else None
        powers = _ON_A_COPY if self._start_runtime else _WRITING
        tool_list = None
        if definition:
            tool_list = ToolList(definition, context.sandbox.spec.workspace)
            self._conversation = _defined_conversation(definition, tool_list, compactor)
        else:
            self._conversation = _conversation_for(task, compactor)
        role = _ROLE.format(powers=powers if may_change else _READING)
        self._conversation.record(Note(harness_note(role)))
        self._conversation.record(UserMessage(task.prompt))
        self._first_record = len(self._conversation.records)
        own = compactor.model.for_subagents
        model = (own or compactor.model).twin(
            continuing=not (task.fresh or definition or own),
            effort="low" if task.fresh else None,
        )
        self._compactor = dataclasses.replace(
            compactor,
            conversation=self._conversation,
            model=model,
            record=self._record_reply,
            emit=self._observe,
            changed_files=None,
        )
        self._watch = dataclasses.replace(
            watch, model=model, conversation=self._conversation, parent=watch
        )
        self._calls = calls.for_subagent(self._conversation, self._observe, may_change)
        self._calls.tool_list = tool_list
        self._problem = ""
        self._answer = ""
        self._answer_was_cut = False
        self._steps_taken = 0
        self._step = 0
        self._summaries: dict[tuple[int, int], str] = {}
        """Each call in a line, by its step and index."""

    async def run(self) -> ToolOutput:
        if self._start_runtime:
            return await self._run_on_a_copy()
        await self._loop(self._calls)
        return self._report()

    async def _run_on_a_copy(self) -> ToolOutput:
        parent = self._calls.runtime
        copy = OwnCopy.make(parent.project, parent.home)
        try:
            async with parent.merge_lock:  # From here on, what changes is somebody else's work.
                parent.safeguards.pause()
            try:
                await delaying_cancellation(asyncio.to_thread(copy.fill, parent.sandbox.spec))
            except OSError as error:
                raise ToolError(
                    f"Not run: the workspace cannot be copied: {error}. Use `write` instead."
                ) from None
            merger = Merger(parent, copy)
            try:
                await self._work_and_merge(copy, merger)
            except asyncio.CancelledError:
                self._problem = "It was interrupted."
                raise CutShort(self._report(merger)) from None
            return self._report(merger)
        finally:
            await delaying_cancellation(asyncio.to_thread(copy.close))

    async def _work_and_merge(self, copy: OwnCopy, merger: Merger) -> None:
        """Merges however the work ends, as the changes of a subagent without a copy would stay."""
        assert self._start_runtime
        runtime, turn_goes_on = self._start_runtime(copy.spec), False
        siblings = self._calls.runtime.subagent_sandboxes
        siblings.append(runtime.sandbox)
        try:
            try:
                await self._loop(self._calls.in_runtime(runtime))
            except SandboxError as error:
                self._problem = str(error)
            finally:
                siblings.remove(runtime.sandbox)
                await delaying_cancellation(runtime.close())
            turn_goes_on = True
        finally:
            results = (r for r in self._own_records() if type(r) is CallResult and r.diff)
            written = {path for result in results for path in result.seen}
            await merger.merge(written, may_ask=turn_goes_on)

    async def _loop(self, calls: CallRunner) -> None:
        try:
            await self._steps(calls)
        except (LimitReached, BudgetSpent, ModelError) as error:
            self._problem = str(error)

    async def _steps(self, calls: CallRunner) -> None:
        try:
            await run_loop(
                Advice(),
                conversation=self._conversation,
                model=self._compactor,
                calls=calls,
                policy=TurnPolicy(self._watch, None, [], self._conversation.record),
                emit=self._observe,
            )
        except HandOverDue:
            reply = await hand_over(self._watch, self._compactor, self._observe)
            if not (reply and says_finished(reply)):
                raise

    def _report(self, merger: Merger | None = None) -> ToolOutput:
        notes = [f"The subagent did not finish. {self._problem}"] if self._problem else []
        started = (r for r in self._own_records() if type(r) is CallStarted)
        if changes := [self._summaries[r.step, r.index] for r in started]:
            notes.append(f"It ran: {'; '.join(changes[-_SHOWN_CALLS:])}")
        if merger:
            notes += merger.report()
        answer = shorten(self._answer.strip(), self._context.output_limit)
        text = "\n".join(filter(None, [answer, *(f"[{note}]" for note in notes)]))
        return ToolOutput(text, is_error=bool(self._problem or (merger and not merger.is_clean)))

    def _own_records(self) -> Sequence[Record]:
        return self._conversation.records[self._first_record :]

    def _record_reply(self, record: Record) -> None:
        self._conversation.record(record)
        if isinstance(record, Charge):
            self._usage.record(msgspec.structs.replace(record, aside=True))
            if self._steps_taken > _MOST_STEPS:
                raise LimitReached(
                    Limit.STEPS, f"It reached a subagent's limit of {_MOST_STEPS} steps."
                )
        elif isinstance(record, AssistantMessage):
            self._usage.budget.steps += 1
            self._steps_taken += 1
            if self._answer_was_cut:
                self._answer += record.text
            elif record.text:
                self._answer = record.text
            is_cut = record.finish == "length" and not record.calls
            self._answer_was_cut = is_cut and bool(record.text)

    def _observe(self, event: Event) -> None:
        if isinstance(event, StepStarted):
            self._step = event.step
        elif isinstance(event, ToolStarted):
            line = " ".join(f"{event.name} {event.summary}".split())
            self._summaries[self._step, event.index] = shorten(line, 160)
            self._show()
        elif isinstance(event, Retrying):
            self._show(f"Retrying in {event.delay_seconds:.0f} s: {event.reason}")

    def _show(self, *latest: str) -> None:
        if show := self._context.show_output:
            show("\n".join([*self._summaries.values(), *latest][-_SHOWN_CALLS:]).encode())


def _conversation_for(task: TaskArguments, compactor: Compactor) -> Conversation:
    if task.fresh:
        return _fresh_conversation(compactor)
    # It begins with all that the parent's last request held, which is cached.
    parent = compactor.conversation
    live = parent.live_records()
    last = max(n for n, record in enumerate(live) if isinstance(record, AssistantMessage))
    return Conversation(MemoryLog(parent.header, list(live[:last])), parent.masker)


def _fresh_conversation(compactor: Compactor, **changes: Any) -> Conversation:
    parent = compactor.conversation
    instructions = [part for part in parent.header.preface if part["role"] == "system"]
    header = msgspec.structs.replace(
        parent.header,
        id=new_id(),  # It shares little with its parent, so a router may put it on any replica.
        cache_key=parent.header.cache_key or parent.header.id,
        preface=instructions,
        pack=None,
        seen={},
        **changes,
    )
    conversation = Conversation(MemoryLog(header, []), parent.masker)
    facts = compactor.notes.restate(compactor.policy, to_subagent=True)
    conversation.record(Note(harness_note(facts)))
    return conversation


def _defined_conversation(
    definition: Document, tool_list: ToolList, compactor: Compactor
) -> Conversation:
    """The definition joins the system prompt, where compaction cannot lose it."""

    def listed(tools: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
        return [tool for tool in tools if tool_list.has(tool["function"]["name"])]

    parent = compactor.conversation
    # Kimi Code's files mark the place of the usual prompt, which here always comes first.
    role = parent.masker(definition.body.replace("${base_prompt}", "").strip())
    conversation = _fresh_conversation(
        compactor,
        system=f"{parent.header.system}\n\n# Your role\n\n{defused(role)}",
        tools=listed(parent.header.tools),
    )
    added = [tool for r in parent.live_records() if type(r) is ToolsAdded for tool in r.tools]
    if tools := listed(added):
        conversation.record(ToolsAdded(tools))
    return conversation
