"""Keeps the workspace's starting state, and makes copies of it, each with a fresh sandbox."""

import asyncio
import contextlib
import copy
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from agent.core.runtime.factory import RuntimeFactory
from agent.errors import SandboxError, UsageError
from agent.protocol.events import Emit, Notice
from agent.sandbox.layers import can_overlay
from agent.sandbox.output import failure_code
from agent.sandbox.sandbox import Refused, Sandbox
from agent.sandbox.spec import SandboxSpec
from agent.storage.paths import remove_tree
from agent.tools.shell.output import printed_text
from agent.verify.builds import Builds
from agent.verify.judge import TestRun
from agent.verify.results import Results, read_results
from agent.verify.runners.reporting import Reporting
from agent.verify.unsandboxed import borrow_dependencies, editable_folders
from agent.workspace import copies
from agent.workspace.build_artefacts import SOURCE, BuildArtefacts
from agent.workspace.git.real import RealRepository
from agent.workspace.git.repository import find_repository
from agent.workspace.keys.masker import Masker
from agent.workspace.owner import give_to_owner_of
from agent.workspace.patch import MAX_FILE_BYTES, Edits, apply_patch, edits_between, make_patch
from agent.workspace.survey import survey

_MAX_OUTPUT_BYTES = 8 * 2**20
_WORTH_SHARING_BYTES = 8 * 2**20


@dataclass(frozen=True)
class WorkspaceCopy:
    spec: SandboxSpec
    stamps: copies.Stamps

    @property
    def folder(self) -> Path:
        assert self.spec.copy
        return self.spec.copy


