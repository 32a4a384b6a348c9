"""The `shell` tool."""

from dataclasses import replace
from typing import Annotated

from msgspec import Meta

from agent.text.harness_tags import rearmed
from agent.tools.base import Arguments, Effect, Tool, ToolContext, ToolError, ToolOutput
from agent.tools.shell.git_advice import with_git_advice
from agent.tools.shell.output import describe_output, failure_code
from agent.tools.shell.prompts import with_terminal_advice

DESCRIPTION = (
    "Run a bash command. Each call starts afresh in the workspace, with no stdin. "
    "Long output is cut in the middle and saved to a file, so it needs no head or tail."
)
# Long enough to catch a command that fails at once.
_BACKGROUND_GLANCE_SECONDS = 0.2


class ShellArguments(Arguments):
    command: str
    timeout: Annotated[float, Meta(gt=0, le=86400, description="Seconds; default 120")] = 120
    background: Annotated[bool, Meta(description="Run it as a job; for servers and long runs")] = (
        False
    )
    terminal: Annotated[
        bool, Meta(description="A job on a terminal, for prompts, REPLs and debuggers")
    ] = False


async def shell(arguments: ShellArguments, context: ToolContext) -> ToolOutput:
    if not arguments.command.strip():
        raise ToolError("The command is empty. Give the command to run.")
    refuse_stand_ins(arguments.command, context)
    if arguments.terminal:
        from agent.tools.shell.terminal import start_terminal

        return await start_terminal(arguments.command, arguments.timeout, context)
    argv = ["bash", "-c", "--", arguments.command]
    if arguments.background:
        job, output = await context.sandbox.start_job(
            argv, _BACKGROUND_GLANCE_SECONDS, context.output_limit
        )
        status = f"job {job} has ended with exit code {failure_code(output)}"
        if output.exit_code is None:
            status = f"job {job} started; use the job tool on it"
        result = describe_output(output, context, status)
        return with_terminal_advice(result, output, context, arguments.command)
    output = await context.sandbox.run(
        argv, arguments.timeout, context.output_limit, watch=context.show_output, last_frames=True
    )
    if output.stopped:
        status = (
            f"timed out after {arguments.timeout:g} s and was killed; "
            "raise `timeout`, or use `background`"
        )
        result = replace(describe_output(output, context, status), is_error=True)
    else:
        result = with_git_advice(describe_output(output, context), arguments.command, context)
    return with_terminal_advice(result, output, context, arguments.command)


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
