"""Reading a workspace's files on the host."""

import os
import stat
from pathlib import Path


def is_secret(path: Path, workspace: Path, secrets: tuple[str, ...]) -> bool:
    """Wherever its links lead. A command can make one to a file that it cannot read itself."""
    real = Path(os.path.realpath(path))
    if not real.is_relative_to(workspace):
        return real.suffix != ".md" and path.is_relative_to(workspace)
    if not secrets:
        return False
    from agent.workspace.ignore import IgnoreRules

    rules = IgnoreRules().extended("\n".join(secrets).encode())
    return rules.ignores(str(real.relative_to(workspace)))


def read_within(path: Path, folder: Path, max_bytes: int) -> bytes | None:
    """The start of a regular file, unless it is missing or a link leads out of `folder`."""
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
