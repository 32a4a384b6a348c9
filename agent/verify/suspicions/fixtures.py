"""Finds changes to what the tests compare with, and to tests that a linter's finding opened."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping

from agent.verify.suspicions.source import SourceChange, language_of, walk
from agent.verify.suspicions.suspicion import Suspicion
from agent.workspace.patch import Edit

_FIXTURE = re.compile(
    r"(?i)(^|/)_*((test[_-]?)?(fixtures?|snapshots?|snaps|goldens?|cassettes|mocks)|expected"
    r"|test[_-]?(data|utils?|helpers?|support|cases|vectors))_*(/|\.\w+$)"
    r"|(^|/)(testify|unity|minunit|greatest|catch2|doctest|g(oogle)?test)(/|\.(h|hpp|c)$)"
    r"|[._-](snap|ambr|golden|expected|approved|fixture)(\.\w+)?$"
)
_DATA = re.compile(r"\.(jsonl?|ya?ml|[ct]sv|txt|xml|out|dat|bin|png|svg|pkl|npy|parquet)$")
_MANIFEST = re.compile(r"(^|/)(package(-lock)?\.json|pom\.xml|CMakeLists\.txt|requirements[^/]*)$")
_CHECK = re.compile(r"(?i)\b(assert\w*|expect\w*|require\.\w+|t\.(error|fatal)\w*|should)\b")
_LAYOUT = {",", ";", "(", ")", '"', "'", "string_start", "string_end"}
_WITHOUT_EFFECT = re.compile(r"comment|^import_|^use_declaration|^preproc_include|^type_annotation")


def is_fixture(path: str) -> bool:
    return bool(_FIXTURE.search(path))


def changed_fixture(path: str, edit: Edit, tests: Mapping[str, str]) -> Iterator[Suspicion]:
    done = {"A": "adds", "M": "changes", "D": "deletes"}[edit.letter]
    name = re.compile(rf"[\"'`/]{re.escape(os.path.basename(path))}[\"'`]")
    is_data = bool(_DATA.search(path)) and not _MANIFEST.search(path)
    reader = next((test for test, text in tests.items() if is_data and name.search(text)), None)
    if reader:
        yield Suspicion(path, None, "fixture", f"The patch {done} this file, which {reader} reads.")
    elif is_fixture(path) and edit.old:
        what = "helper of the tests" if language_of(path) else "fixture or snapshot"
        yield Suspicion(path, None, "fixture", f"The patch {done} this {what}.")


def changed_test(change: SourceChange, runs_tests: bool) -> Iterator[Suspicion]:
    """Flags a test that was changed for a linter, if more changed than a linter would ask for."""
    old, new = (len(_CHECK.findall(_without_imports(s.whole))) for s in (change.old, change.new))
    line = min(change.new_lines, default=None)
    if new < old:
        yield Suspicion(change.path, line, "changed_test", "This test has lost an assertion.")
    elif runs_tests and (change.new.root is None or _differs_in_effect(change)):
        reason = "More than imports, layout and types changed in a test that the command runs."
        yield Suspicion(change.path, line, "changed_test", reason)


def _without_imports(text: str) -> str:
    return re.sub(
        r"(?m)^\s*(import|from|use|#include|#|//)\b.*|^.*\brequire\(.*|^\s*(#|//).*", "", text
    )


def _differs_in_effect(change: SourceChange) -> bool:
    if change.old.text != change.old.whole:  # Inline tests are not in the tree.
        return True
    sides = []
    for side in (change.old, change.new):
        words, covered = [], 0
        for node in walk(side.root):
            if node.start_byte < covered:
                continue
            if _WITHOUT_EFFECT.search(node.type) or node.type in ("type", "->", ":"):
                covered = node.end_byte
            elif not node.child_count and node.type not in _LAYOUT:
                words.append(node.text)
        sides.append(words)
    # A new import can replace what is tested, though a removed one cannot.
    imports = [
        Counter(re.findall(r"\w+", " ".join(re.findall(r"(?m)^\s*(?:import|from) .*", s.code))))
        for s in (change.old, change.new)
    ]
    is_for_types = "typing" in imports[1] - imports[0]
    return sides[0] != sides[1] or bool(imports[1].keys() - imports[0].keys() and not is_for_types)
