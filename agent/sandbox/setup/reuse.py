"""Gives a worktree a copy of what is installed for its project, so that it installs nothing.

It is a copy, so that sessions in two worktrees can each change theirs.
"""

import asyncio
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePath

from agent.sandbox.setup.plan import SetupPlan
from agent.sandbox.spec import SandboxSpec
from agent.sandbox.storage import Environment, Installed
from agent.text.wording import name_paths
from agent.workspace import copies
from agent.workspace.ignore.excludes import Excludes
from agent.workspace.ignore.folders import NODE_MODULES, VENV
from agent.workspace.ignore.generated import is_bookkeeping
from agent.workspace.ignore.patterns import restricts
from agent.workspace.owner import give_to_owner_of
from agent.workspace.patch import read_file
from agent.workspace.project.lock_files import lock_digest
from agent.workspace.survey import survey
from agent.workspace.worktrees.location import Worktree, worktrees_of
from agent.workspace.worktrees.relocation import Relocation


@dataclass(frozen=True, kw_only=True)
class SetupReuse:
    worktree: Worktree
    spec: SandboxSpec
    environment: Environment
    progress: Callable[[str], object]
    """It is called from other threads."""

    async def ensure(self, plan: SetupPlan | None, isolated: bool) -> None:
        """Copies what the worktree lacks. Raises OSError, and then set-up can install it."""
        worktree, environment = self.worktree, self.environment
        async with environment.exclusive():
            if not (plan and isolated):
                await asyncio.to_thread(self._copy_the_hosts_folders)
            if not plan or environment.installed() or environment.is_shared():
                return
            roots = [worktree.checkout]
            if isolated:  # Otherwise the packages are the host's folders, from the checkout.
                roots += [
                    other.root for other in worktrees_of(worktree.project) if other != worktree
                ]
            for root in roots:
                source = environment.twin_for(root / worktree.below)
                if not source.installed():
                    continue
                with source.in_use():
                    async with source.exclusive():
                        if await asyncio.to_thread(self._copy_if_it_fits, plan, root, source):
                            return

    def _copy_if_it_fits(self, plan: SetupPlan, root: Path, source: Environment) -> bool:
        origin, workspace = root / self.worktree.below, self.spec.workspace
        state, inputs = source.installed(), self._inputs_digest(plan, workspace)
        if state is None or (state.inputs != inputs and not self._has_same(plan, origin, state)):
            return False
        self.progress(f"Copying the set-up of {origin}.")
        self._copy_setup(root, source, state)
        state.inputs = self._inputs_digest(plan, workspace)
        self.environment.save(state)
        return True

    def _has_same(self, plan: SetupPlan, origin: Path, state: Installed) -> bool:
        """Whether the origin was set up from the worktree's files, and perhaps from more.

        An installer may have written a lock file there that nobody committed.
        """
        workspace = self.spec.workspace
        found = survey(workspace, skip=self.spec.private_folders, lock_files=True).lock_files
        names = {*plan.scripts(workspace), *(path.relative_to(workspace) for path in found)}
        return state.inputs == self._inputs_digest(plan, origin) and all(
            read_file(origin, str(name)) == read_file(workspace, str(name)) for name in names
        )

    def _inputs_digest(self, plan: SetupPlan, folder: Path) -> str:
        return lock_digest(folder, self.spec.private_folders, plan.scripts(folder))

    def _copy_the_hosts_folders(self) -> None:
        project, workspace = self.worktree.project, self.spec.workspace
        found = survey(project, self.spec.secrets, self.spec.private_folders)
        names = (str(folder.relative_to(project)) for folder in found.dependency_folders)
        missing = [name for name in names if _has_files(project / name) and self._has_room(name)]
        if not missing:
            return
        # A merge would commit what git does not ignore. An environment may ignore itself.
        ignores = Excludes(workspace).ignores
        wanted = [n for n in missing if ignores(f"{n}/") or (project / n / ".gitignore").exists()]
        if wanted:
            self.progress(f"Copying {name_paths(wanted, 3)} from {project}.")
        relocation = Relocation(self.worktree.checkout, self.worktree.root)
        for name in wanted:
            relocation.copy(project / name, workspace / name, found.secrets)

    def _has_room(self, name: str) -> bool:
        path = self.spec.workspace / name
        is_real = os.path.realpath(path) == str(path) and path.parent.is_dir()
        return is_real and not path.is_file() and not _has_files(path)

    def _copy_setup(self, root: Path, source: Environment, state: Installed) -> None:
        origin, workspace = root / self.worktree.below, self.spec.workspace
        found = survey(origin, skip=self.spec.private_folders, lock_files=True)
        places = {origin / VENV, *found.dependency_folders}
        places |= {path.with_name(NODE_MODULES) for path in found.lock_files}
        self.environment.copy_from(source, places, Relocation(root, self.worktree.root))
        excludes, entries = Excludes(workspace), set(map(PurePath, state.new_entries))

        def was_made(path: str) -> bool:
            is_new = not entries.isdisjoint([PurePath(path), *PurePath(path).parents])
            return is_new or (is_bookkeeping(path) and excludes.ignores(path))

        made = filter(was_made, copies.stamps_of(origin))
        missing = (path for path in made if not os.path.lexists(workspace / path))
        copies.replace_files(
            origin, workspace, [path for path in missing if not restricts(self.spec.secrets, path)]
        )
        give_to_owner_of(self.worktree.checkout, workspace)


def _has_files(folder: Path) -> bool:
    return folder.is_dir() and any(folder.iterdir())
