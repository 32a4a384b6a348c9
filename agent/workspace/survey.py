"""Finds what in a workspace needs a mount of its own, or bears on its set-up."""

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from agent.workspace.ignore.folders import (
    GIT,
    MARKERS,
    can_be_rebuilt,
    holds_dependencies,
    is_git_folder,
)
from agent.workspace.ignore.patterns import matcher, named_outright, restricts_whole_path
from agent.workspace.ignore.secrets import is_never_secret
from agent.workspace.project.manifests import is_lock_file

if TYPE_CHECKING:
    from agent.workspace.watch import FolderWatch

logger = logging.getLogger(__name__)

# Some disks keep time so coarsely that a second change within this leaves the same stamp.
_COARSEST_CLOCK_NS = 2 * 10**9


@dataclass
class Survey:
    """What a walk through the workspace found."""

    git_markers: list[Path] = field(default_factory=list)
    bare_repositories: list[Path] = field(default_factory=list)
    dependency_folders: list[Path] = field(default_factory=list)
    secrets: list[Path] = field(default_factory=list)
    lock_files: list[Path] = field(default_factory=list)
    """These include manifests, and are looked for only on request."""

    def extend(self, other: "Survey") -> None:
        for name, paths in vars(other).items():
            getattr(self, name).extend(paths)


class _Folder(NamedTuple):
    path: str
    prefix: str
    """Its path from the workspace or the mount, as patterns see it."""
    secrets_only: bool
    """It lies in a mount, or in a folder that a tool can make again."""


