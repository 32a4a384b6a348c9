"""The `shell` tool."""

import json
import re
from dataclasses import replace
from typing import Annotated

from msgspec import Meta

from agent.text.harness_tags import rearmed
from agent.text.wording import shorten
from agent.tools.base import Arguments, Effect, Tool, ToolContext, ToolError, ToolOutput
from agent.tools.git.commands import first_writing_command
from agent.tools.shell.output import READ_ONLY_HINT, describe_output, failure_code

DESCRIPTION = (
    "Run a bash command. Each call starts afresh in the workspace, with no stdin or terminal. "
    "Long output is cut in the middle and saved to a file, so there is no need to pipe it to "
    "head or tail."
)
# Long enough to catch a command that fails at once.
_BACKGROUND_GLANCE_SECONDS = 0.2
_GIT_ERROR = re.compile(r"(?m)^(fatal|error): ")
_GIT_IN_A_COPY = (
    "Git can only read this repository, and your changed files are collected at the end. "
    "`git show HEAD:FILE` prints a committed version."
)


class ShellArguments(Arguments):
    command: str
    timeout: Annotated[float, Meta(gt=0, le=86400, description="Seconds; default 120")] = 120
    background: Annotated[
        bool, Meta(description="Return a job id at once; for servers and long runs")
    ] = False


async def shell(arguments: ShellArguments, context: ToolContext) -> ToolOutput:
    if not arguments.command.strip():
        raise ToolError("The command is empty. Give the command to run.")
    if masks := context.masker.masks_in(arguments.command):
        raise ToolError(
            f"Not run: {masks[0]} is a mask, and the command would get it in place of the key. "
            "Have the command load the key from its file or variable; change that file with edit."
        )
    if rearmed(arguments.command, "") != arguments.command:
        raise ToolError(
            "Not run: \u2039 only stands for < in what you are shown, and the command would get it "
            "as it is. Write < in its place."
        )
    argv = ["bash", "-c", "--", arguments.command]
    if arguments.background:
        job, output = await context.sandbox.start_job(
            argv, _BACKGROUND_GLANCE_SECONDS, context.output_limit
        )
        if output.exit_code is None:
            return describe_output(output, context, f"job {job} started; use the job tool on it")
        code = failure_code(output)
        return describe_output(output, context, f"job {job} has ended with exit code {code}")
    output = await context.sandbox.run(
        argv, arguments.timeout, context.output_limit, watch=context.show_output
    )
    if output.stopped:
        status = (
            f"timed out after {arguments.timeout:g} s and was killed; "
            "raise `timeout`, or use `background`"
        )
        return replace(describe_output(output, context, status), is_error=True)
    return _with_git_advice(describe_output(output, context), arguments.command, context)


def _with_git_advice(result: ToolOutput, command: str, context: ToolContext) -> ToolOutput:
    """Names the call of the git tool that would do what git has failed to do in the sandbox."""
    sandbox = context.sandbox
    if not sandbox.backend.isolated or sandbox.spec.read_only:
        return result
    has_failed = "git" in command and (result.is_error or _GIT_ERROR.search(result.text))
    if not (has_failed and (words := first_writing_command(command))):
        return result
    if sandbox.spec.copy:
        return replace(result, text=f"{result.text}\n[{_GIT_IN_A_COPY}]")
    if not context.git:
        return result
    advice = (
        "In shell, git cannot change the workspace's repositories, and has none of the user's "
        f"settings or credentials. Use the git tool for that: {shorten(json.dumps(words), 200)}"
    )
    text = result.text.replace(f"\n[{READ_ONLY_HINT}]", "")
    return replace(result, text=f"{text}\n[{advice}]")


SHELL = Tool(
    name="shell",
    description=DESCRIPTION,
    arguments=ShellArguments,
    effect=Effect.EXECUTES,
    run=shell,
    summarise=lambda a: a.command,
)
