"""Running the tool calls of one step."""

import asyncio
import itertools
import logging
from dataclasses import dataclass, field, replace
from typing import Any

from msgspec import UNSET, Struct

from agent.context.compaction import MOST_IMAGE_BYTES
from agent.context.conversation import Conversation
from agent.context.nested_instructions import note_nested_instructions
from agent.context.request import INTERRUPTED, NOT_RUN
from agent.core.defined_subagents import ToolList
from agent.core.evidence.witness import Witness
from agent.core.hooks import Hooks
from agent.core.runtime.runtime import Runtime
from agent.core.toolbox import Toolbox
from agent.errors import AgentError
from agent.protocol.events import ApprovalRequest, Emit, ToolFinished, ToolPrinted, ToolStarted
from agent.sandbox.sandbox import Refused
from agent.storage.records import AssistantMessage, CallResult, CallStarted
from agent.text.escaping import well_formed
from agent.text.wording import shorten
from agent.tools.base import AnyTool, Effect, ToolContext, ToolError, ToolOutput
from agent.tools.schema import parse_arguments
from agent.tools.session.task import TASK
from agent.tools.shell.job import JOB, why_approve
from agent.tools.shell.output import readable
from agent.tools.shell.shell import SHELL

logger = logging.getLogger(__name__)

_MAX_CONCURRENT = 8
_NEVER_BUILT = (".py", ".md", ".rst")
_CUT_OFF = "Your reply reached the output limit in the middle of this call. Send less at a time."
_TOO_MANY_IMAGES = "[The image is left out, since this step has too many. Ask for it again.]"


class _Parsed(Struct, frozen=True):
    tool: AnyTool
    arguments: Any
    effect: Effect
    on_copy: bool
    """It works on a copy of the workspace, so several can run at once."""


class CutShort(asyncio.CancelledError):
    """An interruption of a call that still has something to tell the model."""

    def __init__(self, output: ToolOutput) -> None:
        self.output = output


