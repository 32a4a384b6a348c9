"""Sorts git commands into those that read, those that write, and the rest."""

import os
import re
import shlex
from collections.abc import Collection
from itertools import pairwise

from agent.text.shell_syntax import split_commands, unwrapped
from agent.tools.base import ToolError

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
    "lfs": ("ls-files", "status", "version"),
    "reflog": (None, "show"),
    "remote": (None, "get-url"),
    "stash": ("list", "show"),
    "submodule": (None, "status"),
    "worktree": ("list",),
}
# These write a file or run a program. Git takes any unambiguous start of a long option.
_ACTIVE_OPTIONS = ("--output", "--open-files-in-pager")
_WRITING = (
    *("add", "apply", "branch", "checkout", "cherry-pick", "clean", "clone", "commit", "fetch"),
    *("lfs", "merge", "mv", "pull", "push", "rebase", "reset", "restore", "revert", "rm", "stash"),
    *("submodule", "switch", "tag"),
)
_LFS_WRITING = ("track", "untrack", "checkout", "fetch", "pull")
COMMITTING = ("commit", "merge", "rebase", "cherry-pick", "revert")
# What these record would be lost, since config and index flags are not imported.
_LOST_OPTIONS = {
    "branch": ("-u", "--set-upstream-to", "--unset-upstream", "--edit-description"),
    "add": ("-N", "--intent-to-add"),
}


_ALWAYS_FORCING = ("push", "rebase", "reset", "fetch", "pull", "lfs", "clone", "submodule")
_FORCING_OPTION = re.compile(r"-[a-zA-Z]*[fdDBCM][a-zA-Z]*|--(for|del|am|no-veri)[\w-]*")
_TAKES_A_VALUE = re.compile(r"-[a-z]*[mFCc]|--(message|file)")


def split_folder(words: list[str]) -> tuple[str, list[str]]:
    """Returns the folder that `-C` names, or nothing, and the command that follows."""
    folder = ""
    while words[:1] == ["--no-pager"] or (words[:1] == ["-C"] and words[1:]):
        if words[0] == "-C":
            folder, words = os.path.join(folder, words[1]), words[1:]
        words = words[1:]
    return folder, words


def split_options(
    command: str, arguments: list[str], known: Collection[str], usage: str
) -> tuple[list[str], list[str]]:
    """Returns a command's options and its other words. A known option with a value ends in `=`."""
    options: list[str] = []
    names: list[str] = []
    rest = iter(arguments)
    for word in rest:
        if f"{word}=" in known:
            word = f"{'--branch' if word == '-b' else word}={next(rest, '')}"
        if word == "--":
            names += rest
        elif not word.startswith("-"):
            names.append(word)
        elif "".join(word.partition("=")[:2]) in known:
            options.append(word)
        else:
            taken = " ".join(option for option in known if option.startswith("--"))
            raise ToolError(f"Not run: {word} is not taken. Write {command} [{taken}] {usage}.")
    return options, names


def asks_for_signature(words: list[str]) -> bool:
    pattern = r"-[af]*s\w*|--sign" if words[0] == "tag" else r"-[aeinopqsvx]*S|--gpg-sign"
    return any(re.fullmatch(pattern, word) for word in _without_values(words)[1:])


def skips_signature(words: list[str]) -> bool:
    pattern = r"--no-sig?n?" if words[0] == "tag" else r"--no-g[\w-]*"
    return any(re.fullmatch(pattern, word) for word in _without_values(words))


def _names_a_key(words: list[str]) -> bool:
    pattern = r"-[af]*u.*|--local-user.*" if words[0] == "tag" else r"-S.+|--gpg-sign=.*"
    is_signable = words[0] in (*COMMITTING, "tag")
    return is_signable and any(re.fullmatch(pattern, word) for word in _without_values(words))


def skips_hooks(words: list[str]) -> bool:
    return any(
        ("--no-verify".startswith(word) and len(word) > len("--no-ver"))
        or (words[0] == "commit" and re.match(r"-[aeiopqsv]*n", word))
        for word in _without_values(words)
    )


def leaves_files_alone(words: list[str]) -> bool:
    """Whether git itself certainly changes no file of the working tree. A hook still may."""
    starts_a_branch = len(words) == 3 and words[:2] in (["switch", "-c"], ["checkout", "-b"])
    return starts_a_branch or words[0] in ("add", "branch", "commit", "tag")


def _stashes_ignored_files(words: list[str]) -> bool:
    options = (word for word in _without_values(words) if word.startswith("-"))
    return words[0] == "stash" and any(re.fullmatch(r"-[kpqu]*a\w*|--all?", o) for o in options)


def forcing_words(words: list[str]) -> list[str]:
    """Returns the subcommand and the words that force a change, or nothing if none is known to."""
    folder, words = split_folder(words)
    command, *rest = _without_values(words)
    forcing = [
        word
        for word in rest
        if _FORCING_OPTION.fullmatch(word)
        or skips_hooks([command, word])
        or (command == "push" and word.startswith(("+", ":")))
        or (command == "stash" and word in ("drop", "clear"))
    ]
    if not (forcing or command in _ALWAYS_FORCING):
        return []
    return ["-C", command, *forcing] if folder else [command, *forcing]


def consenting_pattern(words: list[str]) -> str:
    """Returns the pattern of an allow rule that would stand in for approving this command."""
    folder, command = split_folder(words)
    needed = forcing_words(command)
    if not needed or command[0] in ("clone", "submodule"):  # These name where they copy from.
        return shlex.join(words)
    where = f"-C {shlex.quote(folder)} " if folder else ""
    return f"{where}{needed[0]} {'*'.join(['', *needed[1:], ''])}"


def _without_values(words: list[str]) -> list[str]:
    if words[0] not in ("commit", "merge", "tag", "stash"):
        return words
    return words[:1] + [b for a, b in pairwise(words) if not _TAKES_A_VALUE.fullmatch(a)]


def only_reads(words: list[str]) -> bool:
    command, *rest = words or [""]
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


def first_writing_command(script: str) -> list[str] | None:
    """Returns the arguments of the first git command in a script that the git tool writes with."""
    for program, *arguments in map(unwrapped, split_commands(re.sub(r" \d>&?", " >", script))):
        while arguments[:1] == ["-c"]:
            arguments = arguments[2:]
        words = split_folder(arguments)[1]
        if program == "git" and words and words[0] in _WRITING and not only_reads(words):
            return arguments
    return None


def why_unavailable(words: list[str]) -> str | None:
    """Returns why a command that does more than read cannot run here, or None if it can."""
    command = words[0]
    options = {word.partition("=")[0] for word in words}
    if command.startswith("-"):
        return "begin with git's subcommand. Of the options before it, only -C is taken."
    if command in _READING:
        return "options that write a file or run a program are not taken. Use shell."
    if command == "lfs" and not set(words[1:2]) & set(_LFS_WRITING):
        return f"besides reading, lfs can only: {', '.join(_LFS_WRITING)}. It needs no install."
    if _names_a_key(words):
        return "only the key in the user's settings signs. Name no key."
    if lost := options.intersection(_LOST_OPTIONS.get(command, ())):
        return f"{command} {lost.pop()} is not available here. Do without it."
    if _stashes_ignored_files(words):
        return "stash --all would take dependencies and caches too. Use -u."
    if command in (*_WRITING, "init"):
        return None
    return (
        f"`git {command}` in this form is not available, and the repository's config and hooks "
        f"cannot be changed. Besides reading, this tool can: {', '.join(_WRITING)}."
    )
