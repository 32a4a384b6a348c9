"""What CI systems obey in a job's log, and how it is made plain text."""

import os
import re
import stat
import sys
from typing import TextIO

_CI_VARIABLES = ("CI", "GITHUB_ACTIONS", "TF_BUILD", "TEAMCITY_VERSION")
# GitHub's are named, so that `::std::` and `::before` stay as they are.
_GITHUB = "add-|set-|save-|stop-|remove-|internal-|debug|notice|warning|error|group|endgroup|echo"
# Each match ends where the command is broken. `##WORD[` counts anywhere in a line: it is
# `##teamcity[`, Azure's `##vso[`, `##octopus[`, and GitHub's and Azure's `##[`.
_COMMAND = re.compile(rf"(?i)(?:^|(?<=[\r\n]))[^\S\r\n]*+:(?=(:(?:{_GITHUB})))|##(?=(\w*+\[))")
_IN_JSON = re.compile(rb"##(?=\w*+\[)")


def is_log(stream: TextIO) -> bool:
    """Tells whether a CI runner may be reading the stream.

    Runners read pipes and terminals. A job's container may lack the CI variables, so a piped stderr
    always counts.
    """
    try:
        mode = os.fstat(stream.fileno()).st_mode
    except (OSError, ValueError):
        return False
    in_ci = any(
        os.environ.get(name, "").lower() not in ("", "0", "false") for name in _CI_VARIABLES
    )
    return not stat.S_ISREG(mode) and (in_ci or (stream is sys.stderr and not stream.isatty()))


def break_commands(text: str, before: str = "") -> str:
    """Puts a space into each CI command.

    `before` is printed already, and may hold the start of one.
    """
    whole, start, pieces = before + text, len(before), []
    for match in _COMMAND.finditer(whole):
        if max(match.end(1), match.end(2)) > len(before):
            end = max(match.end(), start)
            pieces.append(whole[start:end])
            start = end
    return " ".join([*pieces, whole[start:]])


def escape_commands(json: bytes) -> bytes:
    """Escapes the CI commands in JSON, without changing its values.

    Only `##` needs it, since no line of JSON can begin with `::`.
    """
    return _IN_JSON.sub(rb"#\\u0023", json)


def holds_command(data: bytes) -> bool:
    may_hold_one = b"::" in data or b"##" in data
    return may_hold_one and bool(_COMMAND.search(data.decode(errors="replace")))
