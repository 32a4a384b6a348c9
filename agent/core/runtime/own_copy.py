"""A subagent's own copy of the workspace, and the changes that it made there. All of it blocks."""

import contextlib
import fcntl
import json
import os
import shlex
import tempfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from agent.errors import UsageError
from agent.sandbox.mounts import protected_paths
from agent.sandbox.sandbox import MAX_FILE_BYTES
from agent.sandbox.spec import SandboxSpec
from agent.storage.paths import Home, make_private_folder, remove_tree, write_private
from agent.storage.sessions import new_id
from agent.text.wording import count, name_paths
from agent.workspace import copies
from agent.workspace.build_artefacts import BuildArtefacts
from agent.workspace.git.command import GitFailed
from agent.workspace.git.repository import find_repository
from agent.workspace.git.tracked import tracked_in
from agent.workspace.owner import give_to_owner_of
from agent.workspace.patch import Edit, Edits, make_patch, read_file
from agent.workspace.survey import survey


@dataclass
class CopyChanges:
    edits: Edits = field(default_factory=dict)
    too_large: list[str] = field(default_factory=list)
    artefacts: list[str] = field(default_factory=list)
    """What git ignores, or a build made. It goes with the copy."""


class OwnCopy:
    """It stays until its changes are merged or set aside, so that a kill loses none of them."""

    spec: SandboxSpec
    """The parent's sandbox, but on the copy."""

    def __init__(self, folder: Path, workspace: Path, home: Home) -> None:
        """Takes hold of a copy's folder. Raises BlockingIOError if a session has it."""
        self._folder, self._workspace, self._home = folder, workspace, home
        self._files, self._before = folder / "files", folder / "before"
        self._start_file = folder / "start.json"
        """It is there for as long as the copy may hold work that is nowhere else."""
        self._lock = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            os.close(self._lock)
            raise

    @classmethod
    def make(cls, workspace: Path, home: Home) -> "OwnCopy":
        make_private_folder(holder := home.subagent_copies(workspace))
        return cls(Path(tempfile.mkdtemp(prefix="subagent-", dir=holder)), workspace, home)

    def fill(self, parent: SandboxSpec) -> None:
        """Copies the parent's present files. Large ones are mounted read-only instead."""
        workspace, own = self._workspace, self._folder / "storage"
        assert parent.storage
        (own / "git").mkdir(parents=True)
        secrets = survey(workspace, parent.secrets, parent.private_folders).secrets
        hidden, mounted = [*parent.private_folders, *secrets], protected_paths(parent)
        mounted += tuple(copies.files_above(MAX_FILE_BYTES, workspace, [*hidden, *mounted]))
        not_copied = [*mounted, *(p for p in parent.extra_mounts if workspace in p.parents)]
        copies.copy_tree(workspace, self._files, [*hidden, *not_copied])
        give_to_owner_of(workspace, self._folder)
        stamps = copies.stamps_of(self._files)
        self._keep_starting_state(stamps.keys())
        start = {"stamps": stamps, "not_copied": list(map(str, not_copied))}
        write_private(self._start_file, json.dumps(start).encode(), durable=False)
        storage = replace(parent.storage, git=own / "git", layers=own, shared=True)
        self.spec = replace(parent, copy=self._files, storage=storage, protected=mounted)

    def changes(self, written: Collection[str] = ()) -> CopyChanges:
        """Returns what has changed. The sandbox must be closed by now.

        `written` names what the file tools wrote, which is never taken for a build artefact.
        """
        start, found = json.loads(self._start_file.read_bytes()), CopyChanges()
        stamps = {path: tuple(stamp) for path, stamp in start["stamps"].items()}
        not_copied = set(map(Path, start["not_copied"]))
        artefacts = BuildArtefacts(self._workspace, self._before, self._tracked())
        inside = (path for path in written if not os.path.isabs(path))
        for path in sorted(copies.touched_since(self._files, stamps).union(inside)):
            real = self._workspace / path
            if not not_copied.isdisjoint([real, *real.parents]):
                continue
            if path not in written and artefacts.ignores(path):
                found.artefacts.append(path)
            elif _is_too_large(self._files / path):
                found.too_large.append(path)
            else:
                old = read_file(self._before, path)
                if old is None and _still_has(real, stamps.get(path)):  # Its folder is ignored.
                    old = read_file(self._workspace, path)
                if (edit := Edit(old, read_file(self._files, path))).new == old:
                    continue
                if artefacts.holds(path, edit) and path not in written:
                    found.artefacts.append(path)
                else:
                    found.edits[path] = edit
        return found

    def settle(self, left: CopyChanges) -> str | None:
        """Saves what was not merged where it outlives the copy. Returns words for the user."""
        words = self._set_aside(left) if left.edits or left.too_large else None
        self._start_file.unlink()
        return words

    @property
    def may_hold_work(self) -> bool:
        return self._start_file.exists()

    def close(self) -> None:
        if not self.may_hold_work:
            remove_tree(self._folder)
        os.close(self._lock)

    def _set_aside(self, left: CopyChanges) -> str:
        workspace, folder = self._workspace, self._home.state / "unmerged" / new_id()
        make_private_folder(folder)
        repository = find_repository(workspace)
        root = repository.root if repository else workspace
        words = f"A subagent's changes to {name_paths([*left.edits, *left.too_large])} were not "
        words += "merged."
        if left.too_large:
            copies.copy_files(self._files, folder / "large", left.too_large)
            words += f" {count(len(left.too_large), 'large file')} can be found in {folder}/large."
        if left.edits:
            below = "".join(f"{name}/" for name in workspace.relative_to(root).parts)
            (patch := folder / "changes.patch").write_bytes(make_patch(left.edits, below))
            command = shlex.join(["git", "-C", str(root), "apply", str(patch)])
            words += f" Read the patch, and to take it, run: {command}"
        return words

    def _tracked(self) -> set[str]:
        return tracked_in(self._workspace)

    def _keep_starting_state(self, paths: Collection[str]) -> None:
        """Copies the files once more, for the merge, but not the folders that git ignores."""
        rules = [path for path in paths if os.path.basename(path) == ".gitignore"]
        copies.copy_files(self._files, self._before, rules)
        tracked = self._tracked()
        artefacts = BuildArtefacts(self._workspace, self._before, tracked)
        folders = {os.path.dirname(path) for path in paths} - {""}
        ignored = {folder for folder in folders if artefacts.ignores(f"{folder}/")}
        wanted = {path for path in paths if path in tracked or os.path.dirname(path) not in ignored}
        copies.copy_files(self._files, self._before, wanted.difference(rules))


