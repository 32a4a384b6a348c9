"""Defines the `git` tool."""

import shlex
from typing import Annotated

from msgspec import Meta

from agent.tools.base import Arguments, Effect, Tool, ToolContext, ToolError, ToolOutput
from agent.tools.git.commands import only_reads, split_folder, why_unavailable
from agent.tools.shell.output import describe_output

DESCRIPTION = (
    "Run git. In shell, git can only read; use this to stage, commit, branch, stash, merge, "
    "rebase, pull or clone. Commit only when asked, and never skip hooks. Remotes, and rewriting "
    "or deleting existing branches, need the user's approval."
)
_TIMEOUT_SECONDS = 600


class GitArguments(Arguments):
    args: Annotated[list[str], Meta(min_length=1, description='Such as ["log", "-5", "--stat"]')]

    @property
    def parts(self) -> tuple[str, list[str]]:
        """The folder that `-C` names, and the command, without a leading `git` or `--no-pager`."""
        return split_folder(self.args[1:] if self.args[0] == "git" else self.args)

    @property
    def words(self) -> list[str]:
        folder, command = self.parts
        return command if folder in ("", ".") else ["-C", folder, *command]


async def git(arguments: GitArguments, context: ToolContext) -> ToolOutput:
    folder, words = arguments.parts
    if not words or " " in words[0]:
        raise ToolError('Give each argument as its own string, such as ["log", "-5"].')
    if "\0" in "".join(arguments.args):
        raise ToolError("An argument cannot contain a NUL character.")
    if not only_reads(words):
        if context.sandbox.spec.copy:
            raise ToolError("Not run: git only reads here. Your changed files become the patch.")
        if reason := why_unavailable(words):
            raise ToolError(f"Not run: {reason}")
    if context.git and (answer := await context.git.run(folder, words, context)):
        return answer
    argv = ["git", *arguments.words]
    output = await context.sandbox.run(argv, _TIMEOUT_SECONDS, context.output_limit)
    if words[0] == "init":
        await context.sandbox.guard_new_paths()
    return describe_output(output, context, "timed out; narrow it" if output.stopped else None)


def _effect(arguments: GitArguments) -> Effect:
    return Effect.INSPECTS if only_reads(arguments.parts[1]) else Effect.WRITES


GIT = Tool(
    name="git",
    description=DESCRIPTION,
    arguments=GitArguments,
    effect=_effect,
    run=git,
    summarise=lambda a: shlex.join(a.words),
)
