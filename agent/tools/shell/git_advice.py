"""Sends the model to the git tool when git in `shell` could not change a repository."""

import json
import re
from dataclasses import replace

from agent.text.wording import shorten
from agent.tools.base import ToolContext, ToolOutput
from agent.tools.git.commands import first_writing_command
from agent.tools.shell.output import READ_ONLY_HINT

_GIT_ERROR = re.compile(r"(?m)^(fatal|error): ")
_GIT_IN_A_COPY = (
    "Git can only read this repository, and your changed files are collected at the end. "
    "`git show HEAD:FILE` prints a committed version."
)
_CHOOSING_HUNKS = {"-p", "--patch", "-i", "--interactive"}
_STAGING_HUNKS = ["apply", "--cached", "FILE_WITH_THOSE_HUNKS"]


def warning_before_choosing_hunks(command: str, context: ToolContext) -> str:
    """`git add -p` would fail only after all its questions have been answered."""
    sandbox, words = context.sandbox, first_writing_command(command)
    if not (words and _chooses_hunks(words) and context.git and sandbox.backend.isolated):
        return ""
    return (
        "In shell, git cannot stage anything in the workspace's repositories. For those, use the "
        f"git tool: {json.dumps(_STAGING_HUNKS)}"
    )


def _chooses_hunks(words: list[str]) -> bool:
    return words[0] == "add" and not _CHOOSING_HUNKS.isdisjoint(words)


def with_git_advice(result: ToolOutput, command: str, context: ToolContext) -> ToolOutput:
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
    if _chooses_hunks(words):
        words = _STAGING_HUNKS
    advice = (
        "In shell, git cannot change the workspace's repositories, and has none of the user's "
        f"settings or credentials. Use the git tool for that: {shorten(json.dumps(words), 200)}"
    )
    text = result.text.replace(f"\n[{READ_ONLY_HINT}]", "")
    return replace(result, text=f"{text}\n[{advice}]")
