"""Finding what in a workspace needs a mount of its own, or bears on its set-up."""

import functools
import os
import re
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from agent.workspace.kinds import can_be_rebuilt, holds_dependencies

# Without secrets to find, a huge workspace is surveyed only this far, nearest folders first.
_MAX_FOLDERS = 20_000
_LOCK_FILE = re.compile(
    r".*[.-]lock(b|\.json|\.yaml|\.toml)?|(.*-)?(requirements|constraints).*\.(txt|in)|pylock\..*"
    r"|pyproject\.toml|setup\.(py|cfg)|Pipfile|package\.json|npm-shrinkwrap\.json"
    r"|go\.(mod|sum|work)|Cargo\.toml|Gemfile|pom\.xml|build\.gradle(\.kts)?"
    r"|pnpm-workspace\.yaml|\.npmrc|\.yarnrc(\.yml)?|uv\.toml|tox\.(ini|toml)|noxfile\.py"
)


@dataclass
class Survey:
    git_markers: list[Path] = field(default_factory=list)
    dependency_folders: list[Path] = field(default_factory=list)
    secrets: list[Path] = field(default_factory=list)
    lock_files: list[Path] = field(default_factory=list)
    """Manifests too. Only looked for on request."""


def survey(
    workspace: Path,
    secret_patterns: tuple[str, ...] = (),
    skip: tuple[Path, ...] = (),
    lock_files: bool = False,
) -> Survey:
    found = Survey()
    is_secret = _matcher(secret_patterns)
    skipped = set(map(str, skip))
    pending, visited = deque([(str(workspace), "")]), 0
    while pending and (is_secret or visited < _MAX_FOLDERS):
        (folder, prefix), visited = pending.popleft(), visited + 1
        try:
            with os.scandir(folder) as scan:
                entries = {entry.name: entry for entry in scan}
        except OSError:
            continue
        name = os.path.basename(folder)
        if prefix and can_be_rebuilt(name, entries):
            found.dependency_folders += [Path(folder)] if holds_dependencies(name, entries) else []
            continue
        if entries.pop(".git", None):
            found.git_markers.append(Path(folder, ".git"))
        for name, entry in entries.items():
            is_folder = entry.is_dir(follow_symlinks=False)
            if is_secret and is_secret(prefix + name + "/" * is_folder):
                found.secrets.append(Path(os.path.realpath(entry.path)))
            elif is_folder and entry.path not in skipped:
                pending.append((entry.path, f"{prefix}{name}/"))
            elif lock_files and is_lock_file(prefix + name):
                found.lock_files.append(Path(entry.path))
    found.secrets = [path for path in found.secrets if workspace in path.parents and path.exists()]
    return found


def is_lock_file(path: str) -> bool:
    """Or a manifest, or a package manager's settings."""
    folder, _, name = path.rpartition("/")
    return folder.rpartition("/")[2] == "requirements" or bool(_LOCK_FILE.fullmatch(name))


@functools.cache
def _matcher(patterns: tuple[str, ...]) -> Callable[[str], bool] | None:
    if not patterns:
        return None
    from agent.workspace.ignore import IgnoreRules

    # Cached, since a workspace with secrets is surveyed before every call.
    return functools.cache(IgnoreRules().extended("\n".join(patterns).encode()).ignores)
