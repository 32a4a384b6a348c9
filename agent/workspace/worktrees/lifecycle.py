"""Makes a worktree, and tells the user how to merge or drop it. All of it blocks."""

import contextlib
import os
import re
import shlex
from pathlib import Path

from agent.errors import UsageError
from agent.storage.paths import make_folder_for
from agent.text.wording import name_paths, shorten
from agent.workspace import copies
from agent.workspace.git.checkout import Checkout
from agent.workspace.git.command import GitFailed
from agent.workspace.git.operation import kind_of, read_operation
from agent.workspace.git.repository import find_repository
from agent.workspace.ignore.excludes import Excludes
from agent.workspace.merge import is_beside_a_conflict
from agent.workspace.owner import give_to_owner_of
from agent.workspace.survey import survey
from agent.workspace.worktrees.location import Worktree

_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*")
_LONGEST_NAME = 100
_MAX_IGNORED_BYTES = 10 * 2**20


def named_worktree(project: Path, name: str) -> Worktree:
    """Returns the project's worktree of that name, which need not exist."""
    repository = find_repository(project)
    if repository is None:
        raise UsageError(
            f"--worktree needs a git repository, and {project} is in none. Run `git init` and "
            "commit, or leave the option out."
        )
    is_plain = _NAME.fullmatch(name) and len(name) <= _LONGEST_NAME and name != "HEAD"
    if not is_plain or re.search(r"\.\.|\.(lock)?(/|$)", name):
        raise UsageError(
            f"--worktree: {shorten(name, 60)!r} cannot name a folder and a branch. Use up to "
            f"{_LONGEST_NAME} letters, digits, dashes and slashes, as in fix-cart."
        )
    return Worktree(repository.root, name, project.relative_to(repository.root))


def add_worktree(worktree: Worktree) -> None:
    """Adds the branch and an empty worktree, at the checkout's last commit."""
    checkout, root, name = Checkout(worktree.checkout), worktree.root, worktree.name
    if not checkout.has("HEAD"):
        raise UsageError("--worktree starts from a commit, and this branch has none. Commit first.")
    if worktree.below.parts and not checkout.has(f"HEAD:{worktree.below}/"):
        raise UsageError(
            f"{worktree.project} is not in the last commit, so a worktree would lack it. "
            "Commit it first."
        )
    if checkout.has(f"refs/heads/{name}"):
        raise UsageError(
            f"There is a branch {name} already, and --worktree makes a new one. Choose another "
            f"name. If that branch is left from a worktree that you deleted from {root}, "
            "`git worktree prune` lets you delete it too."
        )
    try:
        if os.path.realpath(root) != str(root) or (root.exists() and any(root.iterdir())):
            raise UsageError(f"{root} is taken, or a link. Choose another name for --worktree.")
        for folder in reversed([root, *root.parents][: name.count("/") + 2]):
            make_folder_for(worktree.checkout, folder)
        checkout.run("worktree", "add", "--no-checkout", "-b", name, str(root), "HEAD")
    except OSError as error:
        raise UsageError(
            f"Cannot make the worktree {root}: {error.strerror}. Make {root.parent} a folder that "
            "you can write to, or start in a worktree that you made with `git worktree add`."
        ) from None
    except GitFailed as error:
        with contextlib.suppress(OSError):  # Another session may have filled it.
            os.removedirs(root)
        raise UsageError(f"Cannot make the worktree {name}. Git says: {error}") from None


def is_filled(worktree: Worktree) -> bool:
    """Whether its files were checked out. A kill can come between the two steps."""
    return (Checkout(worktree.root).repository.git_folder / "index").exists()


