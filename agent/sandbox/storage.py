"""Manages a project's lasting folders, in cache/environments/FOLDER-HASH/.

`packages` holds download caches and `git` the private copies that git works on. Each `env-*` holds
what one set-up command installed for one image. `fix` has environments and caches of its own, and
its attempts write only to layers above them. `subagents` holds their copies of the workspace.
"""

import asyncio
import contextlib
import fcntl
import functools
import hashlib
import logging
import os
import shutil
from collections.abc import AsyncIterator, Iterable, Iterator
from itertools import chain
from pathlib import Path

import msgspec

from agent.config.hosts import Host
from agent.errors import SandboxError
from agent.sandbox.environment import HOME, PNPM_STORE, WHEELS
from agent.sandbox.spec import Storage
from agent.storage.paths import (
    Home,
    folder_key,
    is_locked,
    make_folder_for,
    remove_tree,
    unwritable,
    write_private,
)
from agent.workspace.owner import give_to_owner_of, sandbox_account
from agent.workspace.worktrees.relocation import Relocation

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_ENVIRONMENTS_KEPT = 4


class Installed(msgspec.Struct):
    """How a set-up left its environment."""

    version: int = FORMAT_VERSION
    inputs: str = ""
    """A digest of the lock files, manifests and scripts."""
    rebuild: str | None = None
    """The command that follows a change of the source, if anything was built from that."""
    source: str = ""
    is_built: bool = True
    local_packages: list[str] = []
    new_entries: list[str] = []
    """The files and folders that it added to the workspace, which a clean build starts without."""
    made: dict[str, int] = {}
    """The files that it wrote in the real workspace, with their times."""
    filled: list[str] = []
    """The dependency folders that hold something. `git clean -x` empties them."""


