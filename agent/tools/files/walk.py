"""Lists files as ripgrep would, for sandboxes that lack it."""

import asyncio
import logging

from agent.sandbox.sandbox import Refused, Sandbox
from agent.workspace.ignore.excludes import Excludes
from agent.workspace.ignore.folders import GIT
from agent.workspace.ignore.gitignore import IgnoreRules

logger = logging.getLogger(__name__)

_MAX_FILES = 200_000


async def excludes_in(sandbox: Sandbox, folder: str) -> tuple[Excludes, str]:
    """Returns the ignore rules of the workspace or the added folder that holds a folder.

    The text is what comes before a path as those rules see it, to make it the tools' path.
    """
    spec = sandbox.spec
    if (top := spec.folder_of(folder)) == spec.workspace:
        return await asyncio.to_thread(Excludes, top, spec.copy), ""
    return await asyncio.to_thread(Excludes, top), f"{top}/"


async def walk(sandbox: Sandbox, start: str) -> tuple[list[str], bool]:
    """Returns the files below `start` that are not ignored, and whether that is all of them."""
    excludes, top = await excludes_in(sandbox, start)
    rules, below = excludes.outer, "" if start == "." else f"{start}/".removeprefix(top)
    parts = [] if below.startswith("/") else below.split("/")[:-1]
    for depth in range(len(parts)):
        rules = await _extend(rules, sandbox, top, "".join(f"{part}/" for part in parts[:depth]))
    if below and rules.ignores(below):  # It was asked for by name.
        rules = IgnoreRules()
    found: list[str] = []
    pending = [(below, rules)]
    while pending and len(found) < _MAX_FILES:
        prefix, rules = pending.pop()
        try:
            listing = await sandbox.list_folder(top + prefix or ".")
        except Refused as refusal:
            logger.debug("The search goes without %s: %s", prefix, refusal.code)
            continue
        if ".gitignore" in listing.files:
            rules = await _extend(rules, sandbox, top, prefix)
        files = [prefix + name for name in listing.files if name != GIT]
        folders = [f"{prefix}{name}/" for name in listing.folders if name != GIT]
        found += [top + path for path in files if not rules.ignores(path)]
        pending += [(path, rules) for path in folders if not rules.ignores(path)]
    return found, not pending


async def _extend(rules: IgnoreRules, sandbox: Sandbox, top: str, folder: str) -> IgnoreRules:
    try:
        return rules.extended(await sandbox.read_file(f"{top}{folder}.gitignore"), below=folder)
    except Refused:
        return rules
