"""Adds and updates submodules. The host makes their git folders, so no command shapes those."""

import asyncio
import os
import re
import shutil
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from agent.tools.base import ToolError, ToolOutput
from agent.tools.git import clone
from agent.tools.git.commands import split_options
from agent.tools.git.fetch import download_lfs, fetch
from agent.tools.git.repositories import Repositories
from agent.tools.git.target import GitCall, GitTarget
from agent.tools.git.writer import GitWriter, to_the_end
from agent.workspace.git.command import GitFailed
from agent.workspace.git.config import GitConfig
from agent.workspace.git.formats import parse_config
from agent.workspace.git.real import RealRepository
from agent.workspace.git.remote import local_path, without_credentials
from agent.workspace.git.repository import Repository, link_out_of
from agent.workspace.git.review import CHANGED_MEANWHILE
from agent.workspace.git.state import SUBMODULE, Rejected
from agent.workspace.owner import give_to_owner_of

_UPDATE_OPTIONS = ("--init", "--recursive", "--checkout", "--quiet", "-q", "--depth=")
_ADD_OPTIONS = ("--branch=", "-b=", "--depth=", "--quiet", "-q")
_NAME = re.compile(r"[\w.@+ -]+(/[\w.@+ -]+)*")
_DECLARE = """cd "$1" && git config -f .gitmodules "submodule.$2.path" "$2" &&
git config -f .gitmodules "submodule.$2.url" "$3" &&
{ [ -z "$4" ] || git config -f .gitmodules "submodule.$2.branch" "$4"; }"""


class Submodule(NamedTuple):
    name: str
    folder: Path
    url: str
    commit: str


async def submodule(repositories: Repositories, writer: GitWriter, call: GitCall) -> ToolOutput:
    if call.words[1:2] == ["add"]:
        return await _add(repositories, writer, call)
    if call.words[1:2] != ["update"]:
        raise Rejected("submodule can only add and update [--init]. Work inside one with -C")
    options, paths = split_options("submodule update", call.words[2:], _UPDATE_OPTIONS, "[PATH]")
    update = _SubmoduleUpdate(repositories, call, options, writer.target)
    try:
        await update.run(writer, [Path(os.path.realpath(call.folder / path)) for path in paths])
    except (Rejected, GitFailed) as error:
        if update.done:
            raise ToolError("\n".join([*update.done, f"The rest was not done: {error}."])) from None
        raise
    return ToolOutput("\n".join(update.done) or "No submodule needed an update.")


class _SubmoduleUpdate:
    """One `submodule update`."""

    def __init__(
        self, repositories: Repositories, call: GitCall, options: list[str], asked: GitTarget
    ) -> None:
        self._repositories, self._scope = repositories, repositories.scope
        self._call, self._options, self._asked = call, options, asked
        self.done: list[str] = []

    async def run(self, writer: GitWriter, paths: list[Path]) -> None:
        target = writer.target
        config = await asyncio.to_thread(target.real.config)
        modules = await asyncio.to_thread(self._chosen, target, config, paths)
        missing = [module for module in modules if not os.path.lexists(module.folder / ".git")]
        # These questions come first, so that a refusal changes nothing.
        sources = await self._approved_sources(writer, config, missing)
        for module in modules:
            if module in missing:
                depth = [option for option in self._options if option.startswith("--depth")]
                module = module._replace(url=sources[module])
                await _install(self._repositories, target, module, depth, self._call)
                self._note(module)
            else:
                await self._move(module)
            if "--recursive" in self._options:
                await self.run(await self._repositories.open(module.folder), [])

    def _chosen(self, target: GitTarget, config: GitConfig, paths: list[Path]) -> list[Submodule]:
        index, declared, chosen = target.real.index(), _declared(target.real, ""), []
        for name, facts in declared.items():
            path = facts.get("path", "")
            folder, rows = target.root / path, index.get(os.fsencode(path), [])
            url = config.get(f"submodule.{name}.url")
            is_wanted = url or "--init" in self._options or os.path.lexists(folder / ".git")
            if (
                is_wanted
                and len(rows) == 1
                and rows[0].startswith(SUBMODULE)
                and (config.get(f"submodule.{name}.update") or facts.get("update")) != "none"
                and any(map(folder.is_relative_to, paths or [target.top]))
            ):
                if os.path.realpath(folder) != str(folder) or not self._scope.folder_around(folder):
                    raise Rejected(f"the submodule {path} is secret, or behind a link")
                commit = rows[0].split()[1].decode()
                chosen.append(Submodule(name, folder, url or facts.get("url", ""), commit))
        if paths and not chosen:
            raise Rejected("no submodule is there, or it needs --init. See `submodule status`")
        return chosen

    async def _approved_sources(
        self, writer: GitWriter, config: GitConfig, modules: list[Submodule]
    ) -> dict[Submodule, str]:
        """Asks about the URLs. One that the model may have written counts as a clone.

        So does a folder of the user's that a project's files name, as git's own rules have it.
        """
        target, scope, sources, together = writer.target, self._scope, {}, []
        for module in modules:
            clone.empty_place(scope, module.folder)
            url = clone.checked_source(scope, _absolute(module.url, target, config), target.root)
            sources[module], shown = url, without_credentials(url)
            copy = f"{shown} into {scope.name_of(module.folder)}"
            known = [config.get(f"submodule.{module.name}.url")]
            is_beside_remote = module.url.startswith(("./", "../")) and _remote_url(target, config)
            if is_beside_remote or not local_path(url, target.root):
                known += await asyncio.to_thread(_declared_urls, writer, module.name)
            if module.url in known and _is_host_made(target, self._asked):
                together.append(copy)
            else:
                await scope.approve(["clone", shown], f"it copies {copy}, as the user")
        if together:
            reason = f"it copies {', '.join(together)}, as the user"
            await self._asked.approve(self._call.words, reason)
        return sources

    async def _move(self, module: Submodule) -> None:
        writer = await self._repositories.open(module.folder)
        target, real = writer.target, writer.target.real
        if target.root != module.folder:
            raise Rejected(f"{self._scope.name_of(module.folder)}/.git leads to no repository")
        if real.resolve("HEAD") == module.commit:
            return
        command: list[str] | None = ["fetch", "origin"]
        if _is_host_made(target, self._asked) and not real.resolve(f"{module.commit}^{{commit}}"):
            url = without_credentials(real.config().get("remote.origin.url"))
            await self._asked.approve(self._call.words, f"it fetches from {url}, as the user")
            command = None
        await _fetch_commit(target, module.commit, command)
        words = ["checkout", "--quiet", "--detach", module.commit]
        result = await writer.write(replace(self._call, words=words, folder=module.folder))
        if result.is_error:
            raise Rejected(f"in {self._scope.name_of(module.folder)}: {result.text}")
        self._note(module)

    def _note(self, module: Submodule) -> None:
        name = self._scope.name_of(module.folder)
        self.done.append(f"Submodule path '{name}': checked out '{module.commit}'")


