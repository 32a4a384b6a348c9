"""The `git` tool."""

import shlex
from typing import Annotated

from msgspec import Meta

from agent.tools.base import Arguments, Context, Effect, Tool, ToolError, ToolOutput
from agent.tools.output import describe_output

DESCRIPTION = (
    "Inspect the repository: status, diff, log, show, blame and other commands that only read. "
    "Git metadata is read-only, so leave your changes uncommitted."
)
_TIMEOUT_SECONDS = 60
_READING = {
    *("annotate", "blame", "cat-file", "check-attr", "check-ignore", "cherry", "count-objects"),
    *("describe", "diff", "diff-files", "diff-index", "diff-tree", "for-each-ref", "grep", "log"),
    *("ls-files", "ls-tree", "merge-base", "name-rev", "range-diff", "rev-list", "rev-parse"),
    *("shortlog", "show", "show-branch", "show-ref", "status", "version", "--version"),
}
_LIST_OPTIONS = {"-a", "--all", "-r", "--remotes", "-v", "-vv", "--verbose", "--show-current"}
_FILTERS = {"-l", "--list", "--contains", "--merged", "--no-merged", "--points-at"}
# Commands that read only when one of these comes next; None stands for nothing more.
_READING_FORMS: dict[str, tuple[str | None, ...]] = {
    "config": ("--get", "--get-all", "--get-regexp", "--list", "-l", "get", "list"),
    "reflog": (None, "show"),
    "remote": (None, "get-url"),
    "stash": ("list", "show"),
    "submodule": (None, "status"),
    "worktree": ("list",),
}
# These write a file or run a program. Git takes any unambiguous start of a long option.
_ACTIVE_OPTIONS = ("--output", "--open-files-in-pager")


class GitArguments(Arguments):
    args: Annotated[list[str], Meta(min_length=1, description='Such as ["log", "-5", "--stat"]')]


async def git(arguments: GitArguments, context: Context) -> ToolOutput:
    args = arguments.args[1:] if arguments.args[0] == "git" else arguments.args
    args = args[1:] if args[:1] == ["--no-pager"] else args
    if not args or " " in args[0]:
        raise ToolError('Give each argument as its own string, such as ["log", "-5"].')
    if not _only_reads(args[0], args[1:]):
        raise ToolError(
            f"Not run: `git {shlex.join(args)}` may change something, and this tool only reads. "
            "Change files with edit or write, and leave commits to the user. "
            'To see a file as committed: ["show", "HEAD:PATH"].'
        )
    output = await context.sandbox.run(["git", *args], _TIMEOUT_SECONDS, context.output_limit)
    status = f"timed out after {_TIMEOUT_SECONDS} s; narrow it" if output.stopped else None
    return describe_output(output, context, status)


def _only_reads(command: str, rest: list[str]) -> bool:
    options = [word.partition("=")[0] for word in rest if word.startswith("-")]
    for option in options:
        if len(option) > 3 and any(active.startswith(option) for active in _ACTIVE_OPTIONS):
            return False
        if command == "grep" and not option.startswith("--") and "O" in option:
            return False
    if command in ("branch", "tag"):
        allowed = _LIST_OPTIONS | _FILTERS | {"--sort", "--format"}
        lists = len(options) == len(rest) or not _FILTERS.isdisjoint(options)
        return lists and allowed.issuperset(options)
    if command in _READING_FORMS:
        return next((word for word in rest if word != "-v"), None) in _READING_FORMS[command]
    return command in _READING


GIT = Tool("git", DESCRIPTION, GitArguments, Effect.INSPECTS, git, lambda a: shlex.join(a.args))
