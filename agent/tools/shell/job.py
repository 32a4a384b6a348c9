"""The `job` tool: reading, typing into and stopping what `shell` left running."""

from dataclasses import replace
from typing import Annotated

from msgspec import Meta

from agent.text.escaping import printable
from agent.text.wording import in_one_line
from agent.tools.base import Arguments, Effect, Tool, ToolContext, ToolError, ToolOutput
from agent.tools.shell.output import describe_job, describe_output, how_to_wait
from agent.tools.shell.prompts import with_terminal_advice
from agent.tools.shell.shell import refuse_stand_ins

DESCRIPTION = "Read a job's new output and state, or stop it."
TYPING = "type "
"""The summary of a call that types begins with this, and rules match it."""
_INPUT = "Typed on its terminal; gives the screen. Keys: <Enter> <Esc> <Tab> <Up> <C-c> etc."


class JobArguments(Arguments):
    id: int
    wait: Annotated[float, Meta(ge=0, le=86400, description="Seconds to wait for it to end")] = 0
    stop: bool = False
    input: Annotated[str, Meta(description=_INPUT)] = ""


async def job(arguments: JobArguments, context: ToolContext) -> ToolOutput:
    refuse_stand_ins(arguments.input, context)
    if program := context.sandbox.jobs.terminals.get(arguments.id):
        from agent.tools.shell.terminal import use_terminal

        return await use_terminal(program, arguments.input, arguments.wait, arguments.stop, context)
    if arguments.input:
        raise ToolError(
            f"Nothing was typed: there is no job {arguments.id} with a terminal. "
            "Start the program with shell's `terminal`."
        )
    jobs = context.sandbox.jobs
    output = await jobs.poll(arguments.id, arguments.wait, arguments.stop)
    status = f"job {arguments.id} {describe_job(output)}"
    if arguments.wait and output.exit_code is None:
        status += how_to_wait(jobs.find(arguments.id), context)
    described = describe_output(output, context, status)
    described = with_terminal_advice(described, output, context)
    return replace(described, is_error=described.is_error and not output.stopped)


def why_approve(arguments: JobArguments, context: ToolContext) -> str:
    """Names the program that would get the input, since the keys alone say little."""
    program = context.sandbox.jobs.terminals.get(arguments.id)
    if not (program and arguments.input):
        return ""
    return f"it is typed into `{in_one_line(program.command, 200)}`, which may run it"


def _summarise(arguments: JobArguments) -> str:
    if arguments.input:
        return f"{TYPING}{arguments.id}: {printable(arguments.input.replace(chr(10), '<Enter>'))}"
    return f"{'stop' if arguments.stop else 'read'} {arguments.id}"


JOB = Tool(
    name="job",
    description=DESCRIPTION,
    arguments=JobArguments,
    # What is typed can do all that a command can, so it needs the same approval and checkpoint.
    effect=Effect.EXECUTES,
    run=job,
    summarise=_summarise,
)
