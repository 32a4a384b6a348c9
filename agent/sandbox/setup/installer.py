"""Brings an environment up to date, by a whole set-up or by a rebuild."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from agent.sandbox.setup import extras, products
from agent.sandbox.setup.plan import SetupFailed, SetupPlan
from agent.sandbox.setup.rebuilder import Rebuilder
from agent.sandbox.setup.script import ScriptRunner
from agent.sandbox.setup.tree import Tree, scratch_copy
from agent.sandbox.setup.unreviewed import UnreviewedChanges
from agent.sandbox.spec import SandboxSpec
from agent.sandbox.storage import Environment, Installed
from agent.text.wording import name_paths
from agent.workspace import copies
from agent.workspace.ignore.generated import is_bookkeeping
from agent.workspace.project.lock_files import lock_digest
from agent.workspace.project.manifests import is_lock_file

logger = logging.getLogger(__name__)

_AGREE = "Read those changes, then agree with `kimi-agent trust`, or with /setup in the UI."


@dataclass
class Installer:
    """Runs a project's set-up when its inputs have changed."""

    plan: SetupPlan
    environment: Environment
    runner: ScriptRunner
    unreviewed: UnreviewedChanges
    notice: Callable[[str], None]
    test: str | None = None
    """The test command, if it is known."""

    @property
    def rebuilder(self) -> Rebuilder:
        return Rebuilder(self.plan, self.environment, self.runner, self.notice)

    async def ensure(self, spec: SandboxSpec, agreed: bool = False) -> Installed:
        """Sets up or rebuilds, if either is needed.

        Raises SetupFailed. `agreed` means that the user has just asked for a whole set-up.
        """
        async with self.environment.exclusive():
            state = None if agreed else self.environment.installed()
            is_current = state and state.inputs == await self._inputs_digest(spec)
            if not (state and is_current and await self.rebuilder.follow_source(state, spec)):
                self.environment.forget()
                began = time.monotonic()
                logger.info("Set-up begins")
                try:
                    state = await self._install(spec, agreed)
                except SetupFailed:
                    logger.warning("Set-up failed after %.1f s", time.monotonic() - began)
                    raise
                logger.info("Set-up ended after %.1f s", time.monotonic() - began)
                state.inputs = await self._inputs_digest(spec)  # Installers write lock files.
                self.environment.save(state)
            return state

    async def _install(self, spec: SandboxSpec, agreed: bool) -> Installed:
        plan = self.plan
        tree = await asyncio.to_thread(Tree.of, spec.on_host(spec.workspace))
        self.runner.progress(f"Setting up: {plan.label or plan.install}")
        guarded = self.runner.backend.isolated and not agreed and self.unreviewed.agent_has_worked
        changed = await asyncio.to_thread(self.unreviewed.paths) if guarded else set()
        inputs = plan.consulted | plan.scripts(spec.workspace)
        hindrance = None
        if changed_inputs := {path for path in changed if path in inputs or is_lock_file(path)}:
            hindrance = _changed_by_agent(changed_inputs)
        elif guarded and not spec.copy and self.unreviewed.agent_is_working:
            hindrance = "an agent is at work in this folder, and can change what set-up runs"
        try:
            if hindrance:
                logger.info("Set-up runs offline, because %s", hindrance)
                await self.runner.offline(plan.install, spec)
                state = await asyncio.to_thread(self._describe, spec, tree)
            elif guarded:
                state = await self._install_without(changed, spec, tree)
            else:
                await self._install_online(spec)
                state = await asyncio.to_thread(self._describe, spec, tree)
        except SetupFailed as failure:
            raise self._explained(failure, hindrance, changed) from None
        if plan.build or (state.rebuild and changed and not hindrance):
            try:
                await self.rebuilder.build(state, spec)
            except SetupFailed as failure:
                raise self._explained(failure, _changed_by_agent(changed), changed) from None
        await asyncio.to_thread(self.rebuilder.take_stock, state, spec, tree)
        return state

    async def _install_online(self, spec: SandboxSpec) -> None:
        if self.runner.backend.isolated and spec.added:
            spec = await asyncio.to_thread(self._without_unreviewed_folders, spec)
        assert spec.storage
        script, secrets = self.plan.install, self.runner.indexes.secrets
        if self.runner.backend.isolated:
            script = extras.around(script, spec.workspace, self.test)
        await asyncio.to_thread(self.environment.clear, bool(secrets))
        try:
            self.environment.note_hosts(await self.runner.online(script, spec))
        finally:
            await asyncio.to_thread(products.remove_secrets, spec.storage, secrets)

    def _without_unreviewed_folders(self, spec: SandboxSpec) -> SandboxSpec:
        """Leaves out the added folders in which set-up could find what a model wrote."""
        for folder in spec.added:
            changes = self.unreviewed.of(folder.path)
            if changes.agent_is_working or changes.paths():
                self.notice(
                    f"Set-up runs without {folder.path}, since an agent has worked there. "
                    "Read its changes, then agree with `kimi-agent trust` in that folder."
                )
                added = tuple(other for other in spec.added if other != folder)
                mounts = (path for path in spec.extra_mounts if not _overlap(path, folder.path))
                spec = replace(spec, added=added, extra_mounts=tuple(mounts))
        return spec

    async def _install_without(self, changed: set[str], spec: SandboxSpec, real: Tree) -> Installed:
        """Installs on a copy of the workspace as it was before the agent's changes."""
        with contextlib.ExitStack() as cleanup:
            copy = await asyncio.to_thread(cleanup.enter_context, scratch_copy(spec))
            await asyncio.to_thread(self.unreviewed.revert_in, copy, changed)
            tree = await asyncio.to_thread(Tree.of, copy)
            await self._install_online(replace(spec, copy=copy))
            state = await asyncio.to_thread(self._describe, spec, tree)
            made = await asyncio.to_thread(tree.touched)
            if changed and state.rebuild:  # The rest was built from the old source.
                made = set(filter(is_bookkeeping, made))
            made -= {path for path in changed if os.path.lexists(real.root / path)}
            await asyncio.to_thread(copies.replace_files, copy, real.root, made)
            return state

    def _describe(self, spec: SandboxSpec, tree: Tree) -> Installed:
        """Decides what must run again when the source changes."""
        assert spec.storage
        plan = self.plan
        if self.runner.backend.isolated:
            products.remove_egg_info(spec.storage, tree.root, tree.new_entries())
        local = products.local_packages(spec.storage, spec.workspace)
        made = [path for path in tree.touched() if not is_bookkeeping(path)]
        if self.test is None:
            # A session's start must stay quick, and the model can see a stale build for itself.
            may_build = any(products.is_code(tree.root, path) for path in made)
        else:
            may_build = bool(made) or not (plan.label or products.only_fetches(plan.install))
        builds = may_build or any(local.values())
        rebuild = plan.build or (plan.install if builds else None)
        return Installed(rebuild=rebuild, local_packages=list(local))

    async def _inputs_digest(self, spec: SandboxSpec) -> str:
        scripts = self.plan.scripts(spec.workspace)
        return await asyncio.to_thread(lock_digest, spec.workspace, spec.private_folders, scripts)

    def _explained(
        self, failure: SetupFailed, hindrance: str | None, changed: set[str]
    ) -> SetupFailed:
        remedy = "Correct --setup (the `setup` setting)."
        if self.plan.label:
            remedy = f"It was: {self.plan.install}\nGive a command of your own with --setup."
        if hindrance:
            remedy = f"It had no network and no credentials, because {hindrance}. {_AGREE}"
        elif failure.command_exit_code == 127:
            remedy += " " + self.runner.backend.missing_program("such program")
        elif self.runner.backend.isolated:
            remedy += " It cannot change the image: add a system package with --package NAME."
        if changed and not hindrance:
            remedy += f"\nIt ran without an agent's changes to {name_paths(changed, 5)}. {_AGREE}"
        lines = [f"The set-up command {failure}:", failure.last_lines, remedy]
        return SetupFailed("\n".join(filter(None, lines)))


def _overlap(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)


def _changed_by_agent(paths: set[str]) -> str:
    return f"these changed while an agent was at work: {name_paths(paths)}"
