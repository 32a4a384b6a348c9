"""Noticing that a project's dependencies have changed."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from agent.workspace.files import read_within
from agent.workspace.survey import survey


def lock_digest(workspace: Path, skip: tuple[Path, ...], further: Iterable[str] = ()) -> str:
    digest = hashlib.sha256()
    found = survey(workspace, skip=skip, lock_files=True).lock_files
    for path in sorted({*found, *(workspace / name for name in further)}):
        content = read_within(path, workspace, 2**26) or b""
        digest.update(
            b"%s\0%d\0%s" % (os.fsencode(path.relative_to(workspace)), len(content), content)
        )
    return digest.hexdigest()
