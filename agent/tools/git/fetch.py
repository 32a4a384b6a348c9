"""Fetches on the host, where the credentials are, and only from remotes that a repository has."""

import asyncio
import os
import re
from dataclasses import replace

from agent.sandbox.sandbox import Sandbox
from agent.tools.base import ToolError, ToolOutput
from agent.tools.git.commands import split_options
from agent.tools.git.target import GitCall, GitScope, GitTarget
from agent.tools.git.writer import GitWriter, explained
from agent.workspace.git import lfs
from agent.workspace.git.command import HostGit
from agent.workspace.git.config import GitConfig
from agent.workspace.git.real import RealRepository
from agent.workspace.git.remote import (
    check_settings,
    check_url,
    local_path,
    talk,
    talk_lfs,
    without_credentials,
)
from agent.workspace.git.state import Rejected

_FETCH_OPTIONS = (
    "--all",
    "--tags",
    "--no-tags",
    "--prune",
    "-p",
    "--quiet",
    "-q",
    "--verbose",
    "-v",
)
# In a whole repository these would cut the user's history short.
_SHALLOW_OPTIONS = ("--unshallow", "--depth=", "--deepen=")
_MERGE_OPTIONS = ("--ff", "--no-ff", "--ff-only", "--squash", "--no-commit", "--no-edit")
_SHARED_OPTIONS = ("--autostash", "--no-autostash", "--no-verify")
_PULL_OPTIONS = ("--rebase", "-r", "--no-rebase", "--tags", "--prune", "--quiet", "-q")
_NAME = re.compile(r"\w[\w./@+-]*")
_ONLY_REMOTE_BRANCHES = re.compile(r"\^.*|[^:]*|[^:]*:refs/remotes/.*")
MOST_OUTPUT = 10_000
REMOTE_FAILED = "If the remote is down, or wants a login that git has not stored, tell the user."


def remote_urls(target: GitTarget, config: GitConfig, remote: str, *options: str) -> list[str]:
    """Returns a remote's URLs. It blocks, and raises Rejected for what no approval makes safe."""
    status, listing, _ = target.real.git.attempt("remote", "get-url", *options, "--", remote)
    if status:
        names = ", ".join(_remotes(config)) or "none"
        raise Rejected(
            f"there is no remote named {without_credentials(remote)}. The remotes are: {names}"
        )
    urls = os.fsdecode(listing).splitlines()
    for url in urls:
        check_url(url, target.root, target.scope.writable)
    check_settings(config, target.is_the_users)
    return urls


def check_host_rules(sandbox: Sandbox, url: str) -> None:
    if rule := sandbox.policy.denying_rule(without_credentials(url)):
        raise Rejected(f"the user's rule {rule} denies that address. Do not try it another way")


async def fetch(target: GitTarget, arguments: list[str], command: list[str] | None) -> ToolOutput:
    """Fetches. `command` is what the user is asked about, or None if they have agreed."""
    known: tuple[str, ...] = _FETCH_OPTIONS
    if (target.real.paths.common_folder / "shallow").exists():
        known += _SHALLOW_OPTIONS
    options, names = split_options("fetch", arguments, known, "[REMOTE [BRANCH]]")
    if not all(map(_NAME.fullmatch, names[1:])):
        raise Rejected("fetch writes no branch. Fetch it by its name, and branch from FETCH_HEAD")
    config = await asyncio.to_thread(target.real.config)
    remotes = names[:1] or [await asyncio.to_thread(_default_remote, target, config)]
    if "--all" in options:
        options.remove("--all")
        remotes = _remotes(config) or remotes
    await _approve_reading(target, config, remotes, command)
    texts = []
    for remote in remotes:
        # With --atomic, a fetch that fails moves no ref. But `a/b` cannot replace a pruned `a`.
        is_set = config.is_on("fetch.prune") or config.is_on(f"remote.{remote}.prune")
        atomic = [] if is_set or {"--prune", "-p"} & set(options) else ["--atomic"]
        worked, text = await talk(
            target.real.git,
            target.root,
            *("-c", f"remote.{remote}.pruneTags=false", "fetch", *atomic, "--no-auto-gc"),
            *("--recurse-submodules=no", *options, "--", remote, *names[1:]),
        )
        texts.append(text[-MOST_OUTPUT:])
        if not worked:
            return ToolOutput("\n".join([*texts, f"[{REMOTE_FAILED}]"]).lstrip(), is_error=True)
    return ToolOutput("\n".join(texts).strip() or "Nothing new was fetched.")


