"""Makes disposable copies of a checkout, and finds what has changed in one. All of it blocks."""

import contextlib
import fcntl
import hashlib
import logging
import os
import shutil
import stat
import tempfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from agent.storage.paths import Home, is_locked, make_private_folder, remove_tree
from agent.workspace.git.repository import Repository
from agent.workspace.ignore.folders import GIT, can_be_rebuilt

logger = logging.getLogger(__name__)

Stamps = dict[str, tuple[int, ...]]


@contextlib.contextmanager
def scratch_folder(home: Home) -> Iterator[Path]:
    """Provides a temporary folder in the cache, and removes those that killed runs left."""
    root = home.cache / "copies"
    make_private_folder(root)
    for lock in root.glob("*/lock"):
        if not is_locked(lock):
            remove_tree(lock.parent)
    folder = Path(tempfile.mkdtemp(prefix="", dir=root))
    with open(folder / "lock.new", "w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        (folder / "lock.new").rename(folder / "lock")
        try:
            yield folder
        finally:
            remove_tree(folder)


def copy_tree(source: Path, target: Path, skip: Collection[Path] = ()) -> None:
    """Copies a folder, without git's folders, dependencies and caches.

    Times are kept, since make goes by them.
    """
    for path, entry in _walk(source, skip):
        if entry.is_dir(follow_symlinks=False):
            (target / path).mkdir(parents=True, exist_ok=True)
        else:
            copy_files(source, target, [path])
    target.mkdir(parents=True, exist_ok=True)


def copy_files(source: Path, target: Path, paths: Iterable[str]) -> None:
    for path in paths:
        (target / path).parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileNotFoundError):
            shutil.copy2(source / path, target / path, follow_symlinks=False)


def replace_files(source: Path, target: Path, paths: Iterable[str]) -> None:
    """Copies files into a folder that has content. No link there is written through."""
    for path in paths:
        place = target / path
        if os.path.lexists(source / path) and place.parent.resolve() == place.parent:
            try:
                place.unlink(missing_ok=True)
                copy_files(source, target, [path])
            except (IsADirectoryError, NotADirectoryError, FileExistsError) as error:
                logger.info("Cannot replace %s: %s", place, error)


def stamps_of(folder: Path) -> Stamps:
    found: Stamps = {}
    for path, entry in _walk(folder, ()):
        if not entry.is_dir(follow_symlinks=False):
            status = entry.stat(follow_symlinks=False)
            found[path] = (status.st_mtime_ns, status.st_size, status.st_mode, status.st_ino)
    return found


def files_above(size: int, folder: Path, skip: Collection[Path]) -> list[Path]:
    files = (entry for _, entry in _walk(folder, skip) if entry.is_file(follow_symlinks=False))
    return [Path(file.path) for file in files if file.stat(follow_symlinks=False).st_size > size]


def entries_of(folder: Path) -> set[str]:
    return {path for path, _ in _walk(folder, ())}


def stamp_digest(stamps: Stamps) -> str:
    """Returns a digest that is equal for a folder and its copies, until a file is changed."""
    return hashlib.sha256(repr(sorted((p, s[:2]) for p, s in stamps.items())).encode()).hexdigest()


def touched_since(folder: Path, before: Stamps) -> set[str]:
    now = stamps_of(folder)
    return {path for path in now.keys() | before.keys() if now.get(path) != before.get(path)}


def changed_since(folder: Path, moment_ns: int) -> set[str]:
    """Returns the files that changed since a moment. It goes by ctime, which no program can set."""
    changed = set()
    for path, entry in _walk(folder, ()):
        is_file = not entry.is_dir(follow_symlinks=False)
        if is_file and entry.stat(follow_symlinks=False).st_ctime_ns >= moment_ns:
            changed.add(path)
    return changed


def lend_history(repository: Repository, copy: Path) -> None:
    """Gives a copy a git folder that borrows the real objects, for when nothing can be mounted."""
    own = copy / ".git"
    (own / "objects/info").mkdir(parents=True)
    (own / "objects/info/alternates").write_bytes(os.fsencode(repository.common_folder / "objects"))
    shutil.copytree(repository.common_folder / "refs", own / "refs")
    shared = [repository.common_folder / name for name in ("packed-refs", "shallow")]
    for path in (repository.git_folder / "HEAD", repository.git_folder / "index", *shared):
        if path.is_file():
            shutil.copy2(path, own)


def _walk(root: Path, skip: Collection[Path]) -> Iterator[tuple[str, os.DirEntry[str]]]:
    skipped, pending = set(map(str, skip)), [("", str(root))]
    while pending:
        prefix, folder = pending.pop()
        for entry in _children(folder):
            if entry.name == GIT or entry.path in skipped:
                continue
            try:
                kind = stat.S_IFMT(entry.stat(follow_symlinks=False).st_mode)
            except (FileNotFoundError, PermissionError):
                continue
            if kind == stat.S_IFDIR:
                if can_be_rebuilt(entry.name, [child.name for child in _children(entry.path)]):
                    continue
                pending.append((f"{prefix}{entry.name}/", entry.path))
            if kind in (stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK):
                yield prefix + entry.name, entry


def _children(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except (PermissionError, FileNotFoundError) as error:
        logger.debug("Cannot list %s: %s", folder, error.strerror)
        return []
