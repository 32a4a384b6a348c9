"""Reads the files in which a project lists its MCP servers."""

import os
from pathlib import Path

from agent.workspace.files import read_within

MAX_BYTES = 2**20
NAMES = (".mcp.json", ".kimi-code/mcp.json", ".kimi-agent/mcp.json")


def read_mcp_files(workspace: Path) -> tuple[tuple[str, bytes], ...]:
    """Returns each such file, unparsed. Until it is trusted, nothing in it may matter."""
    present = (name for name in NAMES if os.path.lexists(workspace / name))
    found = ((name, read_within(workspace / name, workspace, MAX_BYTES + 1)) for name in present)
    return tuple((name, data) for name, data in found if data)
