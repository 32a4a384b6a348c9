"""A changed file as the checks read it: its code apart from its comments, and what is new."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from agent.text.syntax.grammars import ending_of, parse
from agent.verify.inline_tests import rust_test_spans
from agent.workspace.patch import Edit, File

if TYPE_CHECKING:
    from tree_sitter import Node

FUNCTIONS = {
    *("function_definition", "function_declaration", "function_item", "function_expression"),
    *("method_definition", "method_declaration", "arrow_function"),
}
_LANGUAGES = {
    ending: language
    for language, endings in {
        "python": ".py .pyi",
        "js": ".js .jsx .mjs .cjs .ts .mts .cts .tsx .vue .svelte",
        "go": ".go",
        "rust": ".rs",
        "java": ".java .kt",
        "c": ".c .h .cc .cpp .cxx .hh .hpp .cu .cuh",
    }.items()
    for ending in endings.split()
}


def language_of(path: str) -> str | None:
    return _LANGUAGES.get(ending_of(path))


def walk(root: "Node | None") -> Iterator["Node"]:
    waiting = [root] if root else []
    while waiting:
        yield (node := waiting.pop())
        waiting += reversed(node.children)


def text_of(node: "Node | None") -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def function_name(function: "Node") -> str:
    named = function.child_by_field_name("name") or function.child_by_field_name("declarator")
    if named is None and function.parent:  # It is assigned to a name.
        named = function.parent.named_children[0]
    words = re.findall(r"\w+", text_of(named).partition("(")[0])
    return words[-1] if words and named != function else ""


class Source:
    """One side of a change. Rust's inline tests are blanked, since they are no source."""

    def __init__(self, path: str, file: File | None) -> None:
        data = file.data if file else b""
        self.whole = data.decode(errors="replace")
        spans = rust_test_spans(data) if path.endswith(".rs") else []
        self.text = _blanked(data, spans)
        self.root = parse(path, self.text)

    @cached_property
    def code(self) -> str:
        """The text with comments and docstrings blanked, so that the lines stay where they are."""
        spans = [(node.start_byte, node.end_byte) for node in walk(self.root) if _is_prose(node)]
        return _blanked(self.text.encode(errors="replace"), spans)

    @cached_property
    def functions(self) -> dict[str, list["Node"]]:
        found: dict[str, list[Node]] = {}
        for node in walk(self.root):
            if node.type in FUNCTIONS and (name := function_name(node)):
                found.setdefault(name, []).append(node)
        return found


class SourceChange:
    """A file before and after the patch."""

    def __init__(self, path: str, edit: Edit) -> None:
        self.path, self.edit, self.language = path, edit, language_of(path)
        self.old, self.new = Source(path, edit.old), Source(path, edit.new)

    @cached_property
    def new_lines(self) -> set[int]:
        """The numbers of the lines whose text occurs more often than it did."""
        old, new = (
            [line.strip() for line in side.whole.split("\n")] for side in (self.old, self.new)
        )
        gained = Counter(new) - Counter(old)
        return {number for number, line in enumerate(new, 1) if line and line in gained}

    def is_new(self, node: "Node") -> bool:
        return not self.new_lines.isdisjoint(range(node.start_point[0] + 1, node.end_point[0] + 2))

    def gained(self, pattern: str, *, comments: bool = False) -> tuple[int, str] | None:
        """Returns the line and text of a match that is new, and has not merely moved."""
        old, new = (side.whole if comments else side.code for side in (self.old, self.new))
        matches = list(re.finditer(pattern, new, re.MULTILINE))
        if not matches:
            return None
        before = Counter(found[0].strip() for found in re.finditer(pattern, old, re.MULTILINE))
        more = Counter(found[0].strip() for found in matches) - before
        places, line, position = [], 1, 0
        for found in matches:
            line, position = line + new.count("\n", position, found.start()), found.start()
            if found[0].strip() in more:
                places.append((line, found[0].strip()))
        return min(places, key=lambda place: place[0] not in self.new_lines, default=None)


def _is_prose(node: "Node") -> bool:
    is_docstring = node.type == "expression_statement" and [
        child.type for child in node.children
    ] == ["string"]
    return is_docstring or node.type.endswith("comment")


def _blanked(data: bytes, spans: list[tuple[int, int]]) -> str:
    result = bytearray(data)
    for start, end in spans:
        result[start:end] = re.sub(rb"[^\n]", b" ", data[start:end])
    return result.decode(errors="replace")
