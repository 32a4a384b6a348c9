"""Putting a verified patch into the checkout, or onto a new branch. All of it blocks."""

import os
import tempfile
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from agent.errors import UsageError
from agent.storage.paths import make_folder_for
from agent.text.wording import name_paths
from agent.workspace.git.checkout import Checkout
from agent.workspace.git.command import GitFailed, HostGit
from agent.workspace.git.formats import parse_tree
from agent.workspace.git.real import RealRepository
from agent.workspace.git.repository import find_repository
from agent.workspace.owner import other_owner
from agent.workspace.patch import Edit, Edits, File, apply_patch, make_patch, read_file

_NAMELESS = {"user.name": "kimi-agent", "user.email": "kimi-agent@localhost"}


def path_prefix(checkout: Path) -> str:
    """Returns the workspace's path from the repository's root, where `git apply` starts."""
    repository = find_repository(checkout)
    below = repository and repository.root != checkout
    return f"{checkout.relative_to(repository.root)}/" if repository and below else ""


def apply_to_checkout(checkout: Path, edits: Edits) -> None:
    try:
        apply_patch(make_patch(edits), checkout)
    except GitFailed as error:
        raise UsageError(
            f"The fix is verified, but the checkout has changed meanwhile: {error}\n"
            "Nothing was applied. Use `git apply --3way` on fix.patch."
        ) from None
    if owner := other_owner(checkout):
        for path in (p for name in edits for p in (Path(name), *Path(name).parents)):
            if os.path.lexists(checkout / path):
                os.chown(checkout / path, owner.uid, owner.gid, follow_symlinks=False)


class NewBranch:
    def __init__(self, checkout: Path, name: str) -> None:
        """Checks now, before anything is spent."""
        repository = find_repository(checkout)
        if repository is None:
            raise UsageError("--branch needs a git repository. Use --apply, or the patch.")
        self._real, self._ref, self._checkout = (
            RealRepository(repository),
            f"refs/heads/{name}",
            checkout,
        )
        if (
            name.startswith("-")
            or "\0" in name
            or self._real.git.attempt("check-ref-format", self._ref)[0]
        ):
            raise UsageError(f"{name!r} is no valid name for a branch. Correct --branch.")
        state = self._real.state()
        if any(
            f"{ref}/".startswith(f"{self._ref}/") or self._ref.startswith(f"{ref}/")
            for ref in state.refs
        ):
            raise UsageError(
                f"The branch {name} exists already, or clashes with one. Give another name."
            )
        if state.commit is None:
            raise UsageError("--branch needs a commit to start from. Commit first, or use --apply.")
        self._head = state.commit
        files = Checkout(checkout)
        differing = ("diff-index", "-z", "--name-only", "--relative", "--ignore-submodules")
        self.uncommitted = {
            *files.run(*differing, self._head).split("\0")[:-1],
            *files.names(".", "--others", "--exclude-standard"),
        } - files.filtered()
        """The paths that may differ from HEAD. What a filter would make of one is not known."""

    def back_to_head(self, start: Path, paths: Collection[str]) -> Edits:
        """Returns the edits that take the user's own changes to those paths out of `start`."""
        prefix, git, edits = path_prefix(self._checkout), self._real.git, {}
        tree = parse_tree(git.run("ls-tree", "-r", "-z", "--full-tree", self._head))
        for path in sorted(paths):
            here, row = read_file(start, path), tree.get(os.fsencode(prefix + path))
            if here is None and os.path.lexists(self._checkout / path):
                continue  # No copy has it, as with dependencies.
            committed = row and File(int(row.mode, 8), git.run("cat-file", "blob", row.blob))
            if committed != (here and self._as_committed(prefix + path, Edit(here, here)).old):
                edits[path] = Edit(here, committed)
        return edits

    def create(self, edits: Edits, message: str, builds_on: Edits) -> list[str]:
        """Makes the branch, leaving HEAD, the index and the files alone. Returns notes.

        The old side of `builds_on` is committed first.
        """
        prefix, notes = path_prefix(self._checkout), []
        with tempfile.TemporaryDirectory() as folder:
            make_folder_for(self._checkout, Path(folder))
            # With an empty working tree, git has no file to put through a filter.
            git = replace(
                self._real.git, env={"GIT_INDEX_FILE": f"{folder}/index", "GIT_WORK_TREE": folder}
            )
            try:
                git.run("read-tree", parent := self._head)
                edits, builds_on = (
                    {path: self._as_committed(prefix + path, edit) for path, edit in some.items()}
                    for some in (edits, builds_on)
                )
                patch = make_patch(edits, prefix)
                if builds_on or git.attempt("apply", "--cached", "--check", "-", stdin=patch)[0]:
                    _stage_starting_content(git, builds_on | edits, prefix, len(parent))
                    parent = self._commit(git, parent, "Uncommitted changes that the fix builds on")
                    notes.append(
                        "The fix was not verified without your own changes, so the branch has "
                        f"them in a commit before it: {name_paths(list(builds_on or edits), 30)}. "
                        "Read that before you push it."
                    )
                git.run("apply", "--cached", "--whitespace=nowarn", "-", stdin=patch)
                git.run(
                    "update-ref",
                    "-m",
                    "kimi-agent fix",
                    self._ref,
                    self._commit(git, parent, message),
                    "",
                )
            except GitFailed as error:
                raise UsageError(
                    f"The fix is verified, but the branch was not made: {error}\nUse fix.patch."
                ) from None
        return notes

    def _as_committed(self, path: str, edit: Edit) -> Edit:
        """Converts CRLF to LF, if that is how the repository keeps the file."""
        root = self._real.paths.root
        if any((root / folder / ".git").exists() for folder in Path(path).parents[:-1]):
            raise GitFailed(f"{path} belongs to a submodule")
        committed = self._real.git.attempt("cat-file", "blob", f"{self._head}:{path}")[1]
        if not committed or b"\r\n" in committed or b"\0" in committed:
            return edit
        old, new = (f and f._replace(data=f.data.replace(b"\r\n", b"\n")) for f in edit)
        return Edit(old, new) if edit.old and b"\r\n" in edit.old.data else edit

    def _commit(self, git: HostGit, parent: str, message: str) -> str:
        settings = _NAMELESS | self._real.config().matching(r"user\.(name|email)")
        identity = [word for name in _NAMELESS for word in ("-c", f"{name}={settings[name]}")]
        tree = git.text("write-tree")
        return git.text(
            *identity, "commit-tree", "--no-gpg-sign", "-p", parent, tree, stdin=message.encode()
        )


def _stage_starting_content(git: HostGit, edits: Edits, prefix: str, id_length: int) -> None:
    rows = []
    for path, (old, _) in edits.items():
        blob = (
            git.text("hash-object", "-w", "--no-filters", "--stdin", stdin=old.data)
            if old
            else "0" * id_length
        )
        rows.append(os.fsencode(f"{old.mode if old else 0:o} {blob}\t{prefix}{path}\0"))
    git.run("update-index", "-z", "--add", "--index-info", stdin=b"".join(rows))
