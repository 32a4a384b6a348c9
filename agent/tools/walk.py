"""Listing files as ripgrep would, for sandboxes that lack it."""

import contextlib
import posixpath

from pathspec import GitIgnoreSpec

from agent.sandbox.sandbox import Refused, Sandbox
from agent.text import decode

_MAX_FILES = 200_000

_Rules = list[tuple[str, GitIgnoreSpec]]


async def walk(sandbox: Sandbox, start: str) -> tuple[list[str], bool]:
    """The files below `start` that no ignore file excludes, and whether that is all of them."""
    rules = await _read_rules(sandbox, "", ".git/info/exclude")
    parts = [] if start == "." or start.startswith("/") else start.split("/")
    prefixes = ["".join(f"{part}/" for part in parts[:depth]) for depth in range(len(parts))]
    for prefix in prefixes:
        rules += await _read_rules(sandbox, prefix, ".gitignore")
    found: list[str] = []
    pending = [("" if start == "." else f"{start}/", rules)]
    while pending and len(found) < _MAX_FILES:
        prefix, rules = pending.pop()
        try:
            folders, files = await sandbox.list_folder(prefix or ".")
        except Refused:
            continue
        if ".gitignore" in files:
            rules = rules + await _read_rules(sandbox, prefix, ".gitignore")
        found += [prefix + name for name in files if not _ignored(prefix + name, rules)]
        children = [f"{prefix}{name}/" for name in folders]
        pending += [(child, rules) for child in children if not _ignored(child, rules)]
    return found, not pending


async def _read_rules(sandbox: Sandbox, prefix: str, name: str) -> _Rules:
    try:
        decoded = decode(await sandbox.read_file(prefix + name))
    except Refused:
        return []
    spec = GitIgnoreSpec([])
    for line in decoded.text.splitlines() if decoded else []:
        with contextlib.suppress(ValueError):  # Git, too, passes over a malformed line.
            spec += GitIgnoreSpec.from_lines([line])
    return [(prefix, spec)]


def _ignored(path: str, rules: _Rules) -> bool:
    if posixpath.basename(path.rstrip("/")) == ".git":
        return True
    for prefix, spec in reversed(rules):  # The nearest ignore file has the last word.
        verdict = spec.check_file(path.removeprefix(prefix)).include
        if verdict is not None:
            return verdict
    return False
