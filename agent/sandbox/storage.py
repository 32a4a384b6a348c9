"""A project's lasting folders: cache/environments/FOLDER-HASH/.

`packages` holds download caches and `git` unfinished git work. Each `env-*` holds what one set-up
command installed for one image.
"""

import contextlib
import fcntl
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from agent.paths import Home, folder_key, is_locked, make_folder_for, remove_tree, unwritable
from agent.sandbox.spec import Storage

_ENVIRONMENTS_KEPT = 3


class Environment:
    def __init__(
        self, home: Home, workspace: Path, backend_identity: str, setup: str | None
    ) -> None:
        self._workspace = workspace
        self.project_folder = project = home.environments / folder_key(workspace)
        key = hashlib.sha256(f"{backend_identity}\0{setup}".encode()).hexdigest()[:16]
        self.folder = project / f"env-{key}"
        self.products = self.folder / "products"
        """What set-up added to the workspace, if it ran on a copy."""
        dependencies = self.folder / "dependencies" if setup else None
        self.storage = Storage(
            self.folder / "home", project / "packages", project / "git", dependencies
        )

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Keeps the folders from being pruned."""
        try:
            self.project_folder.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            self.folder.mkdir(parents=True, exist_ok=True)
            (self.project_folder / "workspace").write_bytes(os.fsencode(self._workspace))
            self._make_folders()
            lock = open(self.folder / "lock", "w")  # noqa: SIM115
        except OSError as error:
            raise unwritable(self.folder, error) from None
        with lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
            self._lock = lock
            yield

    def used_by_others(self) -> bool:
        fcntl.flock(self._lock, fcntl.LOCK_UN)
        try:
            return any(map(is_locked, self.project_folder.glob("env-*/lock")))
        finally:
            fcntl.flock(self._lock, fcntl.LOCK_SH)

    def is_set_up_for(self, digest: str) -> bool:
        with contextlib.suppress(OSError, ValueError):
            done_for, *filled = (self.folder / "done").read_text().split()
            return done_for == digest and self._filled().issuperset(filled)
        return False

    def clear(self) -> None:
        """Start from nothing, unless another session would lose its packages."""
        (self.folder / "done").unlink(missing_ok=True)
        remove_tree(self.products)
        if not self.used_by_others():
            for folder in (self.storage.home, *self.folder.glob("dependencies/*/")):
                remove_tree(folder)
            self._make_folders()

    def mark_set_up(self, digest: str) -> None:
        (self.folder / "done").write_text(" ".join([digest, *self._filled()]))
        locks = sorted(self.project_folder.glob("env-*/lock"), key=os.path.getmtime, reverse=True)
        for lock in locks[_ENVIRONMENTS_KEPT:]:
            if not is_locked(lock):
                remove_tree(lock.parent)

    def _filled(self) -> set[str]:
        """The dependency folders that hold something. `git clean -x` empties them."""
        return {
            f.name for f in self.folder.glob("dependencies/*/") if f.is_dir() and any(f.iterdir())
        }

    def _make_folders(self) -> None:
        for folder in (self.storage.home, self.storage.packages, self.storage.git):
            make_folder_for(self._workspace, folder)


def unfinished_git_note(git_folder: Path, session: str) -> Path:
    """Beside the private git folders, where the sandbox cannot reach it."""
    return git_folder.with_name(f"git-{session}")
