"""Copies installed packages from one working tree to another. All of it blocks.

Installers write the project's path into scripts, links and editable installs. In the copy those
name the other tree, or its tests would run the first one's code.
"""

import os
import re
import shutil
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from agent.storage.paths import remove_tree
from agent.workspace.files import read_within
from agent.workspace.owner import give_to_owner_of

_MAX_SCRIPT_BYTES = 2**20
_NAMES_THE_PROJECT = re.compile(
    r"((\.local/)?bin|(.*/)?\.bin)/[^/]+|pyvenv\.cfg|\.modules\.yaml|\.pnpm-workspace-state[^/]*"
    r"|.*/site-packages/([^/]*(\.pth|\.egg-link|editable[^/]*\.py)|[^/]+/direct_url\.json)"
)


@dataclass(frozen=True)
class Relocation:
    old: Path
    new: Path
    """The roots of the two working trees."""

    def copy(self, source: Path, target: Path, skip: Collection[Path] = ()) -> None:
        """Copies a folder whole or not at all, in place of an empty one."""
        staged, skipped = target.with_name(f"{target.name}.kimi-agent-tmp"), set(map(str, skip))

        def left_out(folder: str, names: list[str]) -> list[str]:
            paths = {name: os.path.join(folder, name) for name in names}
            return [name for name, path in paths.items() if path in skipped or _is_special(path)]

        first_copies: dict[tuple[int, int], str] = {}

        def copy_once(path: str, place: str) -> None:
            """Keeps hard links within the copy. Without them, uv's cache doubles."""
            status = os.lstat(path)
            first = first_copies.setdefault((status.st_dev, status.st_ino), place)
            if first == place:
                shutil.copy2(path, place)
            else:
                os.link(first, place)

        remove_tree(staged)
        try:
            shutil.copytree(source, staged, symlinks=True, ignore=left_out, copy_function=copy_once)
            for parent, folders, files in os.walk(staged):
                for name in (*folders, *files):
                    self._mend(os.path.join(parent, name), str(staged))
            give_to_owner_of(self.new, staged)
            staged.rename(target)
        finally:
            remove_tree(staged)

    def _mend(self, path: str, folder: str) -> None:
        if os.path.islink(path):
            if (leads_to := Path(os.readlink(path))).is_relative_to(self.old):
                os.unlink(path)
                os.symlink(self.new / leads_to.relative_to(self.old), path)
        elif _NAMES_THE_PROJECT.fullmatch(path.removeprefix(f"{folder}/")):
            data = read_within(Path(path), Path(folder), _MAX_SCRIPT_BYTES) or b""
            is_text = len(data) < _MAX_SCRIPT_BYTES and b"\0" not in data
            if is_text and (moved := self._moved(data)) != data:
                mode = os.stat(path).st_mode
                os.unlink(path)
                Path(path).write_bytes(moved)
                os.chmod(path, mode)

    def _moved(self, text: bytes) -> bytes:
        old, new = os.fsencode(self.old), os.fsencode(self.new)
        spellings = {old: new, quote(old).encode(): quote(new).encode()}
        whole_path = rb"(?<![\w.-])(%s)(?![\w.-])" % b"|".join(map(re.escape, spellings))
        return re.sub(whole_path, lambda found: spellings[found[1]], text)


def _is_special(path: str) -> bool:
    return not (os.path.isfile(path) or os.path.isdir(path) or os.path.islink(path))
