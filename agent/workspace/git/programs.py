"""Says where the host looks for git, and for what git runs, such as ssh and gpg."""

import os
from collections.abc import Iterable
from pathlib import Path

_writable: set[Path] = set()


def run_nothing_from(folders: Iterable[Path]) -> None:
    """Names folders that a sandbox can write to. That holds for the rest of this process."""
    global _writable  # Other threads may be reading the old set.
    _writable = _writable.union(folders)


def program_path() -> str:
    """Returns the user's PATH, without the folders in which a command could plant a program."""
    return os.pathsep.join(filter(_is_safe, os.get_exec_path()))


def _is_safe(folder: str) -> bool:
    starts = tuple(f"{writable}/" for writable in _writable)
    spellings = (folder, os.path.realpath(folder))
    return os.path.isabs(folder) and not any(f"{path}/".startswith(starts) for path in spellings)
