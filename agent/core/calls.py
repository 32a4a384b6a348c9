"""Running the tool calls of one step."""

import asyncio
import itertools
from collections.abc import Callable, Mapping

from agent.core.history import INTERRUPTED
from agent.core.limits import STOP_AFTER_ROUNDS
from agent.core.permissions import Gate
from agent.errors import AgentError
from agent.protocol import ApprovalRequest, Emit, ToolFinished, ToolStarted
from agent.sandbox.sandbox import Refused
from agent.store.records import AssistantMessage, CallResult, CallStarted, Record
from agent.text import shorten, well_formed
from agent.tools.base import AnyTool, Context, ToolError, ToolOutput
from agent.tools.schema import parse_arguments

_MAX_CONCURRENT = 8
_CUT_OFF = "Your reply reached the output limit in the middle of this call. Send less at a time."


class CallRunner:
    def __init__(
        self,
        tools: Mapping[str, AnyTool],
        context: Context,
        gate: Gate,
        emit: Emit,
        record: Callable[[Record], None],
    ) -> None:
        self._tools = tools
        self._context = context
        self._gate = gate
        self._emit = emit
        self._record = record

    async def run(self, message: AssistantMessage) -> list[CallResult]:
        """Neighbouring read-only calls run together; any other runs alone, in its place."""
        results: list[CallResult] = []
        for batch in self._batches(message):
            await self._context.sandbox.ready()
            if len(batch) == 1:
                results.append(await self._run_one(message, batch[0]))
                continue
            try:
                async with asyncio.TaskGroup() as group:
                    tasks = [group.create_task(self._run_one(message, index)) for index in batch]
            except ExceptionGroup as errors:
                raise errors.exceptions[0] from None
            results += [task.result() for task in tasks]
        return results

    def _batches(self, message: AssistantMessage) -> list[list[int]]:
        def concurrent(index: int) -> bool:
            tool = self._tools.get(message.calls[index].name)
            return tool is not None and tool.runs_concurrently

        batches = []
        for together, group in itertools.groupby(range(len(message.calls)), concurrent):
            indices, size = list(group), _MAX_CONCURRENT if together else 1
            batches += [indices[start : start + size] for start in range(0, len(indices), size)]
        return batches

    async def _run_one(self, message: AssistantMessage, index: int) -> CallResult:
        call = message.calls[index]
        try:
            output = await self._execute(message, index)
        except (ToolError, Refused) as error:
            output = ToolOutput(str(error), is_error=True)
        except asyncio.CancelledError:
            self._emit(ToolFinished(index, call.id, call.name, INTERRUPTED, is_error=True))
            raise
        except AgentError:
            raise
        except Exception as error:  # A fault in one tool should not cost the whole turn.
            cause = shorten(repr(error), 300)
            output = ToolOutput(f"The tool broke: {cause}. Try another way.", is_error=True)
        text, diff = well_formed(output.text), output.diff and well_formed(output.diff)
        result = CallResult(message.step, index, text, output.is_error, output.images, diff)
        self._record(result)
        self._emit(ToolFinished(index, call.id, call.name, text, output.is_error, diff))
        return result

    async def _execute(self, message: AssistantMessage, index: int) -> ToolOutput:
        call = message.calls[index]
        summary = call.arguments
        try:
            tool = self._find_tool(message, index)
            arguments = parse_arguments(tool, call.arguments)
            summary = tool.summarise(arguments)
        except ToolError as error:
            cut_off = message.finish == "length" and index == len(message.calls) - 1
            raise ToolError(f"{error}\n{_CUT_OFF}" if cut_off else str(error)) from None
        finally:
            self._emit(ToolStarted(index, call.id, call.name, call.arguments, summary))
        request = ApprovalRequest(call.name, summary, call.arguments)
        if refusal := await self._gate.refusal(tool.effect, request):
            raise ToolError(refusal)
        if not tool.runs_concurrently:
            self._record(CallStarted(message.step, index))
        return await tool.run(arguments, self._context)

    def _find_tool(self, message: AssistantMessage, index: int) -> AnyTool:
        call = message.calls[index]
        if call.name not in self._tools:
            raise ToolError(
                f"There is no tool named {shorten(call.name, 80)!r}. "
                f"The tools are: {', '.join(self._tools)}."
            )
        before = message.calls[max(0, index - STOP_AFTER_ROUNDS) : index]
        same = [(c.name, c.arguments) == (call.name, call.arguments) for c in before]
        if sum(same) == STOP_AFTER_ROUNDS:
            raise ToolError("Not run: this message repeats the same call. Send it once.")
        return self._tools[call.name]
