"""Noticing that a project's dependencies have changed."""

import hashlib
import os
from pathlib import Path

from agent.workspace.files import read_within
from agent.workspace.survey import survey


def lock_digest(workspace: Path, skip: tuple[Path, ...]) -> str:
    digest = hashlib.sha256()
    for path in sorted(survey(workspace, skip=skip, lock_files=True).lock_files):
        content = read_within(path, workspace, 2**26) or b""
        digest.update(
            b"%s\0%d\0%s" % (os.fsencode(path.relative_to(workspace)), len(content), content)
        )
    return digest.hexdigest()
