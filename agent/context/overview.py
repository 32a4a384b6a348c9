"""What the model is told of the project, once, when a session begins."""

import asyncio
import contextlib
import itertools
import json
import logging
import os
import re
from collections.abc import Iterable
from pathlib import Path

import msgspec

from agent.errors import AgentError, UsageError
from agent.sandbox.spec import SandboxSpec
from agent.storage.paths import folder_key, write_private
from agent.text.escaping import well_formed
from agent.text.wording import shorten
from agent.workspace.files import seen_from
from agent.workspace.git.checkout import Checkout
from agent.workspace.git.command import GitFailed
from agent.workspace.git.repository import find_repository
from agent.workspace.ignore.folders import GIT
from agent.workspace.ignore.patterns import restricts

logger = logging.getLogger(__name__)

TOP = "Top folder at the start"
UNCOMMITTED = "Uncommitted then"
LIKELY_TESTS = "Tests, probably"
FIXED = (TOP, UNCOMMITTED, LIKELY_TESTS)

_FORMAT_VERSION = 1
_MOST_ENTRIES = 5000
_STATUS_SECONDS = 0.5
_ROOM = {TOP: 320, UNCOMMITTED: 120, LIKELY_TESTS: 120}


class _Detected(msgspec.Struct):
    names: list[str]
    consulted: dict[str, float]
    command: str | None


def begin_overview(
    spec: SandboxSpec, cache: Path, setup_facts: dict[str, str]
) -> "asyncio.Future[dict[str, str]]":
    """Begins at once, so that git works while the rest of the session opens."""
    loop = asyncio.get_running_loop()
    return loop.run_in_executor(None, _overview, spec, cache, "Tests" in setup_facts)


def _overview(spec: SandboxSpec, cache: Path, knows_tests: bool) -> dict[str, str]:
    """Leaves out what it cannot find out."""
    names = _top_names(spec.on_host(spec.workspace))
    facts = {TOP: _listed(names, spec, _ROOM[TOP]) or "nothing"}
    if spec.copy:  # Its job names the tests, and its attempts must be told the same.
        return facts
    try:
        if find_repository(spec.workspace):
            changed = _listed(_uncommitted(spec.workspace), spec, _ROOM[UNCOMMITTED])
            facts[UNCOMMITTED] = changed or "nothing"
    except (GitFailed, UsageError) as error:
        logger.info("The model is not told what is uncommitted: %s", error)
    if names and not knows_tests and (command := _test_command(spec.workspace, names, cache)):
        facts[LIKELY_TESTS] = command
    return facts


def _top_names(folder: Path) -> list[str]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        some = (e for e in itertools.islice(entries, _MOST_ENTRIES) if e.name != GIT)
        names = [f"{e.name}/" if e.is_dir(follow_symlinks=False) else e.name for e in some]
        # If not all fit, hidden ones go first, and then files.
        return sorted(names, key=lambda name: (name[0] == ".", name[-1] != "/", name))
    return []


def _uncommitted(workspace: Path) -> list[str]:
    checkout = Checkout(workspace, _STATUS_SECONDS)
    above = seen_from(checkout.repository.root, workspace)
    return sorted(path.removeprefix(above) or "./" for path in checkout.uncommitted())


def _test_command(workspace: Path, names: list[str], cache: Path) -> str | None:
    """Detection would slow every start, so its answer holds until what it read changes."""
    path = cache / f"test-commands-{_FORMAT_VERSION}" / f"{folder_key(workspace)}.json"
    names = list(map(well_formed, names))
    with contextlib.suppress(OSError, ValueError):
        old = msgspec.json.decode(path.read_bytes(), type=_Detected)
        if (old.names, old.consulted) == (names, _times(workspace, old.consulted)):
            return old.command
    from agent.workspace.detection.project import detect

    try:
        project = detect(workspace)
    except UsageError as error:
        logger.info("The model is not told the test command: %s", error)
        return None
    command = project.test if project else None
    if command and not (command.isprintable() and len(command) <= _ROOM[LIKELY_TESTS]):
        command = None
    with contextlib.suppress(OSError, AgentError, ValueError):
        found = _Detected(names, _times(workspace, project.consulted if project else ()), command)
        write_private(path, msgspec.json.encode(found), durable=False)
    return command


def _times(workspace: Path, paths: Iterable[str]) -> dict[str, float]:
    return {path: os.path.getmtime(workspace / path) for path in paths}


def _listed(paths: list[str], spec: SandboxSpec, room: int) -> str:
    shown: list[str] = []
    for index, path in enumerate(paths):
        if restricts(spec.secrets, path):
            continue
        # In quotes, so that a name cannot pass for words of ours.
        is_plain = re.fullmatch(r"[\w.@+/-]{1,80}", path)
        name = path if is_plain else json.dumps(shorten(path, 80), ensure_ascii=False)
        room -= len(name.encode(errors="replace")) + 1
        if room < 0:
            return f"{' '.join(shown)} (and {len(paths) - index:,} more)"
        shown.append(name)
    return " ".join(shown)
