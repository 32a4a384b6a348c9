"""Notices that a test command leaves out some of the project's tests."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from agent.sandbox.setup.plan import detected_plan
from agent.text.shell_syntax import script_commands

_TEST_FILE = re.compile(
    r"(^|/)(test_[^/]*\.py|[^/]*(_test\.(py|go)|\.(test|spec)\.[cm]?[jt]sx?|Test\.(java|kt)))$"
)
_FILTER = re.compile(r"(-k|-run|-t|--grep|--tests|--testNamePattern|-Dtest|-R)(=.*)?|.*::.*")


def wider_suite_note(command: str, start: Path, files: Collection[str]) -> str | None:
    """Returns a note if the command picks tests by name, or names only some of their files."""
    words = [word for words in script_commands(command) for word in words[1:]]
    tests = [path for path in files if _TEST_FILE.search(path)]
    named = {path for word in words for path in tests if _names(word, path)}
    if not (any(map(_FILTER.fullmatch, words)) or 0 < len(named) < len(tests)):
        return None
    plan = detected_plan(start)
    suite = plan.test if plan else None
    if suite == command:
        return None
    which = f"The project's wider suite, `{suite}`," if suite else "The rest of the project's suite"
    return f"{which} was not run, so the patch may break it. Give it as --guard to check that."


def _names(word: str, path: str) -> bool:
    """Whether a word is that file, a folder above it, or its Python module or a part of that."""
    place = os.path.normpath(word.removesuffix("..."))
    module = path.removesuffix(".py").replace("/", ".")
    return (
        place in (".", path) or path.startswith(f"{place}/") or f"{word}.".startswith(f"{module}.")
    )
