"""Where people keep the files that they write for agents."""

import os
from pathlib import Path

from agent.storage.paths import Home
from agent.workspace.host_path import links_on_the_way

PROJECT_FOLDERS = (".kimi-agent", ".agents", ".kimi-code", ".claude")


def other_agents_folders(home: Home, workspace: Path) -> list[Path]:
    """Returns the user's folders for other agents, but none that this agent could have written."""
    return [folder for folder in home.other_agents if not passes_through(folder, workspace)]


def passes_through(path: Path, folder: Path) -> bool:
    """Whether a path ends in a folder, or follows a link that lies there."""
    places = (Path(os.path.realpath(path)), *(link.parent for link in links_on_the_way(path)))
    return any(place.is_relative_to(folder) for place in places)
