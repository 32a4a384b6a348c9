"""The `shell` tool."""

from dataclasses import replace
from typing import Annotated

from msgspec import Meta

from agent.sandbox.output import failure_code
from agent.text.harness_tags import rearmed
from agent.tools.base import Arguments, Effect, Tool, ToolContext, ToolError, ToolOutput
from agent.tools.shell.git_advice import with_git_advice
from agent.tools.shell.output import describe_output, how_to_wait
from agent.tools.shell.prompts import with_terminal_advice

DESCRIPTION = (
    "Run a bash command. Each call starts afresh in the workspace, with no stdin. "
    "Long output is cut in the middle and saved to a file, so it needs no head or tail."
)
TIMEOUT_SECONDS = 120
_TIMEOUT = f"Seconds to kill it at; unset, a job after {TIMEOUT_SECONDS}"
# Long enough to catch a command that fails at once.
_BACKGROUND_GLANCE_SECONDS = 0.2


class ShellArguments(Arguments):
    command: str
    timeout: Annotated[float, Meta(gt=0, le=86400, description=_TIMEOUT)] | None = None
    background: Annotated[bool, Meta(description="Run it as a job, as for servers")] = False
    terminal: Annotated[
        bool, Meta(description="A job on a terminal, for prompts, REPLs and debuggers")
    ] = False


async def shell(arguments: ShellArguments, context: ToolContext) -> ToolOutput:
    if not arguments.command.strip():
        raise ToolError("The command is empty. Give the command to run.")
    refuse_stand_ins(arguments.command, context)
    timeout = arguments.timeout or TIMEOUT_SECONDS
    if arguments.terminal:
        from agent.tools.shell.terminal import start_terminal

        return await start_terminal(arguments.command, timeout, context)
    argv = ["bash", "-c", "--", arguments.command]
    if arguments.background:
        job, output = await context.sandbox.jobs.start(
            argv, _BACKGROUND_GLANCE_SECONDS, context.output_limit
        )
        status = f"job {job.id} has ended with exit code {failure_code(output)}"
        if output.exit_code is None:
            status = f"job {job.id} started; use the job tool on it"
        result = describe_output(output, context, status)
        return with_terminal_advice(result, output, context, arguments.command)
    return await _in_foreground(argv, timeout, context, kills=arguments.timeout is not None)


async def _in_foreground(
    argv: list[str], timeout: float, context: ToolContext, kills: bool
) -> ToolOutput:
    sandbox, limit, show, job = context.sandbox, context.output_limit, context.show_output, None
    if context.has_job_tool:
        job, output = await sandbox.jobs.run_or_keep(argv, timeout, limit, show, kills=kills)
    else:  # This model could neither read a job nor stop it.
        output = await sandbox.run(argv, timeout, limit, watch=show, last_frames=True)
    if job:
        cause = f"still running after {timeout:g} s"
        if output.seconds < timeout:
            cause = "the user sent it to the background"
        status = f"{cause}, so it goes on as job {job.id}{how_to_wait(job, context)}"
        result = describe_output(output, context, status)
    elif output.stopped:
        status = (
            f"timed out after {timeout:g} s and was killed; raise `timeout`, or use `background`"
        )
        result = replace(describe_output(output, context, status), is_error=True)
    else:
        result = with_git_advice(describe_output(output, context), argv[-1], context)
    return with_terminal_advice(result, output, context, argv[-1])


def refuse_stand_ins(text: str, context: ToolContext) -> None:
    """Refuses text for a program if it holds what only the model is shown."""
    if masks := context.masker.masks_in(text):
        raise ToolError(
            f"Not run: {masks[0]} is a mask, and the command would get it in place of the key. "
            "Have the command load the key from its file or variable; change that file with edit."
        )
    if rearmed(text, "") != text:
        raise ToolError(
            "Not run: \u2039 only stands for < in what you are shown, and the command would get it "
            "as it is. Write < in its place."
        )


SHELL = Tool(
    name="shell",
    description=DESCRIPTION,
    arguments=ShellArguments,
    effect=Effect.EXECUTES,
    run=shell,
    summarise=lambda a: a.command,
)
