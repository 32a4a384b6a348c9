"""Loads all that a session may need, so that an upgrade cannot mix old modules with new."""

import functools
import importlib
import logging
from pathlib import Path

import agent

logger = logging.getLogger(__name__)

# Everything else is loaded, so a folder that is added or moved cannot be missed.
NOT_PRELOADED = (
    # A worker never runs these.
    "agent.__main__",
    "agent.acp",
    "agent.api",
    "agent.blender_addon",
    "agent.cli",
    "agent.daemon.__main__",
    "agent.fix",
    "agent.scene",
    "agent.tui",
    "agent.worker",
    # These run in other processes.
    "agent.model.local.server",
    "agent.sandbox.confined.confine",
    "agent.sandbox.confined.linux",
    "agent.sandbox.confined.macos",
    "agent.sandbox.guest",
    "agent.tools.documents.parsers",
    "agent.tools.browser.driver",
    "agent.tools.git.scratch",
    "agent.tools.office.render",
    # Their libraries take seconds to load, and most sessions never need them.
    "agent.mcp.connection",
    "agent.mcp.resources",
    "agent.mcp.results",
    "agent.model.transports.litellm",
    "agent.model.local.convert",
)


def modules_to_preload() -> list[str]:
    root, names = Path(agent.__path__[0]), []
    for path in sorted(root.rglob("*.py")):
        name = ".".join(path.relative_to(root.parent).with_suffix("").parts)
        if not any(f"{name}.".startswith(f"{skipped}.") for skipped in NOT_PRELOADED):
            names.append(name.removesuffix(".__init__"))
    return names


@functools.cache
def preload() -> None:
    for name in modules_to_preload():
        try:
            importlib.import_module(name)
        except ImportError as error:
            logger.warning("Cannot preload %s: %s", name, error)
