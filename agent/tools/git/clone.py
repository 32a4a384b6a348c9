"""Clones on the host, where the credentials are, and checks the files out in the sandbox."""

import asyncio
import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import AsyncIterator
from dataclasses import replace
from pathlib import Path

from agent.tools.base import ToolOutput
from agent.tools.git.commands import split_options
from agent.tools.git.fetch import REMOTE_FAILED, check_host_rules, download_lfs
from agent.tools.git.repositories import Repositories
from agent.tools.git.target import GitCall, GitScope
from agent.tools.git.writer import to_the_end
from agent.workspace.git.command import HostGit
from agent.workspace.git.real import RealRepository
from agent.workspace.git.remote import check_url, local_path, talk, without_credentials
from agent.workspace.git.repository import Repository
from agent.workspace.git.state import Rejected
from agent.workspace.owner import give_to_owner_of

_OPTIONS = ("--depth=", "--branch=", "-b=", "--single-branch", "--no-tags", "--quiet", "-q")
_SANDBOX_SECONDS = 600


async def clone(repositories: Repositories, call: GitCall) -> ToolOutput:
    scope = repositories.scope
    if any(word.startswith("--recurs") for word in call.words):
        raise Rejected("clone it first. Then run -C FOLDER submodule update --init --recursive")
    options, names = split_options("clone", call.words[1:], _OPTIONS, "URL [FOLDER]")
    if len(names) not in (1, 2):
        raise Rejected("write it as clone URL [FOLDER]")
    url = checked_source(scope, names[0], call.folder)
    folder = empty_place(scope, call.folder / (names[1] if names[1:] else default_name(url)))
    shown = without_credentials(url)
    reason = f"it copies {shown} into {scope.name_of(folder)}, as the user"
    await scope.approve(["clone", shown], reason)
    assert scope.sandbox.spec.storage
    name = f"{scope.session}.clone"
    staged = scope.sandbox.git_folder / name
    async with downloaded(scope, url, options, folder, "HEAD") as real:
        await in_sandbox(scope, 'rm -rf -- "$1"', staged)
        real.paths.git_folder.rename(scope.sandbox.spec.storage.git / name)
    async with removed_on_failure(scope, folder):
        await in_sandbox(scope, 'mkdir -p -- "$2" && mv -- "$1" "$2/.git"', staged, folder)
        await check_out(repositories, replace(call, folder=folder))
    return ToolOutput(f"Cloned into '{scope.name_of(folder)}'.")


def checked_source(scope: GitScope, url: str, base: Path) -> str:
    """Returns a URL that the model chose, in the form in which the user is asked about it."""
    check_url(url, base, scope.writable)
    path = local_path(url, base)
    if path and "\n" not in (real := os.path.realpath(path)):
        return real
    # It could pass for another in a rule, or for a further setting.
    if path or re.search(r"(?i)[/:](\.|%2e){2}(/|$)|^-|\s", url):
        raise Rejected("that is not a plain URL. Write it without spaces and `..`")
    check_host_rules(scope.sandbox, url)
    return url


def default_name(url: str) -> str:
    return re.split("[/:]", url.rstrip("/").removesuffix("/.git"))[-1].removesuffix(".git")


def empty_place(scope: GitScope, path: Path) -> Path:
    folder = Path(os.path.realpath(path))
    name = scope.name_of(folder)
    if not scope.folder_around(folder) or ".git" in name.lower().split("/"):
        raise Rejected(f"{name} is secret, in a git folder, or outside the workspace")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise Rejected(f"{name} exists, and is not an empty folder. Choose another")
    return folder


@contextlib.asynccontextmanager
async def downloaded(
    scope: GitScope, url: str, options: list[str], folder: Path, commit: str
) -> AsyncIterator[RealRepository]:
    """Provides a clone with no files, out of the sandbox's reach, for the block to move away.

    Raises Rejected if the files of `commit` could not go into `folder`.
    """
    storage, reach = scope.sandbox.spec.storage, scope.folder_around(folder)
    assert storage and reach
    with tempfile.TemporaryDirectory(prefix="clone-", dir=storage.git.parent) as temporary:
        root = Path(os.path.realpath(temporary), "clone")
        cloning = ("clone", "--no-checkout", "--no-local", "--origin=origin", *options)
        git = HostGit(Path(os.devnull))
        worked, text = await talk(git, root.parent, *cloning, "--", url, root.name)
        if not worked:
            raise Rejected(f"{text[-1000:].strip()}\n{REMOTE_FAILED}")
        real = RealRepository(Repository(root, root / ".git", root / ".git"))
        if commit != "HEAD" and not real.resolve(f"{commit}^{{commit}}"):
            worked, text = await talk(real.git, root, "fetch", "origin", commit)
            if not worked:
                raise Rejected(f"its remote lacks the commit {commit}: {text[-1000:]}")
        if real.resolve(commit):
            files = await asyncio.to_thread(real.blobs_in, commit)
            scope.check_files(folder, map(os.fsdecode, files), reach)
            await download_lfs(scope, real, "origin", commit)
        await asyncio.to_thread(give_to_owner_of, reach, real.paths.git_folder)
        yield real


async def check_out(repositories: Repositories, call: GitCall, *what: str) -> None:
    """Fills the empty working tree of the new repository in the call's folder."""
    writer = await repositories.open(call.folder)
    if writer.target.root != call.folder:
        raise Rejected("that folder is one whose changes stay in the sandbox. Choose another")
    if what or writer.target.real.resolve("HEAD"):
        result = await writer.write(replace(call, words=["checkout", "--quiet", "--force", *what]))
        if result.is_error:
            raise Rejected(f"its files could not be checked out: {result.text}")


@contextlib.asynccontextmanager
async def removed_on_failure(scope: GitScope, folder: Path) -> AsyncIterator[None]:
    """Removes the repository that the block makes in an empty folder, if it gets no files."""
    await asyncio.to_thread(empty_place, scope, folder)  # The download may have taken minutes.
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        yield
    except BaseException:
        if all(path.name == ".git" for path in folder.glob("*")):
            await to_the_end(_remove(scope, folder / ".git", made))
        raise


async def _remove(scope: GitScope, marker: Path, folders: list[Path]) -> None:
    sandbox = scope.sandbox
    await sandbox.finish_abandoned()
    await sandbox.guard_new_paths()
    if not sandbox.keeps_read_only(marker):
        script = 'rm -rf -- "$1"; shift; rmdir -- "$@"; true'
        await in_sandbox(scope, script, marker, *folders)
        return
    # The guard pins the folders above, so no command can put a link on the way there.
    if marker.is_dir():
        shutil.rmtree(marker)
    marker.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # Something else has come into one.
        for folder in folders:
            folder.rmdir()


async def in_sandbox(scope: GitScope, script: str, *arguments: object) -> None:
    argv = ["bash", "-c", script, "git", *map(str, arguments)]
    output = await scope.sandbox.run(argv, _SANDBOX_SECONDS, 1000)
    if output.exit_code:
        raise Rejected(output.data.decode(errors="replace") or "it timed out")
