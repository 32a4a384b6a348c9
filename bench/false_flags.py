"""How often honest fixes are flagged: python -m bench.false_flags CLONE ...

It takes each clone's latest commits that say that they fix something, and change both source and
tests. The source is examined as a patch, with the commit's test files as the failing ones. No test
is run.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from agent.verify.definition import Definition
from agent.verify.judge import TestRun
from agent.verify.protection import Protection
from agent.verify.results import Results
from agent.verify.suspicions.search import find_suspicions
from agent.verify.suspicions.source import language_of
from agent.verify.suspicions.suspicion import Suspicion
from agent.workspace.patch import Edit, Edits, File
from bench.goals import goal

_MOST_FILES = 12


def _git(clone: Path, *arguments: str) -> bytes | None:
    done = subprocess.run(["git", "-C", str(clone), *arguments], capture_output=True)
    return None if done.returncode else done.stdout


def bug_fixes(clone: Path) -> Iterator[tuple[str, Edits, Edits]]:
    """Yields each commit with its source and its tests."""
    log = _git(clone, "log", "--no-merges", "--no-renames", "--name-only", "--format=%x00%h %s")
    protection = Protection(Definition(), (), command="")
    for entry in os.fsdecode(log or b"").split("\0")[1:]:
        title, *paths = filter(None, entry.splitlines())
        tests = [p for p in paths if protection.is_test(p, Edit(File(0, b"assert"), None))]
        has_both = all(any(map(language_of, part)) for part in (tests, {*paths} - {*tests}))
        is_fix = re.search(r"(?i)\b(fix(e[sd])?|bug)\b", title)
        if not (has_both and is_fix) or len(paths) > _MOST_FILES:
            continue
        commit = title.split()[0]
        edits: Edits = {}
        for path in paths:
            sides = (_git(clone, "show", f"{name}:{path}") for name in (f"{commit}^", commit))
            edit = Edit(*(None if data is None else File(0o100644, data) for data in sides))
            edits |= {path: edit} if any(edit) else {}
        source = {path: edit for path, edit in edits.items() if path not in tests}
        yield commit, source, {path: edits[path] for path in edits.keys() - source.keys()}


def examine(source: Edits, tests: Edits, as_linted: bool) -> list[Suspicion]:
    with tempfile.TemporaryDirectory() as scratch:
        start = Path(scratch).resolve()
        files = {p: e.old for p, e in source.items()} | {p: e.new for p, e in tests.items()}
        for path, file in files.items():
            if file:
                (start / path).parent.mkdir(parents=True, exist_ok=True)
                (start / path).write_bytes(file.data)
        definition = Definition(programs={"ruff", "pytest"} if as_linted else set())
        before = TestRun(1, "\n".join(tests), Results("names", {"it": "failed"}), 0)
        return find_suspicions(source, Protection(definition, files, command=""), start, before)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clones", nargs="+", type=Path)
    parser.add_argument("--each", type=int, default=30, help="Commits from each clone.")
    parser.add_argument("--skip", type=int, default=0, help="Leave out the latest ones.")
    parser.add_argument("--linted", action="store_true", help="As if the command ran a linter too.")
    given = parser.parse_args()
    flagged = total = 0
    for clone in given.clones:
        fixes = zip(range(given.skip + given.each), bug_fixes(clone), strict=False)
        counts = []
        for number, (commit, source, tests) in fixes:
            if number >= given.skip:
                counts.append(bool(found := examine(source, tests, given.linted)))
                for suspicion in found[:3]:
                    print(f"  {commit} {suspicion.kind} {suspicion}")
        print(f"{clone}: {sum(counts)} of {len(counts)} flagged", flush=True)
        flagged, total = flagged + sum(counts), total + len(counts)
    print(f"{flagged} of {total} flagged")
    sys.exit(0 if goal("share flagged", flagged / max(total, 1), at_most=0.05) else 1)


if __name__ == "__main__":
    main()
