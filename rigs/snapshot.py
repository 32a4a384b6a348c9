"""A folder's exact state, to compare before and after."""

import os
from collections.abc import Collection
from pathlib import Path

Snapshot = dict[str, tuple[str, str | bytes | bool]]


def snapshot(folder: Path, skip: Collection[str] = ()) -> Snapshot:
    """Every name below a folder, with its mode and its bytes or target."""
    found: Snapshot = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name not in skip]
        for path in (Path(parent, name) for name in [*folders, *files] if name not in skip):
            content = os.readlink(path) if path.is_symlink() else path.is_dir() or path.read_bytes()
            found[str(path.relative_to(folder))] = (oct(path.lstat().st_mode), content)
    return found
