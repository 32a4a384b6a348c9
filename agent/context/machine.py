"""What the model is told of the machine that its commands run on. It is cached for each image."""

import contextlib
import hashlib
import logging
import os
import time
from pathlib import Path

import msgspec

from agent.errors import AgentError
from agent.sandbox.channel import guest_source
from agent.sandbox.mounts import STORAGE
from agent.sandbox.sandbox import Refused, Sandbox
from agent.storage.paths import write_private

logger = logging.getLogger(__name__)

_FORMAT_VERSION = 1
_SECONDS = 10


class _Inventory(msgspec.Struct):
    system: str
    languages: list[str]
    managers: list[str]
    stamp: str = ""


async def machine_facts(sandbox: Sandbox, cache: Path) -> dict[str, str]:
    """Waits for the sandbox only if the cache has no answer."""
    name = hashlib.sha256(os.fsencode(sandbox.backend.identity)).hexdigest()[:16]
    path, stamp = cache / f"machines-{_FORMAT_VERSION}" / f"{name}.json", _stamp(sandbox)
    with contextlib.suppress(OSError, ValueError):
        if (cached := msgspec.json.decode(path.read_bytes(), type=_Inventory)).stamp == stamp:
            return _as_facts(cached)
    try:
        found = msgspec.structs.replace(await _take_inventory(sandbox), stamp=stamp)
    except (AgentError, Refused, ValueError) as error:  # The turn reports a sandbox that fails.
        logger.warning("The model is not told of the machine: %s", error)
        return {}
    with contextlib.suppress(AgentError):
        write_private(path, msgspec.json.encode(found), durable=False)
    return _as_facts(found)


async def _take_inventory(sandbox: Sandbox) -> _Inventory:
    await sandbox.ready()
    # What lies there is the project's, and must not run before anyone has approved a command.
    shunned = map(str, (*sandbox.spec.folders, STORAGE))
    argv = [sandbox.python, "-I", "-S", "-c", guest_source("inventory"), *shunned]
    return msgspec.json.decode((await sandbox.run(argv, _SECONDS, 4000)).data, type=_Inventory)


def _stamp(sandbox: Sandbox) -> str:
    """An image never changes, but the host's programs do. Version managers show no sign of it."""
    if sandbox.backend.name in ("docker", "podman"):
        return ""
    folders = [(f, os.path.getmtime(f)) for f in os.get_exec_path() if os.path.isdir(f)]
    return hashlib.sha256(ascii([time.strftime("%F"), folders]).encode()).hexdigest()


def _as_facts(found: _Inventory) -> dict[str, str]:
    return {
        "System": found.system,
        "Languages": ", ".join(found.languages) or "none found",
        "Package tools": ", ".join(found.managers) or "none found",
    }