class Surveyor:
    """Walks the whole tree once, and after that only the folders that have changed."""

    def __init__(
        self,
        workspace: Path,
        secret_patterns: tuple[str, ...] = (),
        skip: tuple[Path, ...] = (),
        lock_files: bool = False,
        mounts: tuple[Path, ...] = (),
        beside: tuple[Path, ...] = (),
    ) -> None:
        """`beside` holds folders that are not walked, but into which a secret's link may lead."""
        self._folders = (workspace, *beside)
        self._workspace, self._patterns, self._lock_files = workspace, secret_patterns, lock_files
        outside = [path for path in mounts if not path.is_relative_to(workspace)]
        self._mounts = outside if secret_patterns else []
        self._skipped = {str(path) for path in (*skip, workspace, *self._mounts)}
        self._matches = matcher(secret_patterns) if secret_patterns else None
        self._lock = threading.Lock()
        self._watch: FolderWatch | None = None
        self._walked: dict[str, tuple[_Folder, set[str]]] = {}
        """Each folder that was walked, with the subfolders that were walked from it."""
        self._found: dict[str, Survey] = {}
        self._stamps: dict[str, tuple[int, ...] | None] = {}
        """The stamps of the folders that are not watched.

        One with None is always looked at again.
        """

    def watch(self) -> None:
        """Starts to watch for changes, and must come before the first survey.

        Without it, each survey asks every folder for its stamp.
        """
        from agent.workspace.watch import FolderWatch

        try:
            self._watch = FolderWatch()
        except OSError as error:
            logger.info("Cannot watch the workspace, so each call checks every folder: %s", error)

    def close(self) -> None:
        with self._lock:
            self._stop_watching()

    def survey(self, most_folders: int | None = None) -> Survey:
        """Returns what the workspace holds now.

        `most_folders` stops it early, with the nearest done.
        """
        with self._lock:
            pending = deque(self._changed())
            try:
                while pending and len(self._walked) != most_folders:
                    pending += self._walk(pending.popleft())
            except OSError:  # What was still to do must not be forgotten.
                self._forget(list(self._walked))
                raise
            found = Survey()
            for part in self._found.values():
                found.extend(part)
        found.secrets = self._real_secrets(found.secrets)
        return found

    def _real_secrets(self, named: list[Path]) -> list[Path]:
        named += named_outright(self._patterns, self._workspace)
        named += [
            path
            for path in self._mounts
            if self._is_secret(_Folder(str(path.parent), "", True), path.name, path.is_dir())
        ]
        real = {Path(os.path.realpath(path)) for path in named}
        roots = (*self._folders, *self._mounts)
        return [
            path
            for path in sorted(real)
            if any(map(path.is_relative_to, roots))
            and not any(folder.is_relative_to(path) for folder in self._folders)
            and os.path.exists(path)
        ]

    def _changed(self) -> list[_Folder]:
        changes = self._watch.changes() if self._watch else set()
        if changes is None:
            logger.info("Some changes went unheard, so the whole workspace is walked again")
            self._forget(list(self._walked))
        stale = {path for path, was in self._stamps.items() if not was or was != _stamp(path)}
        for path, name, is_folder in changes or ():
            if is_folder:  # It may be another folder under the same name.
                self._forget([os.path.join(path, name)])
            if path in self._walked and (is_folder or self._matters(self._walked[path][0], name)):
                stale.add(path)
        roots = [_Folder(str(self._workspace), "", False)]
        roots += [_Folder(str(path), "", True) for path in self._mounts]
        changed = [self._walked[path][0] for path in sorted(stale) if path in self._walked]
        return [root for root in roots if root.path not in self._walked] + changed

    def _matters(self, folder: _Folder, name: str) -> bool:
        return (
            name in MARKERS
            or self._is_secret(folder, name, False)
            or self._is_secret(folder, name, True)  # It may be a link to a folder.
            or (self._lock_files and is_lock_file(folder.prefix + name))
        )

    def _walk(self, folder: _Folder) -> list[_Folder]:
        """Looks at one folder, and returns the subfolders that are still to do."""
        if folder.prefix:  # Its parent may have turned out, just now, to be something else.
            _, siblings = self._walked.get(os.path.dirname(folder.path), (None, set()))
            if folder.path not in siblings:
                return []
        self._listen_to(folder.path)
        found, children = self._look_at(folder)
        paths = {child.path for child in children}
        self._forget(self._walked.get(folder.path, (None, set()))[1] - paths)
        self._walked[folder.path] = (folder, paths)
        self._found.pop(folder.path, None)
        if any(vars(found).values()):
            self._found[folder.path] = found
        return [child for child in children if self._walked.get(child.path, (None,))[0] != child]

    def _look_at(self, folder: _Folder) -> tuple[Survey, list[_Folder]]:
        path, prefix, secrets_only = folder
        found, children = Survey(), []
        try:
            os.stat(f"{path}/.")  # Listing a folder and entering it are separate rights.
            with os.scandir(path) as scan:
                entries = {entry.name: entry for entry in scan}
        except (FileNotFoundError, NotADirectoryError):  # It went, or a file is mounted.
            return found, []
        except OSError as error:  # It may hold a secret, and a command could make it readable.
            logger.debug("Cannot list %s: %s", path, error.strerror)
            if self._matches and path == str(self._workspace):
                raise
            return Survey(secrets=[Path(path)] if self._matches else []), []
        name = os.path.basename(path)
        if prefix and not secrets_only:
            if holds_dependencies(name, entries):
                found.dependency_folders.append(Path(path))
            elif is_git_folder(entries):
                found.bare_repositories.append(Path(path))
            secrets_only = can_be_rebuilt(name, entries) or is_git_folder(entries)
        if entries.pop(GIT, None) and not secrets_only:
            found.git_markers.append(Path(path, GIT))
        if secrets_only and not self._matches:
            return found, []
        for name, entry in entries.items():
            is_folder = entry.is_dir(follow_symlinks=False)
            leads_to_folder = is_folder or (entry.is_symlink() and os.path.isdir(entry.path))
            if self._matches and self._is_secret(folder, name, leads_to_folder):
                found.secrets.append(Path(entry.path))
            elif is_folder and entry.path not in self._skipped:
                children.append(_Folder(entry.path, f"{prefix}{name}/", secrets_only))
            elif self._lock_files and not secrets_only and is_lock_file(prefix + name):
                found.lock_files.append(Path(entry.path))
        return found, children

    def _is_secret(self, folder: _Folder, name: str, is_folder: bool) -> bool:
        if not self._matches or is_never_secret(folder.path, name):
            return False
        if is_folder:
            name += "/"
        if not self._mounts or f"{folder.path}/".startswith(f"{self._workspace}/"):
            return self._matches(folder.prefix + name)
        whole = os.path.join(folder.path, name)
        if f"{self._workspace}/".startswith(whole) and is_folder:
            return False
        return self._matches(folder.prefix + name) or restricts_whole_path(self._patterns, whole)

    def _listen_to(self, path: str) -> None:
        """Watches or stamps a folder.

        That comes before its listing, so that no change is missed.
        """
        stamp = _stamp(path)
        try:
            if stamp and self._watch and self._watch.add(path, stamp[0]):
                self._stamps.pop(path, None)
                return
        except OSError:  # Watches have run out. The user's other programs need them too.
            logger.warning("inotify's watches have run out, so each call checks every folder")
            self._stop_watching()
        is_settled = stamp and time.time_ns() - stamp[-1] > _COARSEST_CLOCK_NS
        self._stamps[path] = stamp if is_settled else None

    def _stop_watching(self) -> None:
        if self._watch:
            self._watch.close()
            self._watch, self._stamps = None, dict.fromkeys(self._walked)

    def _forget(self, paths: Iterable[str]) -> None:
        pending = list(paths)
        while pending:
            path = pending.pop()
            pending += self._walked.pop(path, (None, ()))[1]
            self._found.pop(path, None)
            self._stamps.pop(path, None)


def survey(
    workspace: Path,
    secret_patterns: tuple[str, ...] = (),
    skip: tuple[Path, ...] = (),
    lock_files: bool = False,
) -> Survey:
    return Surveyor(workspace, secret_patterns, skip, lock_files).survey()


def _stamp(path: str) -> tuple[int, ...] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino, status.st_mtime_ns, status.st_ctime_ns
