"""Tells a checkout of the same project from a project that only looks alike."""

import contextlib
import functools
import logging
import os
import re
from collections.abc import Mapping
from pathlib import Path

from agent.context.pack.layout import digest_of
from agent.errors import UsageError
from agent.text.escaping import well_formed
from agent.workspace.files import seen_from
from agent.workspace.git.command import GitFailed, HostGit
from agent.workspace.git.formats import blob_id, parse_tree
from agent.workspace.git.repository import find_repository

logger = logging.getLogger(__name__)

_SECONDS = 10


class Ancestry:
    """Answers where a workspace comes from, by its commits and its remote."""

    def __init__(self, workspace: Path) -> None:
        self._workspace = workspace
        self._repository = repository = find_repository(workspace)
        self.subfolder = well_formed(seen_from(repository.root, workspace)) if repository else ""

    def head(self) -> str:
        """Returns HEAD's commit. It is empty if there is none, or if git cannot say."""
        return self._commit("HEAD")

    @functools.cached_property
    def remote(self) -> str:
        """A digest of the origin's URL. The login is left out, since CI changes it for each job."""
        url = self._ask("config", "--get", "remote.origin.url").strip()
        return url and digest_of(well_formed(re.sub(r"//[^/]*@", "//", url, count=1)))

    def has(self, commit: str, remote: str) -> bool:
        """Whether a commit belongs to this repository.

        A shallow clone lacks most of its own commits, so there the remote decides.
        """
        is_shallow = self._repository and (self._repository.common_folder / "shallow").is_file()
        if is_shallow and remote and remote == self.remote:
            return True
        return bool(re.fullmatch("[0-9a-f]{40,64}", commit) and self._commit(commit))

    def uncommitted(self, commit: str, texts: Mapping[str, str]) -> list[str]:
        """Returns the paths whose text is not in that commit."""
        listed = self._ask("ls-tree", "-rz", f"{commit}:{self.subfolder}") if commit else ""
        tree = parse_tree(os.fsencode(listed))
        kind = "sha256" if len(commit) == 64 else "sha1"

        def is_committed(path: str) -> bool:
            forms = (texts[path].replace("\n", ending).encode() for ending in ("\n", "\r\n"))
            row = tree.get(os.fsencode(path))
            return row is not None and any(blob_id(form, kind) == row.blob for form in forms)

        return [path for path in sorted(texts) if not is_committed(path)]

    def stamp(self, path: str) -> str:
        """Returns a stamp of a file.

        It survives a renaming of the workspace, but no copy has it.
        """
        with contextlib.suppress(OSError):
            file, folder = (self._workspace / path).stat(), self._workspace.stat()
            return f"{folder.st_ino} {file.st_ino} {file.st_ctime_ns}"
        return ""

    def _commit(self, name: str) -> str:
        return self._ask("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}").strip()

    def _ask(self, *arguments: str) -> str:
        if self._repository:
            try:
                git = HostGit(self._repository.git_folder)
                status, found, _ = git.attempt(*arguments, timeout=_SECONDS)
                return "" if status else os.fsdecode(found)
            except (GitFailed, UsageError) as error:
                logger.info("Cannot ask git where a pack comes from: %s", error)
        return ""
