"""Runs a search in the sandbox, with ripgrep or without it."""

import asyncio
import os
import re
from typing import NamedTuple

from agent.errors import UsageError
from agent.sandbox.channel import guest_source
from agent.sandbox.sandbox import CommandOutput, Sandbox
from agent.tools.base import ToolError
from agent.tools.files.walk import excludes_in, walk
from agent.workspace.git.tracked import tracked_besides
from agent.workspace.ignore.excludes import Excludes
from agent.workspace.ignore.folders import GIT

MAX_COLUMNS = 300
_TIMEOUT_SECONDS = 60
_GLANCE_SECONDS = 1
_MOST_OPERANDS = 1000
_CAPTURE_BYTES = 24 * 2**20
_RIPGREP = [
    *("rg", "--no-config", "--hidden", "--no-require-git", "--no-messages", "--null"),
    *("--no-ignore-messages", f"--glob=!{GIT}"),
]
_RIPGREP_LINES = [
    *("--no-heading", "--with-filename", "--line-number", "--column", "--crlf"),
    f"--max-columns={MAX_COLUMNS}",
]
_MATCH = re.compile(rb"(?m)^([^\0\n]+)\0(\d+):(\d+):(.*?)\r?$")


class Match(NamedTuple):
    """One matching line."""

    path: str
    line: int
    byte_column: int
    text: str | None
    """None when the line is too long to have been sent."""


class Finder:
    """Lists and searches files for one call, and notes whether a limit cut the results short."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.complete = True
        self._sandbox = sandbox
        self._unlisted: set[str] = set()
        """Tracked files that ripgrep passes over unless they are named."""
        self._has_ripgrep = "rg" in sandbox.programs

    async def files(self, folder: str) -> list[str]:
        """Returns what is not ignored, and what git tracks all the same."""
        try:
            excludes, top = await excludes_in(self._sandbox, folder)
            below = f"{folder}/".removeprefix(top).removesuffix("/") or "."
            if self._has_ripgrep:
                found = _paths(await self._run([*_RIPGREP, "--files", "--", _operand(folder)]))
                names = [path.removeprefix(top) for path in found]
                names = await asyncio.to_thread(_unless_excluded, names, below, excludes)
            else:
                found, self.complete = await walk(self._sandbox, folder)
                names = [path.removeprefix(top) for path in found]
        except UsageError as error:
            raise ToolError(str(error)) from None
        spec = self._sandbox.spec
        root = spec.folder_of(folder)
        content = spec.on_host(root) if root == spec.workspace else root
        names += await asyncio.to_thread(tracked_besides, set(names), root, below, content)
        files = sorted(top + name for name in names)
        self._unlisted = set(files).difference(found)
        return files

    async def ignored_matches(self, pattern: str, folder: str) -> list[str]:
        """Returns some files that match, whatever ignores them. It gives up early."""
        if not self._has_ripgrep:
            return []
        argv = [*_RIPGREP, "--no-ignore", "--files-with-matches", "-e", pattern, _operand(folder)]
        output = await self._sandbox.run(argv, _GLANCE_SECONDS, 2**16, stop_when_full=True)
        return sorted(_paths(output.data[: output.omitted_at] if output.omitted else output.data))

    async def names(self, pattern: str, files: list[str]) -> list[str]:
        if not self._has_ripgrep:
            return _paths(await self._scan("names", pattern, files))
        argv = ["rg", "--no-config", "--null-data", "--regexp", pattern, "-"]
        return _paths(await self._run(argv, _joined(files)))

    async def content(self, pattern: str, target: str, files: list[str]) -> list[Match]:
        """Returns the matches in `files`, all of which are `target` or lie below it."""
        if self._has_ripgrep:
            # Its --glob would override .gitignore, so the caller's list does the filtering.
            few = sum(map(len, files)) < 20_000
            named = files if few else [target, *filter(self._unlisted.__contains__, files)]
            data = b""
            for start in range(0, len(named), _MOST_OPERANDS):
                operands = map(_operand, named[start : start + _MOST_OPERANDS])
                argv = [*_RIPGREP, *_RIPGREP_LINES, "-e", pattern, "--", *operands]
                data += await self._run(argv)
                if len(data) > _CAPTURE_BYTES:
                    self.complete = False
                    break
        else:
            data = await self._scan("content", pattern, files)
        wanted = set(files)
        matches = []
        for raw_path, line, column, raw_text in _MATCH.findall(data):
            path = os.fsdecode(raw_path).removeprefix("./")
            if path in wanted:
                omitted = raw_text.startswith(b"[Omitted long ")
                text = None if omitted else raw_text.decode(errors="replace")
                matches.append(Match(path, int(line), int(column), text))
        return sorted(matches, key=lambda match: match[:2])

    async def _scan(self, mode: str, pattern: str, files: list[str]) -> bytes:
        python = [self._sandbox.python, "-I", "-S", "-X", "utf8", "-W", "ignore"]
        argv = [*python, "-c", guest_source("scan"), mode, pattern, str(MAX_COLUMNS)]
        return await self._run(argv, _joined(files))

    async def _run(self, argv: list[str], stdin: bytes = b"") -> bytes:
        output = await self._sandbox.run(
            argv, _TIMEOUT_SECONDS, _CAPTURE_BYTES, stdin, stop_when_full=True
        )
        _check(output)
        if output.omitted or output.stopped:
            self.complete = False
        return output.data[: output.omitted_at] if output.omitted else output.data


def _unless_excluded(files: list[str], folder: str, excludes: Excludes) -> list[str]:
    """Drops the files that the user's own ignore rules exclude, which ripgrep cannot see.

    A folder that is asked for by name is searched all the same.
    """
    inside = (path for path in files if not os.path.isabs(path))
    ignored = {path for path in inside if excludes.outer.ignores(path) and excludes.ignores(path)}
    if not ignored or (folder != "." and excludes.ignores(f"{folder}/")):
        return files
    return [path for path in files if path not in ignored]


def _check(output: CommandOutput) -> None:
    if output.exit_code and not output.stopped and output.data and b"\0" not in output.data:
        cause = output.data[:600].decode(errors="replace").strip().split("\n\n")[0]
        raise ToolError(
            f"{cause}\n`pattern` is a regular expression for one line: escape characters such as "
            '( [ * with a backslash. To list files, pass pattern "" and a glob.'
        )


def _operand(path: str) -> str:
    return os.path.join(".", path) if path != "." else path  # Or "-" would mean stdin.


def _joined(files: list[str]) -> bytes:
    return b"".join(os.fsencode(path) + b"\0" for path in files)


def _paths(data: bytes) -> list[str]:
    return [os.fsdecode(path).removeprefix("./") for path in data.split(b"\0")[:-1]]
