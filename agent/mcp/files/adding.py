"""Makes an entry from the words of `mcp add`, in the forms that other agents' manuals give."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from agent.errors import UsageError
from agent.mcp.entry import expand, parse_entry
from agent.text.wording import shorten

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_FORMS = "Write `mcp add NAME URL`, or `mcp add NAME -- COMMAND ARGUMENTS`."


def entry_from(
    words: Sequence[str], transport: str | None, env: Sequence[str], headers: Sequence[str]
) -> tuple[str, dict[str, Any]]:
    """Returns the server's name and its entry."""
    rest, variables = list(words), list(env)
    for position in (0, 1):  # As in `-e A=1 B=2`, before the name or after it.
        while len(rest) > position and _ASSIGNMENT.fullmatch(rest[position]):
            variables.append(rest.pop(position))
    if len(rest) < 2 or "://" in rest[0] or not rest[0].strip():
        raise UsageError(f"A name and a URL or a command are needed. {_FORMS}")
    name, target, *arguments = rest
    if transport in (None, "stdio") and not re.match("https?://", target):
        if headers:
            raise UsageError("--header is for a URL. Give a program its key with --env.")
        return name, _program(target, arguments, variables)
    if transport == "stdio":
        raise UsageError("That is a URL, so leave out --transport stdio.")
    if variables:
        raise UsageError('--env is for a program. Give a URL its key with --header "NAME: VALUE".')
    is_sse = transport == "sse" or (not transport and target.partition("?")[0].endswith("/sse"))
    entry: dict[str, Any] = {"type": "sse" if is_sse else "http", "url": target}
    if arguments and not headers:
        raise UsageError(f"Nothing may follow the URL. {_FORMS}")
    if headers:
        entry["headers"] = dict(map(_header, [*headers, *arguments]))
    return name, entry


def check_entry(name: str, given: Any) -> None:
    """Refuses an entry that a session would leave out. Its variables need not be set yet."""
    try:
        if entry := parse_entry(given):
            expand(entry, {})
    except KeyError:
        pass
    except ValueError as error:
        raise UsageError(f"Cannot add {shorten(name, 60)}: {error}") from None


def with_whole_paths(entry: dict[str, Any], workspace: Path) -> dict[str, Any]:
    """Completes the paths of files here, since the user's own servers start in an empty folder."""

    def whole(word: str) -> str:
        path = os.path.normpath(workspace / word)
        is_relative = word in (".", "..") or word.startswith(("./", "../"))
        is_file = ("." in word or "/" in word) and os.path.isfile(path)
        return path if is_relative or is_file else word

    if "command" not in entry:
        return entry
    return entry | {"command": whole(entry["command"]), "args": [*map(whole, entry["args"])]}


def _program(command: str, arguments: list[str], variables: list[str]) -> dict[str, Any]:
    if not arguments and " " in command.strip() and not os.path.exists(command):
        try:
            command, *arguments = shlex.split(command)
        except ValueError:
            raise UsageError(f"The command has an unclosed quote. {_FORMS}") from None
    entry: dict[str, Any] = {"command": command, "args": arguments}
    if variables:
        entry["env"] = dict(map(_variable, variables))
    return entry


def _variable(word: str) -> tuple[str, str]:
    if found := _ASSIGNMENT.fullmatch(word):
        return found[1], found[2]
    if re.fullmatch(r"[A-Za-z_]\w*", word):
        return word, f"${{{word}}}"
    raise UsageError("Write --env NAME=VALUE, or --env NAME to pass your own variable.")


def _header(word: str) -> tuple[str, str]:
    if found := re.fullmatch(r"\s*([\w-]+)\s*[:=]\s*(.*)", word):
        return found[1], found[2]
    raise UsageError('Write --header "NAME: VALUE", in quotes.')