def rescue_abandoned(workspace: Path, home: Home) -> Iterator[str]:
    """Sets aside the work in the copies that ended sessions left, and yields words for the user."""
    # A copy has `storage` only once its session holds the lock.
    for folder in sorted(p.parent for p in home.subagent_copies(workspace).glob("*/storage")):
        try:
            with contextlib.closing(OwnCopy(folder, workspace, home)) as copy:
                if copy.may_hold_work and (words := copy.settle(copy.changes())):
                    yield f"An earlier session was cut off. {words}"
        except (BlockingIOError, FileNotFoundError):  # Another session has it, or just had.
            continue
        except (OSError, ValueError, GitFailed, UsageError) as error:
            yield (
                f"Cannot save the work of an earlier session's subagent: {error}\nTake what you "
                f"want from {folder}/files, and then remove {folder}."
            )


def _still_has(path: Path, stamp: tuple[int, ...] | None) -> bool:
    """Whether a file has the time and the size that its copy began with."""
    with contextlib.suppress(OSError):
        status = path.lstat()
        return stamp is not None and (status.st_mtime_ns, status.st_size) == stamp[:2]
    return False


def _is_too_large(path: Path) -> bool:
    is_file = os.path.realpath(path) == str(path) and path.is_file()
    return is_file and path.stat().st_size > MAX_FILE_BYTES