async def _approve_reading(
    target: GitTarget, config: GitConfig, remotes: list[str], command: list[str] | None
) -> None:
    urls = []
    for remote in remotes:
        urls += await asyncio.to_thread(remote_urls, target, config, remote)
        if not all(map(_ONLY_REMOTE_BRANCHES.fullmatch, config.get_all(f"remote.{remote}.fetch"))):
            raise Rejected(f"a fetch from {remote} would move local refs. The user must do this")
    for url in urls:
        check_host_rules(target.scope.sandbox, url)
    closed = [url for url in urls if not await asyncio.to_thread(_is_same_project, target, url)]
    closed += config.matching(r"lfs\.url|remote\..+\.lfsurl").values()
    if closed and command:
        source = without_credentials(", ".join(closed))
        await target.approve(command, f"it fetches from {source}, as the user")


def _is_same_project(target: GitTarget, url: str) -> bool:
    """Whether the user's own remote is a folder that holds this project's first commit.

    A fetch from there needs no credentials and no network.
    """
    path = local_path(url, target.root)
    if not (path and target.is_the_users):
        return False
    roots = target.real.git.attempt("rev-list", "--max-parents=0", "HEAD")[1].split()
    remote = HostGit(path / ".git" if os.path.lexists(path / ".git") else path)
    return bool(roots) and remote.attempt("cat-file", "-e", roots[-1].decode())[0] == 0


def _remotes(config: GitConfig) -> list[str]:
    return [key[len("remote.") : -len(".url")] for key in config.matching(r"remote\..+\.url")]


def _branch(target: GitTarget) -> str:
    return target.real.state().head.removeprefix("refs/heads/")


def _default_remote(target: GitTarget, config: GitConfig) -> str:
    return config.get(f"branch.{_branch(target)}.remote") or "origin"


async def pull(writer: GitWriter, call: GitCall) -> ToolOutput:
    """Fetches on the host, and then merges or rebases in the sandbox."""
    target, known = writer.target, (*_PULL_OPTIONS, *_MERGE_OPTIONS, *_SHARED_OPTIONS)
    options, names = split_options("pull", call.words[1:], known, "[REMOTE [BRANCH]]")
    config, branch = await asyncio.to_thread(lambda: (target.real.config(), _branch(target)))
    if names[2:]:
        raise Rejected("pull takes one branch. Write it as pull REMOTE BRANCH")
    upstream = config.get(f"branch.{branch}.remote")
    remote = names[0] if names else upstream
    if not names[1:] and (remote != upstream or not config.get(f"branch.{branch}.merge")):
        raise Rejected("the branch has no upstream there. Write it as pull REMOTE BRANCH")
    fetching = [option for option in options if option in _FETCH_OPTIONS]
    fetched = await fetch(target, [*fetching, remote, *names[1:]], call.words)
    if fetched.is_error:
        return fetched
    try:
        with explained():
            source = names[1] if names[1:] else config.get(f"branch.{branch}.merge")
            if not target.real.has_fetched_for_merge():
                raise Rejected(f"{remote} no longer has {source}. Write it as pull REMOTE BRANCH")
            await download_lfs(target.scope, target.real, remote, "FETCH_HEAD")
            tracking = f"refs/remotes/{remote}/{source.removeprefix('refs/heads/')}"
            words = await asyncio.to_thread(_joining, target, config, options, tracking)
            result = await writer.write(replace(call, words=words))
    except ToolError as error:
        result = ToolOutput(f"That was fetched, but not taken in. {error}", is_error=True)
    else:
        could_not_ff = result.is_error and "--ff-only" in words and "--ff-only" not in options
        if could_not_ff and not await asyncio.to_thread(target.real.contains, "FETCH_HEAD", "HEAD"):
            hint = "[The branches have diverged. Pull with --rebase or --no-rebase.]"
            result = replace(result, text=f"{result.text}\n{hint}")
    return replace(result, text=f"{fetched.text}\n{result.text}")


