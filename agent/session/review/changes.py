"""The changes that a review is about, as git on the host sees them. All of it blocks."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from agent.errors import UsageError
from agent.text.escaping import well_formed
from agent.text.wording import shorten
from agent.workspace.files import seen_from
from agent.workspace.git.checkout import Checkout
from agent.workspace.git.command import GitFailed
from agent.workspace.git.repository import find_repository
from agent.workspace.ignore.patterns import restricts
from agent.workspace.patch import Edit, Edits, make_patch, read_file

MOST_DIFF_CHARACTERS = 200_000
# The user's settings must neither run a program nor change the form of the diff.
_DIFF = (
    *("-c", "core.quotePath=false", "-c", "core.bigFileThreshold=8m"),
    *("-c", "diff.autoRefreshIndex=false", "diff", "--relative", "--no-color", "--no-ext-diff"),
    *("--no-textconv", "--ignore-submodules=dirty", "--submodule=short"),
)
_PATCH = ("-M", "-U3", "--inter-hunk-context=0", "--src-prefix=a/", "--dst-prefix=b/")
_NEW_NAME = re.compile(r"(?m)^\+\+\+ b/(.*?)\t?$")
_HUNK = re.compile(r"(?m)^@@ -[\d,]+ \+(\d+)(?:,(\d+))? @@")


@dataclass(frozen=True, kw_only=True)
class ReviewedChanges:
    base: str | None
    """The commit that the files are compared with. A repository may have none yet."""
    head: str | None
    folder: str
    """What comes before a path to make it one from the repository's root."""
    files: list[str]
    new_files: list[str]
    """Those that git does not track, so that `git diff` leaves them out."""
    patches: list[str]
    """One for each file."""

    def hunks(self, path: str) -> list[range]:
        """Returns the lines of a file that the diff shows."""
        for patch in self.patches:
            if (name := _NEW_NAME.search(patch)) and name[1] == path:
                found = _HUNK.findall(patch)
                return [range(int(start), int(start) + int(size or 1)) for start, size in found]
        return []

    def fitted(self, limit: int) -> tuple[str, bool]:
        """Returns as many whole files of the diff as fit, and whether that is all of them."""
        kept = set()
        for number, patch in sorted(enumerate(self.patches), key=lambda each: len(each[1])):
            if (limit := limit - len(patch)) >= 0:
                kept.add(number)
        text = "".join(self.patches[number] for number in sorted(kept))
        return text, len(kept) >= len(self.patches)


def is_revision(workspace: Path, name: str) -> bool:
    return bool(find_repository(workspace) and _commit(Checkout(workspace), name))


def find_base(workspace: Path, base: str | None) -> str | None:
    """Returns the commit at which HEAD left `base`, or else HEAD."""
    if not find_repository(workspace):
        raise UsageError("A review compares with a commit, and this is no git repository.")
    checkout = Checkout(workspace)
    if base is None:
        return _commit(checkout, "HEAD")
    name = well_formed(shorten(base, 100))
    if not (commit := _commit(checkout, base)):
        raise UsageError(f"There is no branch or commit {name!r}. Fetch it, or correct --base.")
    try:
        return checkout.run("merge-base", commit, "HEAD").strip()
    except GitFailed:
        raise UsageError(
            f"HEAD and {name} have no commit in common. In a shallow clone, fetch more history "
            "with `git fetch --unshallow`."
        ) from None


def find_changes(workspace: Path, base: str | None, secrets: tuple[str, ...]) -> ReviewedChanges:
    """Compares the files as they are now with the base. New files count, and secrets do not."""
    commit, checkout = find_base(workspace, base), Checkout(workspace)
    try:
        start = commit or checkout.run("hash-object", "-t", "tree", os.devnull).strip()
        rows = checkout.run(*_DIFF, "--no-renames", "--numstat", "-z", start, "--").split("\0")
        changed = [row.split("\t", 2)[2] for row in rows[:-1]]
        hidden = {path for path in changed if restricts(secrets, path)}
        left_out = (f":(exclude,literal){path}" for path in hidden)
        patch = checkout.run(*_DIFF, *_PATCH, start, "--", ".", *left_out)
        untracked = checkout.names(".", "--others", "--exclude-standard")
        new = [path for path in untracked if not (path.endswith("/") or restricts(secrets, path))]
        patch += os.fsdecode(make_patch(_small_texts(workspace, new)))
    except GitFailed as error:
        raise UsageError(well_formed(f"Git cannot make the diff: {error}")) from None
    return ReviewedChanges(
        base=commit,
        head=_commit(checkout, "HEAD"),
        folder=well_formed(seen_from(checkout.repository.root, workspace)),
        files=sorted(map(well_formed, {*changed, *new} - hidden)),
        new_files=[*map(well_formed, new)],
        patches=re.split(r"(?<=\n)(?=diff --git )", well_formed(patch)) if patch else [],
    )


def _commit(checkout: Checkout, name: str) -> str | None:
    if name.startswith("-") or "\0" in name or not checkout.has(f"{name}^{{commit}}"):
        return None
    return checkout.run("rev-parse", "--verify", f"{name}^{{commit}}").strip()


def _small_texts(workspace: Path, paths: list[str]) -> Edits:
    """Reads new files, the smallest first, until they could fill a prompt."""
    room, edits = MOST_DIFF_CHARACTERS, {}
    present = (path for path in paths if os.path.lexists(workspace / path))
    for size, path in sorted(((workspace / path).lstat().st_size, path) for path in present):
        if size <= room and (file := read_file(workspace, path)) and b"\0" not in file.data:
            room, edits[path] = room - size, Edit(None, file)
    return edits
