"""Reads a workspace's files on the host, and finds the folders around it."""

import itertools
import os
import stat
from pathlib import Path


def folders_above(workspace: Path) -> list[Path]:
    """Returns the folders above the workspace, from the root of the outermost repository down."""
    # A repository of dotfiles has nothing to do with a project below it.
    home = Path(os.path.realpath(Path.home()))
    above = [folder for folder in reversed(workspace.parents) if not home.is_relative_to(folder)]
    return list(itertools.dropwhile(lambda folder: not os.path.lexists(folder / ".git"), above))


def is_real(path: Path) -> bool:
    """Whether a path exists and holds no link. A mount follows links, which may lead anywhere."""
    return os.path.realpath(path) == str(path) and os.path.exists(path)


def xdg_config_home() -> Path:
    """Returns the folder in which git, pip and uv look for the user's settings, on macOS too."""
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def read_within(path: Path, folder: Path, max_bytes: int) -> bytes | None:
    """Returns the start of a regular file, or None. No link may lead out of `folder`."""
    try:
        real = path.resolve()
    except (OSError, RuntimeError):  # RuntimeError: a loop of links
        return None
    return read_regular(real, max_bytes) if real.is_relative_to(folder) else None


def read_regular(path: Path | str, max_bytes: int, parent: int | None = None) -> bytes | None:
    """Returns the start of a regular file that is no link, or None.

    `parent` is the descriptor of the folder that a relative path starts from.
    """
    try:
        # Non-blocking, or a named pipe would hang us.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW, dir_fd=parent)
    except OSError:
        return None
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            return None
        with open(descriptor, "rb", closefd=False) as file:
            # Making room for `max_bytes` would cost more than reading a small file.
            data = file.read(min(status.st_size + 1, max_bytes))
            return data + file.read(max_bytes - len(data)) if len(data) > status.st_size else data
    finally:
        os.close(descriptor)


def seen_from(top: Path, folder: Path) -> str:
    """Returns what comes before a path in `folder` to make it one from `top`, as in "a/b/"."""
    return "".join(f"{part}/" for part in folder.relative_to(top).parts)
