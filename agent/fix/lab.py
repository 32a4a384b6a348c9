"""Where everything is tried: the starting state, its copies, and a fresh sandbox for each."""

import asyncio
import contextlib
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import AsyncIterator, Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from agent.commits.real import RealRepository
from agent.core.permissions import Gate
from agent.core.workbench import Site, set_up, start_sandbox
from agent.errors import SandboxError, UsageError
from agent.fix import copies
from agent.fix.judge import TestRun
from agent.fix.litter import SOURCE, Litter
from agent.fix.patch import Edits, apply_patch, edits_between, make_patch
from agent.fix.redaction import Redactor
from agent.fix.results import read_results
from agent.fix.unsandboxed import borrow_dependencies, editable_folders
from agent.paths import remove_tree
from agent.protocol import Emit
from agent.sandbox.mounts import STORAGE
from agent.sandbox.sandbox import Refused, Sandbox
from agent.sandbox.spec import SandboxSpec
from agent.tools.output import failure_code, printed_text
from agent.workspace.files import read_within
from agent.workspace.repository import find_repository
from agent.workspace.survey import survey

_MAX_OUTPUT_BYTES = 8 * 2**20
_MAX_REPORT_BYTES = 64 * 2**20
_REPORT = "kimi-agent-junit.xml"


@dataclass(frozen=True)
class Workplace:
    folder: Path
    stamps: copies.Stamps
    sandbox: Sandbox
    gate: Gate


