"""Naming and finding stored sessions: sessions/FOLDER-HASH/ID.jsonl."""

import os
import time
from pathlib import Path

from agent.errors import UsageError
from agent.storage.log import SessionLog, read_header
from agent.storage.overview import last_used
from agent.storage.paths import folder_key, is_locked
from agent.storage.renames import follow_rename
from agent.text.escaping import well_formed
from agent.text.wording import shorten


class SessionStore:
    def __init__(self, root: Path, workspace: Path) -> None:
        self._root = root
        self._workspace = workspace
        self._folder = root / folder_key(workspace)
        follow_rename(root.parent, workspace)

    def new_path(self, session_id: str | None = None) -> Path:
        follow_rename(self._root.parent, self._workspace, claim=True)
        return self._folder / f"{session_id or new_id()}.jsonl"

    def choose(self, resume: str | None, latest: bool) -> Path | None:
        """Returns the log that --resume or --continue means, or None for a new session."""
        if resume is not None and latest:
            raise UsageError("--continue and --resume each choose a session. Give only one.")
        if resume is None:
            return self._latest() if latest else None
        path = self.find(resume)
        began_in = read_header(path).workspace
        # A folder that has gone was probably moved here.
        is_ours = path.parent == self._folder or began_in == well_formed(str(self._workspace))
        if not is_ours and os.path.isdir(began_in):
            raise UsageError(f"Session {path.stem} belongs to {began_in}. Resume it there.")
        return path

    def find(self, session_id: str) -> Path:
        """Finds a session's log by its id, or by a prefix that only one id has."""
        matches = [p for p in self._root.glob("*/*.jsonl") if p.stem.startswith(session_id)]
        if len(matches) != 1 or not session_id:
            problem = "Several sessions begin with" if matches else "There is no session"
            recent = ", ".join(path.stem for path in sorted(self._folder.glob("*.jsonl"))[-5:])
            remedy = f"This folder's latest: {recent}." if recent else "This folder has none."
            raise UsageError(f"{problem} {shorten(session_id, 60)!r}. {remedy}")
        return matches[0]

    def open_if_stored(self, session_id: str) -> SessionLog | None:
        path = self.stored(session_id)
        return SessionLog.open(path) if path else None

    def in_use(self, session_id: str) -> bool:
        path = self.stored(session_id)
        return path is not None and is_locked(path)

    def stored(self, session_id: str) -> Path | None:
        return next(self._root.glob(f"*/{session_id}.jsonl"), None)

    def _latest(self) -> Path:
        paths = list(self._folder.glob("*.jsonl"))
        if not paths:
            raise UsageError(
                f"There is no session to continue in {self._workspace}. "
                "Leave out --continue, or name one with --resume ID."
            )
        return max(paths, key=lambda path: (last_used(path), path.name))


def new_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
