"""What a checkpoint leaves out. A name is judged when first seen, and the verdict stands."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

from agent.workspace.files import read_within
from agent.workspace.kinds import CACHE_FOLDERS, can_be_rebuilt
from agent.workspace.repository import inherited_files

GIT_METADATA = "git metadata"
CACHE = "cache"
OVERSIZED = "oversized"

_IGNORED_FOLDER_ENTRIES = 2000
_IGNORED_FOLDER_BYTES = 50 * 2**20
_MAX_DEPTH = 100
_MAX_ENTRIES = 500_000
# A saved file that grows past the limit stays saved up to this many times it, or undo could not
# take the growth back.
_GROWTH_FACTOR = 10


@dataclass
class Coverage:
    workspace: Path
    private_folders: tuple[Path, ...]
    max_file_bytes: int
    bytes_left: int
    """For new content in this one checkpoint."""
    entries_seen: int = 0

    def skip_file(self, size: int, saved_before: bool) -> str | None:
        if size > self.max_file_bytes * (_GROWTH_FACTOR if saved_before else 1):
            return OVERSIZED
        if size > self.bytes_left and not saved_before:
            return "past the size cap"
        self.bytes_left -= size
        return None

    def skip_folder(self, relative: str, children: list[str]) -> str | None:
        path = self.workspace / relative
        if path in self.private_folders or path.name in CACHE_FOLDERS:
            return CACHE
        if can_be_rebuilt(path.name, children):
            return "dependencies or build output"
        if relative.count("/") > _MAX_DEPTH or self.entries_seen > _MAX_ENTRIES:
            return "too deep, or past 500,000 files"
        if _is_bulky(path) and self._is_ignored(relative):
            return "ignored by git, and large"
        return None

    def _is_ignored(self, relative: str) -> bool:
        from agent.workspace.ignore import IgnoreRules

        def content(path: Path) -> bytes:
            return read_within(path, path.parent, 2**20) or b""

        rules = IgnoreRules().extended(content(self.workspace / ".git/info/exclude"))
        for path in inherited_files(self.workspace, ".gitignore"):
            rules = rules.extended(
                content(path), above=f"{self.workspace.relative_to(path.parent)}/"
            )
        parts = relative.split("/")
        for depth in range(len(parts)):
            below = "".join(f"{part}/" for part in parts[:depth])
            rules = rules.extended(content(self.workspace / below / ".gitignore"), below=below)
        return rules.ignores(f"{relative}/")


def _is_bulky(folder: Path) -> bool:
    entries, size, pending = 0, 0, [str(folder)]
    while pending:
        with contextlib.suppress(OSError), os.scandir(pending.pop()) as children:
            for child in children:
                entries += 1
                if child.is_dir(follow_symlinks=False):
                    pending.append(child.path)
                else:
                    size += child.stat(follow_symlinks=False).st_size
                if entries > _IGNORED_FOLDER_ENTRIES or size > _IGNORED_FOLDER_BYTES:
                    return True
    return False