def _joining(target: GitTarget, config: GitConfig, options: list[str], tracking: str) -> list[str]:
    """Returns the merge or the rebase with which git's own pull would go on."""
    real, shared = target.real, [option for option in options if option in _SHARED_OPTIONS]
    keys = (f"branch.{_branch(target)}.rebase", "pull.rebase")
    setting = next((key for key in keys if config.get(key)), "")
    chosen = [option for option in options if option in ("--rebase", "-r", "--no-rebase")]
    rebases = chosen[-1] != "--no-rebase" if chosen else config.is_on(setting)
    merging = [option for option in options if option in _MERGE_OPTIONS]
    names_ff = any("ff" in option for option in merging)
    is_undecided = not (setting or config.get("pull.ff"))
    if not (chosen or names_ff) and (is_undecided or config.get("pull.ff") == "only"):
        merging.append("--ff-only")
    if rebases and "--ff-only" not in merging:
        is_behind = real.contains("FETCH_HEAD", "HEAD") and not config.is_on("rebase.autostash")
        if is_behind or not real.resolve("HEAD"):
            return ["merge", "--ff-only", *shared, "FETCH_HEAD"]
        if not chosen and config.get(setting) in ("merges", "m"):
            shared.append("--rebase-merges")
        fork = real.git.attempt("merge-base", "--fork-point", tracking, "HEAD")[1].decode().strip()
        if fork and not real.contains("FETCH_HEAD", fork):  # The remote branch was rewritten.
            return ["rebase", *shared, "--onto", "FETCH_HEAD", fork]
        return ["rebase", *shared, "FETCH_HEAD"]
    if config.get("pull.ff") == "false" and not names_ff:
        merging.append("--no-ff")
    return ["merge", *merging, *shared, "FETCH_HEAD"]


async def fetch_lfs(writer: GitWriter, call: GitCall) -> ToolOutput:
    """Runs `lfs fetch` or `lfs pull`."""
    target, name = writer.target, f"lfs {call.words[1]}"
    _, names = split_options(name, call.words[2:], (), "[REMOTE [BRANCH]]")
    if not all(map(_NAME.fullmatch, names)):
        raise Rejected(f"write it as {name} [REMOTE [BRANCH]]")
    config = await asyncio.to_thread(target.real.config)
    remote = names[0] if names else await asyncio.to_thread(_default_remote, target, config)
    await _approve_reading(target, config, [remote], call.words)
    for commit in names[1:] or ["HEAD"]:
        if not await asyncio.to_thread(target.real.resolve, commit):
            raise Rejected(f"there is no branch or commit named {commit}")
        await download_lfs(target.scope, target.real, remote, commit)
    if call.words[1] == "pull":
        return await writer.write(replace(call, words=["lfs", "checkout"]))
    return ToolOutput("The Git LFS files were fetched.")


async def download_lfs(scope: GitScope, real: RealRepository, remote: str, name: str) -> None:
    """Fetches the Git LFS files of a commit, from a remote that the user has agreed to."""
    commit = await asyncio.to_thread(real.resolve, name)
    is_used = await asyncio.to_thread(lfs.is_used_in, real, commit) if commit else False
    if is_used:
        await approve_lfs_servers(scope, real)
        worked, text = await talk_lfs(real.git, "fetch", remote, commit)
        if not worked:
            raise Rejected(f"its Git LFS files could not be fetched: {text[-1000:]}")


async def approve_lfs_servers(scope: GitScope, real: RealRepository) -> None:
    for url in await asyncio.to_thread(lfs.servers_named_in_files, real):
        check_host_rules(scope.sandbox, url)
        check_url(url, real.paths.root, scope.writable)
        shown = without_credentials(url)
        await scope.approve(["lfs-server", shown], f".lfsconfig sends Git LFS to {shown}")
