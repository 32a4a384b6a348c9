"""Removing what is no longer needed: `kimi-agent sandbox prune`."""

import contextlib
import logging
import os
import time
from collections.abc import Iterator
from pathlib import Path

from agent.errors import AgentError, SandboxError
from agent.sandbox.backends.docker.engine import connect
from agent.sandbox.backends.docker.leftovers import remove_abandoned
from agent.sandbox.backends.docker.provision import remove_images
from agent.storage.paths import Home, is_locked, remove_tree
from agent.text.wording import count
from agent.tools.three_d.program_set import IMAGE_3D
from agent.workspace.checkpoints.store import read_journal

logger = logging.getLogger(__name__)


# A folder may only be on a disk that is not mounted now.
_GRACE_SECONDS = 30 * 86400


def prune_folders(home: Home, everything: bool) -> Iterator[str]:
    """Removes the state of folders that no longer exist, and yields a line for each.

    With `everything`, it also removes what can be built or installed again.
    """
    for folder in sorted(home.environments.glob("*/")):
        workspace = _workspace_of(folder)
        may_hold_work = any(home.subagent_copies(Path(workspace)).glob("*"))
        if any(map(is_locked, folder.glob("env-*/lock"))) or (
            os.path.isdir(workspace) and (may_hold_work or not everything)
        ):
            continue
        remove_tree(folder)
        yield f"Removed the set-up and package caches of {workspace or folder}."
    for folder in sorted(home.checkpoints.glob("*/")):
        try:
            journal = read_journal(folder)
            if (
                journal
                and not os.path.isdir(journal.workspace)
                and "\ufffd" not in journal.workspace
                and (everything or time.time() - folder.stat().st_mtime > _GRACE_SECONDS)
            ):
                remove_tree(folder)
                yield f"Removed the checkpoints of {journal.workspace}, which no longer exists."
        except AgentError as error:
            logger.warning("Keeping the checkpoints in %s: %s", folder, error)


def prune_docker(kind: str, everything: bool) -> Iterator[str]:
    try:
        client = connect(kind)
    except SandboxError as error:
        yield f"Containers and images were not looked at. {error}"
        return
    if removed := remove_abandoned(client):
        yield f"Removed {count(removed, 'abandoned container')}."
    yield from (
        f"Removed the image {tag}." for tag in remove_images(client, everything, [IMAGE_3D])
    )


def _workspace_of(folder: Path) -> str:
    with contextlib.suppress(OSError):
        return os.fsdecode((folder / "workspace").read_bytes())
    return ""