class Environment:
    """The folders that one set-up command fills for one image."""

    def __init__(
        self,
        home: Home,
        workspace: Path,
        identity: str,
        layers: Path,
        *,
        setup: bool,
        on_copies: bool,
    ) -> None:
        """`identity` tells it from the project's other environments."""
        self.twin_for = functools.partial(
            Environment, home, identity=identity, layers=layers, setup=setup, on_copies=on_copies
        )
        """It returns the environment that the same set-up has in another workspace."""
        self._workspace = workspace
        self._on_copies = on_copies
        self.project_folder = project = home.environments / folder_key(workspace)
        key = hashlib.sha256(os.fsencode(f"{identity}\0{on_copies}")).hexdigest()[:16]
        self.folder = project / f"env-{key}"
        self.products = self.folder / "products"
        """What set-up added to the workspace, if it ran on a copy."""
        self.storage = Storage(
            home=self.folder / "home",
            packages=project / ("packages-for-copies" if on_copies else "packages"),
            git=project / "git",
            accounts=layers / "accounts",
            layers=layers,
            dependencies=self.folder / "dependencies" if setup else None,
        )
        self._state_file = self.folder / "installed.json"
        self._hosts_file = project / "hosts"
        self._download_stamp = self.storage.packages.with_suffix(".downloaded")

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Keeps the folders from being pruned."""
        try:
            self.project_folder.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            self.folder.mkdir(parents=True, exist_ok=True)
            (self.project_folder / "workspace").write_bytes(os.fsencode(self._workspace))
            self._make_folders()
            self._write_accounts()
            lock = open(self.folder / "lock", "w")  # noqa: SIM115
        except OSError as error:
            raise unwritable(self.folder, error) from None
        with lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
            self._lock = lock
            yield

    @contextlib.asynccontextmanager
    async def exclusive(self) -> AsyncIterator[None]:
        """Waits for, and holds, the right to set up. Another session may be doing the same."""
        with open(self.folder / "setup.lock", "w") as lock:
            while True:
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                await asyncio.sleep(0.2)
            yield

    def used_by_others(self, environments: str = "env-*") -> bool:
        fcntl.flock(self._lock, fcntl.LOCK_UN)
        try:
            return any(map(is_locked, self.project_folder.glob(f"{environments}/lock")))
        finally:
            fcntl.flock(self._lock, fcntl.LOCK_SH)

    def is_shared(self) -> bool:
        """Whether another session is using these very folders."""
        return self.used_by_others(self.folder.name)

    def installed(self) -> Installed | None:
        try:
            state = msgspec.json.decode(self._state_file.read_bytes(), type=Installed)
            if state.version == FORMAT_VERSION and self.is_filled(state):
                return state
            logger.info("The last set-up is of another format, or its folders were emptied")
        except FileNotFoundError:
            pass
        except (OSError, ValueError) as error:
            logger.warning("Cannot read %s, so set-up runs again: %s", self._state_file, error)
        return None

    def is_filled(self, state: Installed) -> bool:
        return self._filled().issuperset(state.filled)

    def release(self) -> None:
        """Lets go of the folders, for a session that moves on or sets up afresh."""
        fcntl.flock(self._lock, fcntl.LOCK_UN)

    def forget(self) -> None:
        self._state_file.unlink(missing_ok=True)

    def save(self, state: Installed) -> None:
        state.filled = sorted(self._filled())
        write_private(self._state_file, msgspec.json.encode(state), durable=False)
        locks = sorted(self.project_folder.glob("env-*/lock"), key=os.path.getmtime, reverse=True)
        for lock in locks[_ENVIRONMENTS_KEPT:]:
            if not is_locked(lock):
                remove_tree(lock.parent)

    def clear(self, has_secrets: bool) -> None:
        """Empties the environment before an online set-up, unless another session is using it.

        A model may have planted code in a cache that it wrote to. Such a cache is kept only for a
        new command that has no credentials, since giving one is the user's own act.
        """
        ran_before = (self.folder / "ran").exists()
        if self.is_shared():
            if has_secrets and ran_before and not self._on_copies:
                raise SandboxError(
                    "Set-up needs your credentials, and another session in this folder can change "
                    "what it runs. Close that session, and try again."
                )
            return
        if has_secrets or ran_before:
            since = self._download_stamp.stat().st_mtime_ns if self._download_stamp.exists() else 0
            for cache in self.storage.packages.iterdir():
                if _changed_after(cache, since):
                    _remove(cache)
        for folder in (self.storage.home, *self.folder.glob("dependencies/*/")):
            remove_tree(folder)
        (self.folder / "ran").touch()
        self._make_folders()

    def copy_from(self, source: "Environment", places: set[Path], relocation: Relocation) -> None:
        """Fills the folders from another workspace's. `places` may hold dependencies there."""
        theirs, own = source.storage.dependencies, self.storage.dependencies
        assert theirs and own
        folders = {self.storage.home: source.storage.home}
        if not self.used_by_others():
            folders[self.storage.packages] = source.storage.packages
        remove_tree(own)
        own.mkdir()
        adopted = {Path(os.fsdecode(note.read_bytes())) for note in theirs.glob("*.adopted")}
        for place in places | adopted:
            if (stored := theirs / folder_key(place)).is_dir():
                here = self._workspace / place.relative_to(source._workspace)
                folders[own / folder_key(here)] = stored
                (own / f"{folder_key(here)}.adopted").write_bytes(os.fsencode(here))
        (self.folder / "ran").touch()  # A model may have written to the caches.
        for target, stored in folders.items():
            remove_tree(target)
            try:
                relocation.copy(stored, target)
            finally:
                make_folder_for(self._workspace, target)
        if source._hosts_file.exists() and not self._hosts_file.exists():
            shutil.copy(source._hosts_file, self._hosts_file)

    def hosts(self) -> list[str]:
        """Returns the hosts that the project's set-ups have reached."""
        return self._hosts_file.read_text().split() if self._hosts_file.exists() else []

    def note_hosts(self, reached: Iterable[Host]) -> None:
        """Records the hosts that an online set-up reached, and when it ended."""
        names = sorted({*self.hosts(), *map(str, reached)})
        write_private(self._hosts_file, "\n".join(names).encode(), durable=False)
        self._download_stamp.touch()

    def _filled(self) -> set[str]:
        return {
            f.name for f in self.folder.glob("dependencies/*/") if f.is_dir() and any(f.iterdir())
        }

    def _make_folders(self) -> None:
        storage, is_new = self.storage, not self.storage.home.exists()
        for folder in (storage.home, storage.packages, storage.git):
            make_folder_for(self._workspace, folder)
        if is_new and storage.dependencies:
            (storage.home / WHEELS.relative_to(HOME)).mkdir(parents=True, exist_ok=True)
            # Otherwise pnpm keeps its store in the workspace. Older ones read no variable for it.
            (storage.home / ".config/pnpm").mkdir(parents=True, exist_ok=True)
            (storage.home / ".config/pnpm/rc").write_text(f"store-dir={PNPM_STORE}\n")
            give_to_owner_of(self._workspace, storage.home)

    def _write_accounts(self) -> None:
        """Writes `passwd` and `group`. Programs look up their user, and no image knows ours."""
        uid, gid = sandbox_account(self._workspace)
        users = {1: ("daemon", 1), 65534: ("nobody", 65534), uid: ("agent", gid), 0: ("root", 0)}
        groups = {1: "daemon", 65534: "nogroup", gid: "agent", 0: "root"}
        self.storage.accounts.mkdir(exist_ok=True)
        (self.storage.accounts / "passwd").write_text(
            "".join(f"{n}:x:{id}:{g}:{n}:{HOME}:/bin/bash\n" for id, (n, g) in users.items())
        )
        (self.storage.accounts / "group").write_text(
            "".join(f"{name}:x:{id}:\n" for id, name in groups.items())
        )


def unfinished_git_note(git_folder: Path, session: str) -> Path:
    """Returns the path of a session's note on unfinished git work, out of the sandbox's reach."""
    return git_folder.with_name(f"git-{session}")


def _changed_after(path: Path, moment_ns: int) -> bool:
    below = () if path.is_symlink() else os.walk(path)
    paths = (os.path.join(parent, name) for parent, *names in below for name in chain(*names))
    return any(os.lstat(each).st_ctime_ns > moment_ns for each in chain([str(path)], paths))


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        remove_tree(path)
    else:
        path.unlink()