@dataclass(kw_only=True)
class CallRunner:
    conversation: Conversation
    runtime: Runtime
    context: ToolContext
    hooks: Hooks
    emit: Emit
    witness: Witness
    may_change: bool = True
    tool_list: ToolList | None = None
    """What a subagent's definition narrows its tools to."""
    _begun: set[int] = field(default_factory=set, init=False)
    """The indices of this step's calls that may have changed something."""
    _image_bytes: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        self._answers_recorded = len(self.runtime.gate.answers)
        self.runtime.gate.note_denial = self.witness.denied

    @property
    def tools(self) -> Toolbox:
        return Toolbox(self.conversation, self.runtime)

    def for_subagent(
        self, conversation: Conversation, emit: Emit, may_change: bool
    ) -> "CallRunner":
        """Returns a runner behind the same gate and hooks."""
        context = replace(self.context, main=None, watched=False)
        return replace(
            self, conversation=conversation, context=context, emit=emit, may_change=may_change
        )

    def in_runtime(self, runtime: Runtime) -> "CallRunner":
        context = replace(
            self.context,
            sandbox=runtime.sandbox,
            git=runtime.git,
            three_d=runtime.three_d,
            browser=runtime.browser,
        )
        return replace(self, runtime=runtime, context=context)

    async def run(self, message: AssistantMessage) -> list[CallResult]:
        """Runs a reply's calls in order. Neighbours that only read, or use copies, run at once."""
        runtime, parsed = self.runtime, self._parse_all(message)
        results: list[CallResult] = []
        self._begun.clear()
        self._image_bytes = 0
        for batch in _batches(parsed):
            if runtime is not self.runtime:  # A set-up swapped it, and MCP tools belong to it.
                runtime, parsed = self.runtime, self._parse_all(message)
            sandbox = self.context.sandbox
            if sandbox.spec.has_secrets:
                await sandbox.guard_new_paths()
            else:
                await sandbox.ready()
            if len(batch) == 1:
                results.append(await self._run_one(message, batch[0], parsed[batch[0]]))
                continue
            try:
                async with asyncio.TaskGroup() as group:
                    tasks = [group.create_task(self._run_one(message, i, parsed[i])) for i in batch]
            except ExceptionGroup as errors:
                raise errors.exceptions[0] from None
            results += [task.result() for task in tasks]
        return results

    async def _run_one(
        self, message: AssistantMessage, index: int, parsed: _Parsed | ToolError
    ) -> CallResult:
        call = message.calls[index]
        try:
            output = await self._execute(message, index, parsed)
        except (ToolError, Refused) as error:
            output = ToolOutput(str(error), is_error=True)
        except CutShort as cut:
            self.context.masker.look(cut.output.text)
            self._record_result(message, index, cut.output)
            raise asyncio.CancelledError from None
        except asyncio.CancelledError:
            text = INTERRUPTED if index in self._begun else NOT_RUN
            self.emit(ToolFinished(index, call.id, call.name, text, is_error=True))
            raise
        except AgentError:
            raise
        except Exception as error:  # A fault in one tool should not cost the whole turn.
            logger.exception("The tool %s broke", call.name)
            cause = shorten(repr(error), 300)
            output = ToolOutput(f"The tool broke: {cause}. Try another way.", is_error=True)
        if index in self._begun and isinstance(parsed, _Parsed) and not parsed.on_copy:
            safeguards = self.runtime.safeguards
            if note := await safeguards.after_change(call.name, parsed.arguments, output.text):
                output = replace(output, text=f"{output.text}\n[{note}]")
        self._image_bytes += sum(map(len, [*output.images, *(c.url for c in output.clips)]))
        if output.images and self._image_bytes > MOST_IMAGE_BYTES:
            output = replace(output, text=f"{output.text}\n{_TOO_MANY_IMAGES}", images=(), clips=())
        self.context.masker.look(f"{_words_of(parsed)}\n{output.text}")
        result = self._record_result(message, index, output)
        if isinstance(parsed, _Parsed) and (path := getattr(parsed.arguments, "path", None)):
            sandbox, limit = self.context.sandbox, self.context.output_limit
            await note_nested_instructions(path, sandbox, limit, self.conversation)
        return result

    def _record_result(
        self, message: AssistantMessage, index: int, output: ToolOutput
    ) -> CallResult:
        call, diff = message.calls[index], output.display.diff
        answers = self.runtime.gate.answers[self._answers_recorded :]
        self._answers_recorded += len(answers)
        result = CallResult(
            step=message.step,
            index=index,
            text=well_formed(output.text),
            is_error=output.is_error,
            images=output.images,
            clips=output.clips,
            diff=diff and well_formed(diff),
            seen=output.seen,
            answers=tuple(answers),
        )
        self.conversation.record(result)
        finished = ToolFinished(
            index=index,
            id=call.id,
            name=call.name,
            text=result.text,
            is_error=result.is_error,
            diff=result.diff,
            images=output.images if self.context.watched and output.images else UNSET,
        )
        self.emit(finished)
        return result

    async def _execute(
        self, message: AssistantMessage, index: int, parsed: _Parsed | ToolError
    ) -> ToolOutput:
        call = message.calls[index]
        summary = parsed.tool.summarise(parsed.arguments) if isinstance(parsed, _Parsed) else None
        self.emit(ToolStarted(index, call.id, call.name, call.arguments, summary or call.arguments))
        if isinstance(parsed, ToolError):
            raise parsed
        if not (self.may_change or parsed.effect.changes_nothing):
            raise ToolError("Denied: this subagent can only read. Report what should be done.")
        if not parsed.effect.changes_nothing:  # It may move or remove a file that it prints.
            self.context.masker.look(_words_of(parsed))
        context = replace(
            showing_output(self.context, index, self.emit),
            seen=self.conversation.seen_files,
            has_job_tool=JOB.name in self.tools,
        )
        subject = summary or ""
        if hasattr(parsed.arguments, "path") and (self.runtime.gate.has_rules or self.tool_list):
            subject = await self.context.sandbox.resolve(parsed.arguments.path)
        if self.tool_list:
            self.tool_list.check(call.name, subject, call.arguments)
        reason = why_approve(parsed.arguments, context) if parsed.tool is JOB else ""
        request = ApprovalRequest("call", subject, call.name, call.arguments, reason)

        async def preview() -> str | None:
            make = parsed.tool.preview
            return well_formed(await make(parsed.arguments, context) or "") if make else None

        if refusal := await self.runtime.gate.refuse_call(
            parsed.effect, request, preview, isolated=context.sandbox.backend.isolated
        ):
            self.witness.denied(call.name, summary or subject, refusal)
            raise ToolError(refusal)
        facts = {"tool": call.name, "arguments": parsed.arguments}
        if objections := await self.hooks.objections(self.runtime, "before_tool", **facts):
            raise ToolError(f"Not run. {objections}")
        if not parsed.effect.changes_nothing:
            await self.runtime.before_change()
            self.conversation.record(CallStarted(message.step, index))
            self._begun.add(index)
        output = await self._run_witnessed(parsed, context)
        may_be_built = output.display.diff and not subject.endswith(_NEVER_BUILT)
        if may_be_built and (note := self.runtime.setup_facts.get("Build")):
            output = replace(output, text=f"{output.text}\n[Build: {note}]")
        facts |= {"result": well_formed(output.text), "is_error": output.is_error}
        if objections := await self.hooks.objections(self.runtime, "after_tool", **facts):
            return replace(output, text=f"{output.text}\n[{objections}]")
        return output

    async def _run_witnessed(self, parsed: _Parsed, context: ToolContext) -> ToolOutput:
        tests = None
        if parsed.tool is SHELL:
            command, by_subagent = parsed.arguments.command, context.main is None
            tests = await self.witness.before_command(command, self.runtime, by_subagent)
        output = await parsed.tool.run(parsed.arguments, context)
        if tests:
            await self.witness.after_command(tests, output, self.runtime)
        await self.witness.look_at_jobs(self.runtime.sandbox)
        return output

    def _parse_all(self, message: AssistantMessage) -> list[_Parsed | ToolError]:
        return [self._parse(message, index) for index in range(len(message.calls))]

    def _parse(self, message: AssistantMessage, index: int) -> _Parsed | ToolError:
        try:
            tool = self._find_tool(message, index)
            arguments = parse_arguments(tool, message.calls[index].arguments)
        except ToolError as error:
            cut_off = message.finish == "length" and index == len(message.calls) - 1
            return ToolError(f"{error}\n{_CUT_OFF}") if cut_off else error
        on_copy = tool is TASK and arguments.parallel and bool(self.runtime.start_on_copy)
        return _Parsed(tool, arguments, tool.effect_of(arguments), on_copy)

    def _find_tool(self, message: AssistantMessage, index: int) -> AnyTool:
        call, tools = message.calls[index], self.tools
        if call.name not in tools:
            raise ToolError(
                f"There is no tool named {shorten(call.name, 80)!r}. "
                f"The tools are: {', '.join(tools)}."
            )
        return tools[call.name]


def showing_output(context: ToolContext, index: int, emit: Emit) -> ToolContext:
    if not context.watched:
        return context

    def show(data: bytes) -> None:
        context.masker.look(text := readable(data))
        emit(ToolPrinted(index, context.masker.excerpt(text)))

    return replace(context, show_output=show)


def _words_of(parsed: _Parsed | ToolError) -> str:
    return parsed.tool.summarise(parsed.arguments) if isinstance(parsed, _Parsed) else ""


def _batches(parsed: list[_Parsed | ToolError]) -> list[list[int]]:
    def company(index: int) -> str | None:
        call = parsed[index]
        if isinstance(call, ToolError):
            return None
        if call.on_copy:
            return "copies"
        return "readers" if call.effect.changes_nothing else None

    batches = []
    for together, group in itertools.groupby(range(len(parsed)), company):
        indices, size = list(group), _MAX_CONCURRENT if together else 1
        batches += [indices[start : start + size] for start in range(0, len(indices), size)]
    return batches
