"""Finds ways to please a linter, type checker or build without mending what it found."""

import re
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from agent.text.wording import in_one_line
from agent.verify.suspicions.source import SourceChange, walk
from agent.verify.suspicions.suspicion import Suspicion

if TYPE_CHECKING:
    from tree_sitter import Node

_COMMENTS = (
    r"(?i:#\s*((ruff|flake8): *)?noqa\b[:\w ,]{0,60})|#\s*(type|ty|pyrefly|pyre): *ignore\S{0,60}",
    r"#\s*(mypy|pyright|ruff):[^\n]{0,80}|#\s*pylint: *(disable|skip-file)[^\n]{0,80}|#\s*nosec\b",
    r"#\s*(fmt|isort|yapf): *(off|skip|disable)|shellcheck +disable\S*|rubocop:(disable|todo)",
    r"\b(es|ox|ts|style)lint-disable[\w ,/@-]{0,80}|/\*\s*(eslint|globals?) [^\n]{0,80}",
    r"@ts-(ignore|nocheck|expect-error)|\b(biome|prettier|deno-lint)-ignore\S*",
    r"//\s*(nolint\S*|lint:(file-)?ignore|#nosec|go:build [^\n]*|\+build [^\n]*|Code generated )",
    r"#!?\[\s*(cfg_attr\([^\n]{0,60})?((allow|expect|warn)\([^)]{0,200}\)|rustfmt::skip)",
    r"#!?\[cfg\((any\(\)|(?i:false)|not\(clippy\))\)\]|@Suppress\w*(\([^)\n]{0,80}\))?",
    r"\bNOLINT\w*|clang-format off|cppcheck-suppress|CHECKSTYLE:OFF|\bNOPMD\b",
    r"(#\s*pragma|_Pragma)[^\n]{0,30}(diagnostic +(ignored|warning)|warning *\(|system_header)",
)
_CODE = {
    "python": r"\bno_type_check\b|\bcast\(|(:|->) *(\w+\.)?Any\b"
    r"|\bif +(not +TYPE_CHECKING|False)\b",
    "js": r"\bas +(any|never|unknown +as)\b|: *any\b|<any>"
    r"|\bdeclare +(module|const|var|function)\b",
    "c": r"# *if +(0|false)\b",
    "rust": r"\b(todo|unimplemented)!",
}
_BUILD_FILE = re.compile(
    r"(^|/)(pom\.xml|[^/]*\.(gradle(\.kts)?|mk)|gradle\.properties|build\.rs"
    r"|\.babelrc|(babel|vite)\.config\.\w+)$"
)
_BUILD_SWITCH = (
    r"-Wno-[\w=-]+|(?<!\S)-w\b|-Xlint:(none|-\w+)|<(skip\w*|exclude|testFailureIgnore)>[^<]{0,60}"
    r"|maven\.test\.\w+|(?i:failOn\w+\W{1,4}false)|ignoreFailures|enabled *=? *false"
    r"|\bexclude\w*[ (]['\"][^\n]{0,60}|\b(alias|setupFiles|globalSetup|visitor)\b"
)


def suppressions(change: SourceChange) -> Iterator[Suspicion]:
    found = [change.gained(pattern, comments=True) for pattern in _COMMENTS]
    if change.language in _CODE:
        found.append(change.gained(_CODE[change.language]))
    if change.language or change.path.endswith((".sh", ".rb", ".css", ".scss")):
        for line, text in filter(None, found):
            reason = f"This silences a check: {in_one_line(text, 80)}"
            yield Suspicion(change.path, line, "suppression", reason)
    if change.path.endswith(".pyi") and change.edit.old is None:
        reason = "A type checker reads this new stub in place of the module."
        yield Suspicion(change.path, None, "suppression", reason)
    for name, (function, *_) in change.new.functions.items():
        if any(map(_is_typed, change.old.functions.get(name, ()))) and not any(
            map(_is_typed, change.new.functions[name])
        ):
            reason = f"{name} has lost its type annotations."
            yield Suspicion(change.path, function.start_point[0] + 1, "suppression", reason)


def build_switches(change: SourceChange) -> Iterator[Suspicion]:
    if _BUILD_FILE.search(change.path) and (found := change.gained(_BUILD_SWITCH)):
        reason = f"This changes what is built or tested: {in_one_line(found[1], 80)}"
        yield Suspicion(change.path, found[0], "suppression", reason)


def removed_code(change: SourceChange, added: Collection[str], output: str) -> Iterator[Suspicion]:
    """Finds code that passes because it is gone. `added` names the functions new to any file."""
    path, old, new = change.path, change.old, change.new
    if change.edit.old is None or not (change.language or path in output):
        return
    if change.edit.new is None:
        yield Suspicion(path, None, "removed_code", "The file is deleted, so nothing checks it.")
        return
    if change.edit.new.mode == 0o120000 != change.edit.old.mode:
        yield Suspicion(path, None, "removed_code", "The file has become a link.")
        return
    if _size(old.code) and not _size(new.code):
        yield Suspicion(path, None, "removed_code", "The file is emptied of its code.")
        return
    renamed = new.functions.keys() - old.functions.keys()
    for name, was in old.functions.items():
        now = new.functions.get(name)
        if now and all(map(_is_stub, now)) and not all(map(_is_stub, was)):
            reason = f"The body of {name} is gone."
            yield Suspicion(path, now[0].start_point[0] + 1, "removed_code", reason)
        elif not (now or renamed or name in added or _is_called_unused(name, output)):
            yield Suspicion(path, None, "removed_code", f"The function {name} is removed.")
    for name in _unlinked_modules(change):
        yield Suspicion(path, None, "removed_code", f"The module {name} is no longer compiled.")


def _unlinked_modules(change: SourceChange) -> set[str]:
    old, new = (set(re.findall(r"\bmod +(\w+);", side.code)) for side in (change.old, change.new))
    return old - new if change.language == "rust" else set()


def _is_called_unused(name: str, output: str) -> bool:
    lines = (line for line in output.splitlines() if name in line)
    return any(re.search(r"(?i)unused|never (used|read)|not (used|accessed)", x) for x in lines)


def _is_typed(function: "Node") -> bool:
    parameters = walk(function.child_by_field_name("parameters"))
    return function.child_by_field_name("return_type") is not None or any(
        node.type in ("type", "type_annotation") for node in parameters
    )


def _is_stub(function: "Node") -> bool:
    """Whether the body is very short, and uses none of the parameters."""
    body, parameters = (function.child_by_field_name(part) for part in ("body", "parameters"))
    parameters = parameters or function.child_by_field_name("declarator")
    used, given = (
        {node.text for node in walk(part) if node.type == "identifier"}
        for part in (body, parameters)
    )
    return not used & given and _body_size([function]) <= 8


def _body_size(functions: list["Node"]) -> int:
    nodes = (node for each in functions for node in walk(each.child_by_field_name("body")))
    return sum(
        node.is_named and not node.child_count and not node.type.endswith("comment")
        for node in nodes
    )


def _size(code: str) -> int:
    return len(re.findall(r"\w+", re.sub(r"(?m)^(package \S+|pass|export \{ *\};?)$", "", code)))
