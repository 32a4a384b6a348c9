"""A subagent's own copy of the workspace, and the changes that it made there. All of it blocks."""

import os
import tempfile
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from agent.sandbox.mounts import protected_paths
from agent.sandbox.sandbox import MAX_FILE_BYTES
from agent.sandbox.spec import SandboxSpec
from agent.storage.paths import Home, make_private_folder, remove_tree
from agent.storage.sessions import new_id
from agent.workspace import copies
from agent.workspace.build_artefacts import BuildArtefacts
from agent.workspace.git.repository import find_repository
from agent.workspace.ignore.excludes import Excludes
from agent.workspace.owner import give_to_owner_of
from agent.workspace.patch import Edits, edits_between, make_patch
from agent.workspace.survey import survey


@dataclass
class CopyChanges:
    edits: Edits = field(default_factory=dict)
    too_large: list[str] = field(default_factory=list)
    artefacts: list[str] = field(default_factory=list)
    """What git ignores, or a build made. It goes with the copy."""


class OwnCopy:
    """It lies in the session's scratch folder, which the next session removes after a kill."""

    spec: SandboxSpec
    """The parent's sandbox, but on the copy."""

    def __init__(self, parent: SandboxSpec) -> None:
        assert parent.storage
        self._parent = parent
        self._folder = Path(tempfile.mkdtemp(prefix="subagent-", dir=parent.storage.layers))
        self._files, self._before = self._folder / "files", self._folder / "before"

    def fill(self) -> None:
        """Copies the parent's present files. Large ones are mounted read-only instead."""
        parent, workspace, own = self._parent, self._parent.workspace, self._folder / "storage"
        assert parent.storage
        secrets = survey(workspace, parent.secrets, parent.private_folders).secrets
        hidden, mounted = [*parent.private_folders, *secrets], protected_paths(parent)
        mounted += tuple(copies.files_above(MAX_FILE_BYTES, workspace, [*hidden, *mounted]))
        self._not_copied = {*mounted, *(p for p in parent.extra_mounts if workspace in p.parents)}
        copies.copy_tree(workspace, self._files, [*hidden, *self._not_copied])
        (own / "git").mkdir(parents=True)
        give_to_owner_of(workspace, self._folder)
        self._stamps = copies.stamps_of(self._files)
        self._keep_starting_state()
        storage = replace(parent.storage, git=own / "git", layers=own, shared=True)
        self.spec = replace(parent, copy=self._files, storage=storage, protected=mounted)

    def changes(self, written: Collection[str]) -> CopyChanges:
        """Returns what has changed. The sandbox must be closed by now.

        `written` names what the file tools wrote, which is never taken for a build artefact.
        """
        found = CopyChanges()
        for path in sorted(copies.touched_since(self._files, self._stamps)):
            real, own = self._parent.workspace / path, self._files / path
            if not self._not_copied.isdisjoint([real, *real.parents]):
                continue
            if path not in written and self._artefacts.ignores(path):
                found.artefacts.append(path)
            elif _is_too_large(own):
                found.too_large.append(path)
            elif edit := edits_between(self._before, self._files, [path]).get(path):
                if self._artefacts.holds(path, edit) and path not in written:
                    found.artefacts.append(path)
                else:
                    found.edits[path] = edit
        return found

    def set_aside(self, changes: CopyChanges, home: Home) -> Path:
        """Saves changes in a new folder that outlives the copy, and returns that folder."""
        workspace, folder = self._parent.workspace, home.state / "unmerged" / new_id()
        make_private_folder(folder)
        repository = find_repository(workspace)
        below = workspace.relative_to(repository.root).parts if repository else ()
        if patch := make_patch(changes.edits, "".join(f"{name}/" for name in below)):
            (folder / "changes.patch").write_bytes(patch)
        copies.copy_files(self._files, folder / "large", changes.too_large)
        return folder

    def remove(self) -> None:
        remove_tree(self._folder)

    def _keep_starting_state(self) -> None:
        """Copies the files once more, for the merge, but not the folders that git ignores."""
        workspace, paths = self._parent.workspace, self._stamps.keys()
        rules = [path for path in paths if os.path.basename(path) == ".gitignore"]
        copies.copy_files(self._files, self._before, rules)
        tracked = Excludes(workspace).tracked()
        self._artefacts = BuildArtefacts(workspace, self._before, tracked)
        folders = {os.path.dirname(path) for path in paths} - {""}
        ignored = {folder for folder in folders if self._artefacts.ignores(f"{folder}/")}
        wanted = {path for path in paths if path in tracked or os.path.dirname(path) not in ignored}
        copies.copy_files(self._files, self._before, wanted.difference(rules))


def _is_too_large(path: Path) -> bool:
    is_file = os.path.realpath(path) == str(path) and path.is_file()
    return is_file and path.stat().st_size > MAX_FILE_BYTES