def fill_worktree(worktree: Worktree, secrets: tuple[str, ...]) -> list[str]:
    """Checks the files out, and returns what the user should know about them."""
    own, main = Checkout(worktree.root), Checkout(worktree.checkout)
    try:
        own.run("read-tree", "-u", "--reset", "--no-recurse-submodules", "HEAD")
        copied = _copy_ignored_files(worktree, secrets)
        filtered = own.filtered()
        uncommitted = main.uncommitted() - filtered
    except (GitFailed, OSError) as error:
        raise UsageError(
            f"Cannot check out {worktree.root}: {error}\nMend that and try again, or drop the "
            f"worktree: {_removal(worktree, force=True)}"
        ) from None
    git = f"git -C {shlex.quote(str(worktree.root))}"
    notes = [f"Made the worktree {worktree.root}, on the new branch {worktree.name}."]
    if uncommitted:
        notes.append(f"Not committed, so not in the worktree: {name_paths(uncommitted, 5)}.")
    if copied:
        notes.append(f"Copied these files, which git ignores: {name_paths(copied, 5)}.")
    if filtered:
        notes.append(
            f"No filter was run, so these are as git stores them: {name_paths(filtered, 5)}. "
            f"For Git LFS, run: {git} lfs checkout"
        )
    if (worktree.root / ".gitmodules").exists():
        notes.append(f"Its submodules are empty. To fill them: {git} submodule update --init")
    return notes


def how_to_finish(worktree: Worktree) -> str:
    """Says where the work is, with commands that can be pasted in any folder."""
    own, name = Checkout(worktree.root), shlex.quote(worktree.name)
    try:
        merging = _how_to_merge(worktree, own)
    except GitFailed as error:
        return f"The work is in {worktree.root}, which git cannot read: {error}"
    where = f"The work is in {worktree.root}. `--worktree {name}` goes on there."
    dropping = f"To drop it, with all that is not merged:\n  {_removal(worktree, force=True)}"
    return "\n".join([where, *merging, dropping])


def _how_to_merge(worktree: Worktree, own: Checkout) -> list[str]:
    git_folder = own.repository.git_folder
    if operation := kind_of(read_operation(git_folder)):
        # Merging now would commit conflict markers, or only the first of the commits.
        return [f"A git {operation} is unfinished there. Finish or abort it before you merge."]
    there, here = (["git", "-C", str(path)] for path in (worktree.root, worktree.checkout))
    lines, steps = [], []
    if uncommitted := own.uncommitted():
        empty = ["--allow-empty"] if uncommitted <= own.filtered() else []
        steps += [[*there, "add", "-A"], [*there, "commit", *empty, "-m", worktree.name]]
    if conflicts := set(filter(is_beside_a_conflict, uncommitted)):
        lines.append(f"Resolve and delete these first: {name_paths(conflicts, 5)}.")
    branch = own.run("branch", "--show-current").strip()
    # With no branch, no hash would do, since the command itself may make a commit.
    steps.append([*here, "merge", branch or f"worktrees/{git_folder.name}/HEAD"])
    lines.append(f"To merge it:\n  {' && '.join(map(shlex.join, steps))}")
    if (git_folder / "modules").exists():
        lines.append("Commits that were made in its submodules go with it. Push them first.")
    elif branch:  # Only a branch keeps commits that are not merged.
        lines.append(f"To remove it once it is merged:\n  {_removal(worktree, force=False)}")
    return lines


def _removal(worktree: Worktree, force: bool) -> str:
    """Without `force`, git keeps whatever is not committed, or not merged."""
    git = ["git", "-C", str(worktree.checkout)]
    remove = [*git, "worktree", "remove", *(["--force"] if force else []), str(worktree.root)]
    delete = [*git, "branch", "-D" if force else "-d", worktree.name]
    return f"{shlex.join(remove)} && {shlex.join(delete)}"


def _copy_ignored_files(worktree: Worktree, secrets: tuple[str, ...]) -> list[str]:
    """Copies single files such as `.env`, if the worktree ignores them too."""
    project, workspace = worktree.project, worktree.workspace
    options = ("--others", "--ignored", "--exclude-standard", "--directory")
    listed = Checkout(worktree.checkout).names(f":(literal){worktree.below}", *options)
    hidden = set(survey(project, secrets).secrets) if secrets else set()
    excludes, wanted = Excludes(workspace), []
    for path in (worktree.checkout / name for name in listed if not name.endswith("/")):
        name = str(path.relative_to(project))
        is_small = path.lstat().st_size <= _MAX_IGNORED_BYTES
        is_free = hidden.isdisjoint([path, *path.parents]) and not os.path.lexists(workspace / name)
        if is_small and is_free and excludes.ignores(name):
            wanted.append(name)
    copies.replace_files(project, workspace, wanted)
    give_to_owner_of(worktree.checkout, worktree.root)
    return wanted