class WorkspaceCopies:
    artefacts: BuildArtefacts
    existing: copies.Stamps

    def __init__(
        self,
        factory: RuntimeFactory,
        command: str,
        timeout: float,
        redact: Masker,
        emit: Emit,
        command_name: str = "--test",
    ) -> None:
        scratch = factory.environment.storage.layers
        self.builds = Builds(factory, emit)
        self.factory = factory
        self.checkout = factory.spec.workspace
        self.start = scratch / "start"
        self.command = command
        self.command_name = command_name
        """What a message calls the command when the user should correct it."""
        self.redact = redact
        self._scratch = scratch
        self._timeout = timeout
        self._emit = emit
        self._isolated = factory.backend.isolated
        self._asks_for_junit = True
        self._unpatched: dict[str, TestRun] = {}  # Both by command.
        self._whole_chains: dict[str, Results] = {}
        self._dependencies: list[Path] = []
        self._editable: list[str] = []
        self._shared: set[str] = set()

    async def prepare(self, leave_out: Collection[Path]) -> None:
        """Takes the starting state, and runs or reuses the set-up."""
        factory, spec = self.factory, self.factory.spec
        if not self._isolated:
            await self.builds.set_up(spec)
            self._editable = await editable_folders(factory, self.command)
        found = await asyncio.to_thread(survey, self.checkout, spec.secrets, spec.private_folders)
        self._dependencies = found.dependency_folders
        skip = [*spec.private_folders, *found.secrets, *leave_out]
        with _explained(f"copy {self.checkout}"):
            await asyncio.to_thread(copies.copy_tree, self.checkout, self.start, skip)
            if self._isolated and factory.plan:
                await asyncio.to_thread(give_to_owner_of, self.checkout, self.start)
                await self.builds.set_up(replace(spec, copy=self.start))
        self.existing = await asyncio.to_thread(copies.stamps_of, self.start)
        self.artefacts = BuildArtefacts(
            self.checkout, self.start, await asyncio.to_thread(self._tracked)
        )
        with _explained(f"copy {self.checkout}"):
            await asyncio.to_thread(self._share_large_files)

    @contextlib.asynccontextmanager
    async def fresh_copy(
        self, edits: Edits, without: Collection[str] = ()
    ) -> AsyncIterator[WorkspaceCopy]:
        """Makes a copy of the starting state. Raises GitFailed if the edits do not apply."""
        base = Path(tempfile.mkdtemp(prefix="", dir=self._scratch))
        try:
            with _explained(f"copy {self.checkout}"):
                furnished = await asyncio.to_thread(self._furnish, base, edits, without)
            yield WorkspaceCopy(*furnished)
        finally:
            await asyncio.to_thread(remove_tree, base)

    async def edits_in(self, place: WorkspaceCopy) -> tuple[Edits, list[str]]:
        """Returns a copy's edits, and its changed source files that are ignored.

        The sandbox must be closed by now.
        """

        def collect() -> tuple[Edits, list[str]]:
            touched = copies.touched_since(place.folder, place.stamps)
            edits = edits_between(self.start, place.folder, touched)
            kept = {
                path: edit for path, edit in edits.items() if not self.artefacts.holds(path, edit)
            }
            ignored = edits.keys() - kept.keys() - self.artefacts.made_by_tests
            return kept, [path for path in ignored if SOURCE.search(path)]

        return await asyncio.to_thread(collect)

    def for_command(self, command: str, give_up_after: float | None = None) -> "WorkspaceCopies":
        """Returns the same copies, with another command. Call it after `prepare`."""
        other = copy.copy(self)
        other.command = command
        if give_up_after:  # Running out of that time is expected, so the user is not told.
            other._timeout, other._emit = min(self._timeout, give_up_after), lambda _: None
        return other

    async def test(self, edits: Edits) -> TestRun:
        return (await self.test_until(edits, lambda runs: True))[0]

    async def test_until(
        self, edits: Edits, enough: Callable[[list[TestRun]], bool]
    ) -> list[TestRun]:
        """Rebuilds in one fresh copy, and runs the tests there until `enough` says so."""
        runs = await self._runs(edits, enough)
        if not edits:
            self._unpatched.setdefault(self.command, runs[0])
        for run in runs:
            if edits and self._gets_further(run):
                if self.command not in self._whole_chains:
                    (whole,) = await self._runs({}, lambda runs: True, go_on=True)
                    self._whole_chains[self.command] = whole.results
                run.results.further = self._whole_chains[self.command]
        return runs

    def _gets_further(self, run: TestRun) -> bool:
        """Whether runners ran that a failure had kept from running, as in `a && b`."""
        before = self._unpatched.get(self.command)
        if before is None or before.passed:
            return False
        return len(run.results.sources) > len(before.results.sources) > 0

    async def _runs(
        self, edits: Edits, enough: Callable[[list[TestRun]], bool], go_on: bool = False
    ) -> list[TestRun]:
        stale = self.builds.stale_entries(bool(edits))
        async with self.fresh_copy(edits, stale or ()) as place:
            spec, stamps = place.spec, place.stamps
            failure = None if stale is None else await self.builds.rebuild(spec)
            if failure is None:
                folder = spec.on_host(spec.workspace)
                built = await asyncio.to_thread(copies.touched_since, folder, stamps)
                rewritten = await asyncio.to_thread(self._rewritten, folder, built - edits.keys())
                sandbox = self.factory.start_sandbox(spec, self._emit)
                try:
                    runs = [await self._test_in(place, sandbox, go_on)]
                    while not enough(runs):
                        runs.append(await self._test_in(place, sandbox, go_on))
                finally:
                    await sandbox.close()
                runs[0].touched |= built - edits.keys()
                runs[0].notes, runs[0].rewritten = self.builds.notes, rewritten
                return runs
        if not self.builds.is_known_to_work_offline:
            async with self.fresh_copy({}, stale or ()) as unpatched:
                await self.builds.try_offline(unpatched.spec)
            if not self.builds.is_known_to_work_offline:
                return await self._runs(edits, enough, go_on)
        output = self.redact(f"$ {self.builds.command}\n{failure.output}")
        return [TestRun(failure.command_exit_code, output, Results(), 0, built=False)]

    def _rewritten(self, folder: Path, built: set[str]) -> Edits:
        sources = [p for p in built if not (self.builds.has_made(p) or self.artefacts.ignores(p))]
        return edits_between(self.start, folder, sources)

    async def _test_in(self, place: WorkspaceCopy, sandbox: Sandbox, go_on: bool) -> TestRun:
        await sandbox.ready()
        reporting = Reporting(sandbox)
        await asyncio.to_thread(reporting.install, self.checkout)
        argv = reporting.argv(self.command, self.existing, junit=self._asks_for_junit, go_on=go_on)
        before = await asyncio.to_thread(copies.stamps_of, place.folder)
        try:
            output = await sandbox.run(argv, self._timeout, _MAX_OUTPUT_BYTES)
        except Refused as refusal:
            raise SandboxError(f"The test command could not run: {refusal}") from None
        if output.stopped:
            stop = f"The test run timed out after {self._timeout:g} s, so it counts as failing."
            self._emit(Notice(f"{stop} If the tests are only slow, raise --test-timeout."))
        blocked = sandbox.take_problems()
        text = "\n".join([printed_text(output), *blocked])
        if self._asks_for_junit and "unrecognized arguments: --junitxml" in text:
            self._asks_for_junit = False
            return await self._test_in(place, sandbox, go_on)
        touched = await asyncio.to_thread(copies.touched_since, place.folder, before)
        root = f"{sandbox.spec.workspace}/"
        text, is_partial = reporting.tidy(self.redact(text))
        text = text.replace(root, "")
        reports = (
            report._replace(data=self.redact.data(report.data).replace(os.fsencode(root), b""))
            for report in reporting.reports(place.folder, touched)
        )
        results = await asyncio.to_thread(read_results, text, reports)
        results.partial = is_partial
        return TestRun(
            exit_code=failure_code(output),
            output=text,
            results=results,
            seconds=output.seconds,
            timed_out=output.stopped,
            touched=touched,
            blocked=blocked,
            services_down=sorted(map(str, sandbox.ports.down)),
        )

    def _furnish(
        self, base: Path, edits: Edits, without: Collection[str]
    ) -> tuple[SandboxSpec, copies.Stamps]:
        """Makes a copy with the edits.

        It shares what set-up installed, and writes to its own layers.
        """
        spec, folder, own = self.factory.spec, base / self.checkout.name, base / ".storage"
        assert spec.storage
        copies.copy_tree(
            self.start, folder, [self.start / path for path in (*self._shared, *without)]
        )
        stamps = copies.stamps_of(folder)
        apply_patch(make_patch(edits), folder)
        (own / "git").mkdir(parents=True)
        storage = replace(spec.storage, git=own / "git", layers=own, shared=True)
        shared_files = self._scratch / "shared" if self._shared else None
        spec = replace(spec, copy=folder, storage=storage, shared_files=shared_files)
        if not self._isolated:
            borrow_dependencies(self.checkout, folder, self._dependencies, list(stamps))
            stamps |= {p: s for p, s in copies.stamps_of(folder).items() if p not in edits}
            folders = [str(folder / name) for name in self._editable]
            search = os.pathsep.join(filter(None, [*folders, spec.env.get("PYTHONPATH")]))
            shutil.copytree(storage.home, own / "home", symlinks=True)
            spec = replace(
                spec,
                storage=replace(storage, home=own / "home"),
                workspace=folder,
                env={**spec.env, **({"PYTHONPATH": search} if search else {})},
            )
        give_to_owner_of(self.checkout, base)
        return spec, stamps

    def _share_large_files(self) -> None:
        """Leaves large files that no patch can hold out of the copies.

        They show through an overlay.
        """
        sizes = {p: stamp[1] for p, stamp in self.existing.items() if not self.builds.has_made(p)}
        if sum(sizes.values()) < _WORTH_SHARING_BYTES:
            return
        unpatchable = {
            path
            for path, size in sizes.items()
            if size > MAX_FILE_BYTES or self.artefacts.ignores(path)
        }
        is_worth_it = sum(sizes[path] for path in unpatchable) >= _WORTH_SHARING_BYTES
        if is_worth_it and can_overlay(self.factory.spec, self.factory.backend, self.checkout):
            self._shared = unpatchable
            for path in unpatchable:
                (link := self._scratch / "shared" / path).parent.mkdir(parents=True, exist_ok=True)
                os.link(self.start / path, link, follow_symlinks=False)
            give_to_owner_of(self.checkout, self._scratch / "shared")

    def _tracked(self) -> set[str]:
        repository = find_repository(self.checkout)
        if repository is None:
            return set()
        paths = (repository.root / os.fsdecode(path) for path in RealRepository(repository).index())
        return {str(p.relative_to(self.checkout)) for p in paths if p.is_relative_to(self.checkout)}


@contextlib.contextmanager
def _explained(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"Cannot {action}: {error}. Free some space, or correct the permissions; "
            "a file in `secrets` is left out."
        ) from None
