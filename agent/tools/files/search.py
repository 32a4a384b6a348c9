"""Defines the `search` tool."""

import itertools
import re
from typing import Annotated

from msgspec import Meta

from agent.sandbox.sandbox import Refused
from agent.text.decoding import decode
from agent.text.wording import count, name_paths
from agent.tools.base import Arguments, Effect, MayBeEmpty, Tool, ToolContext, ToolError, ToolOutput
from agent.tools.files.finder import MAX_COLUMNS, Finder, Match
from agent.tools.files.lines import window
from agent.workspace.ignore.gitignore import IgnoreRules
from agent.workspace.ignore.globs import translate

DESCRIPTION = (
    "Search file contents and names with a regular expression, honouring .gitignore. "
    'Start it with (?i) to ignore case. Pattern "" lists files.'
)
_IGNORED = "Ignored files were left out; to search one, give it or its folder as `path`."
_DOCUMENTS = (".pdf", ".docx", ".xlsx", ".pptx")
_MAX_LINES = 200
_MAX_NAMES_BESIDE_CONTENT = 20
_LONGEST_GLOB = 1000
_MOST_GLOBS = 256


class SearchArguments(Arguments):
    pattern: MayBeEmpty
    path: Annotated[str, Meta(description="File or folder")] = "."
    glob: Annotated[str, Meta(description="As in *.py or src/**/*.{c,h}")] = ""
    context: Annotated[int, Meta(ge=0, le=20, description="Lines around each match")] = 0


async def search(arguments: SearchArguments, context: ToolContext) -> ToolOutput:
    target, is_folder = await context.sandbox.describe(arguments.path)
    finder = Finder(context.sandbox)
    files = await finder.files(target) if is_folder else [target]
    files = context.sandbox.searchable(files)
    top = str(context.sandbox.spec.folder_of(target))
    glob = arguments.glob.removeprefix(top)
    files = _filter(files, glob, target, top) if glob else files
    if not files:
        return ToolOutput(f"No files there. Check path and glob. {_IGNORED}")
    if not arguments.pattern:
        lines = _bounded(files, len(files), "file", context.output_limit)
    else:
        matches = await finder.content(arguments.pattern, target, files)
        names = await finder.names(arguments.pattern, files) if is_folder else []
        shown = await _show(matches[:_MAX_LINES], arguments.context, context)
        lines = _bounded(shown, len(matches), "matching line", context.output_limit)
        if names:
            most = _MAX_NAMES_BESIDE_CONTENT if matches else _MAX_LINES
            listed = _bounded(names[:most], len(names), "file", context.output_limit)
            lines += ["File names that match:", *listed]
    if not lines:
        lines = [f"No match in {count(len(files), 'file')}.{f' {_IGNORED}' if is_folder else ''}"]
        if not arguments.pattern.isascii():
            lines.append("Beyond ASCII, only UTF-8 and UTF-16 files can match.")
        if any(name.lower().endswith(_DOCUMENTS) for name in files):
            lines.append("PDF and Office files were not searched; use read with `find`.")
        others = await finder.ignored_matches(arguments.pattern, target) if is_folder else []
        others = context.sandbox.searchable(_filter(others, glob, target, top) if glob else others)
        if others:
            lines.append(f"Ignored files that match: {name_paths(others, 5)}")
    if not finder.complete:
        lines.append("[The search was too large to finish. Narrow it with path or glob.]")
    return ToolOutput("\n".join(lines))


def _filter(files: list[str], glob: str, target: str, top: str) -> list[str]:
    globs = _expand_braces(glob.removeprefix("!").removeprefix("./"))
    try:
        for one in globs:
            translate(one)
    except ValueError:
        raise ToolError(f"{glob!r} is not a valid glob. Write one like src/**/*.py.") from None
    matches = IgnoreRules().extended("\n".join(globs).encode()).ignores
    starts = (f"{top}/", f"{target}/")
    return [
        path
        for path in files
        if glob.startswith("!") != any(matches(path.removeprefix(start)) for start in starts)
    ]


def _expand_braces(glob: str) -> list[str]:
    pending = [glob]
    globs: list[str] = []
    while pending:
        if len(glob) > _LONGEST_GLOB or len(pending) + len(globs) > _MOST_GLOBS:
            raise ToolError(
                f"The glob has more than {_LONGEST_GLOB:,} characters or {_MOST_GLOBS} "
                "alternatives. Use a wider one, or search several times."
            )
        one = pending.pop()
        if braces := re.search(r"\{([^{}]*)\}", one):
            pending += [one.replace(braces[0], choice, 1) for choice in braces[1].split(",")]
        else:
            globs.append(one)
    return globs


async def _show(matches: list[Match], around: int, context: ToolContext) -> list[str]:
    """Returns an entry for each match, with those lines around it that no other entry has."""
    shown: list[str] = []
    for path, group in itertools.groupby(matches, lambda match: match.path):
        own, last = list(group), 0
        needs_file = around or any("\ufffd" in (match.text or "\ufffd") for match in own)
        lines = await _read_lines(path, context) if needs_file else []
        following = [*(match.line for match in own[1:]), len(lines) + 1]
        for (_, number, byte_column, text), stop in zip(own, following, strict=True):
            if text is None:
                text = _around(lines[number - 1] if number <= len(lines) else "", byte_column)
            elif "\ufffd" in text and number <= len(lines):  # It is in a legacy encoding.
                text = window(lines[number - 1], 0, MAX_COLUMNS)
            before = range(max(number - around, last + 1), min(number, len(lines) + 1))
            after = range(number + 1, min(number + around + 1, stop, len(lines) + 1))
            entry = [f"{n}-{window(lines[n - 1], 0, MAX_COLUMNS)}" for n in (*before, *after)]
            entry.insert(len(before), f"{path}:{number}:{text}")
            if around and shown and (not last or number - around > last + 1):
                entry.insert(0, "--")
            shown.append("\n".join(entry))
            last = number + len(after)
    return shown


async def _read_lines(path: str, context: ToolContext) -> list[str]:
    try:
        decoded = decode(await context.sandbox.read_file(path))
    except Refused:
        return []
    if decoded is None:
        return []
    return [line.removesuffix("\r") for line in decoded.text.removesuffix("\n").split("\n")]


def _around(line: str, byte_column: int) -> str:
    if not line:
        return f"[a long line, with a match at byte {byte_column}]"
    before = line[:byte_column].encode(errors="replace")[: byte_column - 1]
    column = len(before.decode(errors="ignore"))
    return f"[column {column + 1}] {window(line, column - MAX_COLUMNS // 3, MAX_COLUMNS)}"


def _bounded(lines: list[str], total: int, noun: str, room: int) -> list[str]:
    kept = []
    for line in lines[: _MAX_LINES * 5]:
        room -= len(line) + 1
        if room < 0:
            break
        kept.append(line)
    if len(kept) < total:
        kept.append(f"[{len(kept):,} of {count(total, noun)}. Narrow the search to see others.]")
    return kept


def _summarise(arguments: SearchArguments) -> str:
    place = "" if arguments.path == "." else arguments.path
    return " ".join(filter(None, [arguments.pattern, place, arguments.glob]))


SEARCH = Tool(
    name="search",
    description=DESCRIPTION,
    arguments=SearchArguments,
    effect=Effect.READS,
    run=search,
    summarise=_summarise,
)