class Lab:
    litter: Litter
    existing: Collection[str]

    def __init__(
        self, site: Site, scratch: Path, command: str, timeout: float, redact: Redactor, emit: Emit
    ) -> None:
        self.site = site
        self.checkout = site.spec.workspace
        self.start = scratch / "start"
        self.command = command
        self.redact = redact
        self._scratch = scratch
        self._timeout = timeout
        self._emit = emit
        self._isolated = site.backend.isolated
        self._asks_for_junit = True
        self._dependencies: list[Path] = []
        self._editable: list[str] = []

    async def prepare(self, leave_out: Collection[Path]) -> None:
        """Take the starting state, and run or reuse the set-up."""
        site, spec = self.site, self.site.spec
        if not self._isolated:
            await set_up(site, spec, self._emit)
            self._editable = await editable_folders(site, self.command)
        found = await asyncio.to_thread(survey, self.checkout, spec.secrets, spec.private_folders)
        self._dependencies = found.dependency_folders
        skip = [*spec.private_folders, *found.secrets, *leave_out]
        with _explained(f"copy {self.checkout}"):
            await asyncio.to_thread(copies.copy_tree, self.checkout, self.start, skip)
            if self._isolated and site.settings.setup:
                await self._set_up_on_the_copy()
        self.existing = await asyncio.to_thread(copies.stamps_of, self.start)
        self.litter = Litter(self.checkout, self.start, await asyncio.to_thread(self._tracked))

    @contextlib.asynccontextmanager
    async def workplace(self, edits: Edits, emit: Emit | None = None) -> AsyncIterator[Workplace]:
        """Raises GitFailed if the edits do not apply."""
        base = Path(tempfile.mkdtemp(prefix="", dir=self._scratch))
        try:
            with _explained(f"copy {self.checkout}"):
                spec, stamps = await asyncio.to_thread(self._furnish, base, edits)
            sandbox, gate = start_sandbox(self.site, spec, emit or self._emit, None)
            try:
                yield Workplace(base / self.checkout.name, stamps, sandbox, gate)
            finally:
                await sandbox.close()
        finally:
            await asyncio.to_thread(remove_tree, base)

    async def edits_in(self, place: Workplace) -> tuple[Edits, list[str]]:
        """And the source files that are ignored. The sandbox must be closed by now."""

        def collect() -> tuple[Edits, list[str]]:
            touched = copies.touched_since(place.folder, place.stamps)
            edits = edits_between(self.start, place.folder, touched)
            kept = {path: edit for path, edit in edits.items() if not self.litter.holds(path, edit)}
            ignored = edits.keys() - kept.keys() - self.litter.made_by_tests
            return kept, [path for path in ignored if SOURCE.search(path)]

        return await asyncio.to_thread(collect)

    async def test(self, edits: Edits) -> TestRun:
        async with self.workplace(edits) as place:
            return await self.test_in(place)

    async def test_in(self, place: Workplace) -> TestRun:
        spec = place.sandbox.spec
        assert spec.storage
        report = spec.storage.home / _REPORT
        report.unlink(missing_ok=True)
        seen_as = STORAGE / "home" / _REPORT if self._isolated else report
        option = shlex.quote(f"--junitxml={seen_as}") * self._asks_for_junit
        script = 'export PYTEST_ADDOPTS="${PYTEST_ADDOPTS-} $1"; set --\n' + self.command
        before = await asyncio.to_thread(copies.stamps_of, place.folder)
        try:
            argv = ["bash", "-c", script, "bash", option]
            output = await place.sandbox.run(argv, self._timeout, _MAX_OUTPUT_BYTES)
        except Refused as refusal:
            raise SandboxError(f"The test command could not run: {refusal}") from None
        text = "\n".join([printed_text(output), *place.sandbox.take_problems()])
        if self._asks_for_junit and "unrecognized arguments: --junitxml" in text:
            self._asks_for_junit = False
            return await self.test_in(place)
        touched = await asyncio.to_thread(copies.touched_since, place.folder, before)
        written = [place.folder / path for path in sorted(touched) if path.endswith(".xml")]
        reports = [read_within(report, spec.storage.home, _MAX_REPORT_BYTES)]
        reports += [read_within(path, place.folder, _MAX_REPORT_BYTES) for path in written]
        text, pytests = re.subn(
            rf"(?m)^.*generated xml file: .*{_REPORT}.*\n", "", self.redact(text)
        )
        text = text.replace(f"{spec.workspace}/", "")
        cleaned = (self.redact.data(data) for data in reports if data)
        results = await asyncio.to_thread(read_results, text, cleaned)
        results.partial = pytests > 1
        return TestRun(failure_code(output), text, results, output.seconds, output.stopped, touched)

    def _furnish(self, base: Path, edits: Edits) -> tuple[SandboxSpec, copies.Stamps]:
        """What set-up installed is shared read-only, or copied, so that no attempt can bend it."""
        spec, folder, own = self.site.spec, base / self.checkout.name, base / ".storage"
        assert spec.storage
        copies.copy_tree(self.start, folder)
        stamps = copies.stamps_of(folder)
        apply_patch(make_patch(edits), folder)
        shutil.copytree(spec.storage.home, own / "home", symlinks=True)
        (own / "git").mkdir()
        storage = replace(spec.storage, home=own / "home", git=own / "git", frozen=True)
        spec = replace(spec, copy=folder, storage=storage)
        if not self._isolated:
            borrow_dependencies(self.checkout, folder, self._dependencies, list(stamps))
            stamps |= {p: s for p, s in copies.stamps_of(folder).items() if p not in edits}
            folders = [str(folder / name) for name in self._editable]
            search = os.pathsep.join(filter(None, [*folders, spec.env.get("PYTHONPATH")]))
            spec = replace(
                spec,
                workspace=folder,
                env={**spec.env, **({"PYTHONPATH": search} if search else {})},
            )
        copies.give_to_owner_of(self.checkout, base)
        return spec, stamps

    async def _set_up_on_the_copy(self) -> None:
        """What it adds to the tree, such as an egg-info, is cached with the rest."""
        products = self.site.environment.products
        before = await asyncio.to_thread(copies.stamps_of, self.start)

        def keep_products() -> None:
            if made := copies.touched_since(self.start, before) - before.keys():
                copies.copy_files(self.start, products, made)

        await asyncio.to_thread(copies.give_to_owner_of, self.checkout, self.start)
        await set_up(self.site, replace(self.site.spec, copy=self.start), self._emit, keep_products)
        absent = copies.stamps_of(products).keys() - copies.stamps_of(self.start).keys()
        await asyncio.to_thread(copies.copy_files, products, self.start, absent)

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