def _declared_urls(writer: GitWriter, name: str) -> list[str]:
    """Returns the URLs that a submodule had before this run, or has in the upstream branch."""
    upstream = writer.target.real.git.attempt("rev-parse", "--symbolic-full-name", "@{upstream}")[1]
    commits = [writer.first_commit] if writer.first_commit else []
    if upstream.startswith(b"refs/remotes/"):
        commits.append(os.fsdecode(upstream).strip())
    declared = [_declared(writer.target.real, commit).get(name, {}) for commit in commits]
    return [facts["url"] for facts in declared if "url" in facts]


def _is_host_made(target: GitTarget, outermost: GitTarget) -> bool:
    """Whether a repository is the outermost, or keeps its git folder within that one's."""
    return target.real.paths.git_folder.is_relative_to(outermost.real.paths.git_folder)


def _declared(real: RealRepository, commit: str) -> dict[str, dict[str, str]]:
    """Reads `.gitmodules` from a commit, or from the index if that is empty."""
    declared: dict[str, dict[str, str]] = {}
    listing = real.git.attempt("config", "-z", "--list", "--blob", f"{commit}:.gitmodules")[1]
    for key, value in parse_config(listing):
        name, _, fact = key.removeprefix("submodule.").rpartition(".")
        declared.setdefault(name, {})[fact] = value
    return declared


def _remote_url(target: GitTarget, config: GitConfig) -> str:
    remote = config.get(f"branch.{target.real.paths.branch()}.remote") or "origin"
    return config.get(f"remote.{remote}.url")


def _absolute(url: str, target: GitTarget, config: GitConfig) -> str:
    """Resolves a submodule's URL that is relative to the outer repository's remote."""
    if not url.startswith(("./", "../")):
        return url
    base = (_remote_url(target, config) or str(target.root)).rstrip("/")
    while url.startswith(("./", "../")):
        step, _, url = url.partition("/")
        if step == "..":
            base = re.sub(r"/[^/:]*$|(?<=:)[^/:]*$", "", base)
    return base + url if base.endswith(":") else f"{base}/{url}"


