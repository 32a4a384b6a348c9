"""A digest of the code and the issue that a task is run on. It blocks."""

import hashlib
import os
from collections.abc import Collection
from pathlib import Path

from agent.fix.batch.tasks import Task
from agent.fix.recheck import is_our_log
from agent.workspace.build_artefacts import BuildArtefacts
from agent.workspace.copies import stamps_of
from agent.workspace.git.checkout import Checkout
from agent.workspace.git.repository import find_repository


def inputs_digest(task: Task, leave_out: Collection[Path]) -> str:
    """It goes by content, so a fresh clone of the same code has the same digest."""
    root = Path(task.workspace)
    tracked = set(Checkout(root).names(".")) if find_repository(root) else set()
    artefacts = BuildArtefacts(root, root, tracked)
    ours = [path for path in leave_out if not root.is_relative_to(path)]
    digest = hashlib.sha256()
    for name in sorted(stamps_of(root)):
        path = root / name
        if not (artefacts.ignores(name) or any(map(path.is_relative_to, ours)) or is_our_log(path)):
            digest.update(os.fsencode(name) + b"\0" + _content(path))
    if task.issue_file:
        digest.update(_content(Path(os.path.realpath(task.issue_file))))
    return digest.hexdigest()


def _content(path: Path) -> bytes:
    try:
        if path.is_symlink():
            return b"link" + os.fsencode(os.readlink(path)) + b"\0"
        if not path.is_file():
            return b"none"
        with path.open("rb") as file:
            kind = b"prog" if path.stat().st_mode & 0o100 else b"file"
            return kind + hashlib.file_digest(file, "sha256").digest()
    except OSError:  # The task itself will say what is wrong with it.
        return b"none"
