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
        if not real.is_relative_to(folder):
            return None
        # Non-blocking, or a named pipe would hang us.
        descriptor = os.open(real, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    except (OSError, RuntimeError):  # RuntimeError: a loop of links
        return None
    try:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            return None
        with open(descriptor, "rb", closefd=False) as file:
            return file.read(max_bytes)
    finally:
        os.close(descriptor)
