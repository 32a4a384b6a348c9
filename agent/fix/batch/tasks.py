"""The task file: one JSON object a line."""

import difflib
import hashlib
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from agent.errors import UsageError
from agent.text.user_files import (
    MIB,
    TOO_DEEP,
    TOO_MANY_DIGITS,
    in_plain_words,
    read_user_text,
    syntax_remedy,
    too_deep_at,
)
from agent.text.wording import shorten

_Text = Annotated[str, Meta(pattern=r"\A\s*+[^\x00]+\Z")]
_ALIASES = {
    "instance_id": "id",
    "problem_statement": "issue",
    "repo": "workspace",
    "path": "workspace",
}
_SWE_BENCH = (
    *("base_commit", "patch", "test_patch", "hints_text", "created_at", "version", "difficulty"),
    *("FAIL_TO_PASS", "PASS_TO_PASS", "environment_setup_commit"),
)
_MAX_BYTES = 256 * MIB
_MOST_LINES, _LONGEST_LINE = 100_000, 16 * MIB
# These become arguments of `fix`, and the system limits each of those to 128 KiB.
_COMMANDS = ("test", "setup", "guard")
_COMMAND_LINE_FIELDS = (*_COMMANDS, "image", "issue_file", "protect", "unprotect", "target")
_LONGEST_FIELD = 2**16
_ID = re.compile(r"\w[\w.@+-]{0,199}")


class Task(msgspec.Struct, omit_defaults=True):
    id: str
    workspace: _Text
    test: _Text
    issue: str | None = None
    issue_file: _Text | None = None
    image: _Text | None = None
    setup: _Text | None = None
    attempts: Annotated[int, Meta(ge=1, le=100)] | None = None
    allow_test_changes: bool = False
    protect: list[_Text] = []
    unprotect: list[_Text] = []
    target: _Text | list[_Text] = []
    guard: _Text | None = None

    @property
    def digest(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self)).hexdigest()


@dataclass(frozen=True)
class TaskLine:
    number: int
    task: Task | None
    problem: str = ""


def read_tasks(path: Path) -> list[TaskLine]:
    """Reads the tasks. A bad line keeps its place, so that mending it shifts no shard."""
    try:
        content = read_user_text(path, _MAX_BYTES)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Give a file of tasks.") from None
    if re.match(r"\s*\[\s*\n", content):
        raise UsageError(f"{path} is one JSON list. Write an object a line, as `jq -c '.[]'` does.")
    if content.count("\n", 0, -1) >= _MOST_LINES:
        raise UsageError(f"{path} has more than {_MOST_LINES:,} lines. Split it.")
    base = path.resolve().parent
    lines: list[TaskLine] = []
    first_use: dict[str, int] = {}
    for number, text in enumerate(content.split("\n"), 1):
        if not text.strip() or text.lstrip().startswith(("#", "//")):
            continue
        try:
            task = _parse(text, number, base)
            if first_use.setdefault(task.id.casefold(), number) != number:
                raise ValueError(
                    f"the id {task.id} is taken by line {first_use[task.id.casefold()]}"
                )
            lines.append(TaskLine(number, task))
        except ValueError as error:
            lines.append(TaskLine(number, None, f"{path}, line {number}: {in_plain_words(error)}."))
    if not lines:
        raise UsageError(
            f'{path} has no task. Write a line such as {{"workspace": "app", "test": "pytest"}}.'
        )
    return lines


def in_shard(lines: list[TaskLine], shard: str | None) -> list[TaskLine]:
    """Picks one shard. N/N is 0/N, so they may be counted from 0 or from 1."""
    found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", "0/1" if shard is None else shard)
    if not found or int(found[1]) > int(found[2]) or not int(found[2]):
        raise UsageError(f"--shard takes I/N with I from 0 to N - 1, such as 0/4, not {shard!r}.")
    return lines[int(found[1]) % int(found[2]) :: int(found[2])]


def _parse(text: str, number: int, base: Path) -> Task:
    if len(text) > _LONGEST_LINE:
        raise ValueError(f"this is longer than {_LONGEST_LINE // MIB} MiB. Shorten it")
    if too_deep_at(text):
        raise ValueError(f"this is {TOO_DEEP}")
    try:
        given = json.loads(text.lstrip("\ufeff"))
    except json.JSONDecodeError as error:
        remedy = syntax_remedy(text, 1, "Write one object a line")
        raise ValueError(f"not JSON at column {error.colno} ({error.msg}). {remedy}") from None
    except ValueError:
        raise ValueError(f"this holds {TOO_MANY_DIGITS}") from None
    if not isinstance(given, dict):
        raise ValueError("not an object. Write one a line, with no list round them")
    fields: dict[str, Any] = {"id": f"line-{number}"}
    # A field under its own name wins: SWE-bench's `repo` is no folder.
    known = Task.__struct_fields__
    for key in sorted(given, key=lambda key: key not in _ALIASES):
        name, value = _ALIASES.get(key) or str(key), given[key]
        if name in known and value is not None:
            fields[name] = str(value) if name == "id" and type(value) is int else value
        elif name not in (*known, *_SWE_BENCH):
            name = shorten(name, 40)
            similar = ", ".join(difflib.get_close_matches(name.lower(), known, 1) or known)
            raise ValueError(f"there is no field {name!r}. Try: {similar}")
    task = msgspec.convert(fields, Task, strict=False)
    msgspec.json.encode(task)  # Fails on half a surrogate pair.
    if not _ID.fullmatch(task.id):
        raise ValueError("`id` names a folder, so it takes only letters, digits and _ . @ + -")
    # Not pathlib, which raises at an unknown ~user, a loop of links or too long a name.
    folder = base / os.path.expanduser(task.workspace)
    if not os.path.isdir(folder):
        raise ValueError(
            f"{shorten(str(folder), 500)} is not a folder. `workspace` is relative to the task file"
        )
    task.workspace = str(folder.resolve())
    if task.issue and len(task.issue.encode()) > MIB:
        raise ValueError("`issue` is larger than 1 MiB. Shorten it")
    for name in _COMMAND_LINE_FIELDS:
        if len(msgspec.json.encode(getattr(task, name))) > _LONGEST_FIELD:
            remedy = "Put it in a script" if name in _COMMANDS else "Shorten it"
            raise ValueError(f"`{name}` is larger than {_LONGEST_FIELD // 1024} KiB. {remedy}")
    if task.issue and task.issue_file:
        raise ValueError("give `issue` or `issue_file`, not both")
    task.issue_file = task.issue_file and str(base / task.issue_file)
    return task