async def _install(
    repositories: Repositories,
    outer: GitTarget,
    module: Submodule,
    options: list[str],
    call: GitCall,
) -> None:
    """Clones, checks out and registers a submodule."""
    scope, folder = repositories.scope, module.folder
    git_folder = _git_folder(outer, module.name)
    pointer = f"gitdir: {os.path.relpath(git_folder, folder)}"
    is_new, inner = False, None
    try:
        if not git_folder.exists():
            async with clone.downloaded(scope, module.url, options, folder, module.commit) as real:
                if git_folder.exists():
                    raise Rejected(CHANGED_MEANWHILE)
                git_folder.parent.mkdir(parents=True, exist_ok=True)
                is_new = True
                await to_the_end(asyncio.to_thread(shutil.move, real.paths.git_folder, git_folder))
                give_to_owner_of(outer.root, outer.real.paths.git_folder / "modules")
        _connect(outer, git_folder, folder)
        async with clone.removed_on_failure(scope, folder):
            await clone.in_sandbox(scope, 'mkdir -p "$1" && echo "$2" > "$1/.git"', folder, pointer)
            opened = (await repositories.open(folder)).target
            if opened.real.paths.git_folder != git_folder:
                raise Rejected(CHANGED_MEANWHILE)
            inner, what = opened, []
            if module.commit != "HEAD":
                what = ["--detach", module.commit]
                await _fetch_commit(inner, module.commit, None)
            await clone.check_out(repositories, replace(call, folder=folder), *what)
    finally:  # An interruption that comes as the files are written leaves a whole submodule.
        if inner and os.path.lexists(folder / ".git"):
            if record := inner.record:
                record.add_pointer(pointer)
            outer.real.git.run("config", f"submodule.{module.name}.url", module.url)
            outer.real.git.run("config", f"submodule.{module.name}.active", "true")
        elif is_new:
            shutil.rmtree(git_folder, ignore_errors=True)


def _connect(outer: GitTarget, git_folder: Path, folder: Path) -> None:
    """Names a submodule's folder in its settings. `deinit` takes that out, and a move dates it."""
    if link := link_out_of(Repository(folder, git_folder, git_folder)):
        raise Rejected(f"{outer.scope.name_of(link)} leads out of its repository. Tell the user")
    setting = ("config", "--file", str(git_folder / "config"), "core.worktree")
    old = os.fsdecode(outer.real.git.attempt(*setting)[1]).strip()
    if old and os.path.lexists(git_folder / old / ".git"):
        raise Rejected(f"{git_folder} belongs to another folder. The user must mend that")
    outer.real.git.run(*setting, os.path.relpath(folder, git_folder))


async def _fetch_commit(target: GitTarget, commit: str, command: list[str] | None) -> None:
    for arguments in (["origin"], ["origin", commit]):
        if not target.real.resolve(f"{commit}^{{commit}}"):
            if (result := await fetch(target, arguments, command)).is_error:
                raise Rejected(result.text)
            await download_lfs(target.scope, target.real, "origin", commit)
            command = None


def _git_folder(outer: GitTarget, name: str) -> Path:
    modules = outer.real.paths.git_folder / "modules"
    folder = modules / name
    above = (parent for parent in folder.parents if modules in parent.parents)
    is_nested = any((parent / "HEAD").exists() for parent in above)
    if not _NAME.fullmatch(name) or os.path.realpath(folder) != str(folder) or is_nested:
        raise Rejected(f"{name} cannot be the name of a submodule")
    return folder


async def _add(repositories: Repositories, writer: GitWriter, call: GitCall) -> ToolOutput:
    target, scope = writer.target, repositories.scope
    options, names = split_options("submodule add", call.words[2:], _ADD_OPTIONS, "URL [PATH]")
    if len(names) not in (1, 2):
        raise Rejected("write it as submodule add URL [PATH]")
    config = await asyncio.to_thread(target.real.config)
    url = clone.checked_source(scope, _absolute(names[0], target, config), call.folder)
    path = names[1] if names[1:] else clone.default_name(url)
    folder = clone.empty_place(scope, call.folder / path)
    name = os.path.relpath(folder, target.root)
    target.check_files([".gitmodules", name])
    if _git_folder(target, name).exists():
        raise Rejected(f"the repository has had a submodule named {name}. Choose another path")
    shown = without_credentials(url)
    reason = f"it copies {shown} into {scope.name_of(folder)}, as the user"
    await target.approve(["submodule", "add", shown], reason)
    branches = [option.partition("=")[2] for option in options if option.startswith("--branch=")]
    module = Submodule(name, folder, url, "HEAD")
    await _install(repositories, target, module, options, call)
    branch = branches[-1] if branches else ""
    staging = ["add", "--force", "--no-warn-embedded-repo", "--", name, ".gitmodules"]

    async def declare() -> ToolOutput:
        await clone.in_sandbox(scope, _DECLARE, target.root, name, names[0], branch)
        return await writer.write(replace(call, words=staging, folder=target.root))

    try:
        result = await to_the_end(declare())
    except (Rejected, GitFailed) as error:
        raise ToolError(f"The submodule {name} was cloned, but not staged: {error}") from None
    return result if result.is_error else ToolOutput(f"Added the submodule {name}, and staged it.")
