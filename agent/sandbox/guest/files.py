"""Reads and writes files for the host, and keeps it inside the folders that are open to it."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import unicodedata
import zlib
from typing import Any

from .frames import Refused

SCRATCH = "/tmp"


class FileAccess:
    """Serves the file operations, and refuses paths that are outside its folders or hidden."""

    def __init__(
        self,
        workspace: str,
        spill_folder: str,
        *,
        writable: list[str],
        readable: list[str],
        isolated: bool,
        hidden: list[str],
        not_scratch: list[str],
    ) -> None:
        """All of /tmp is open too, but for the paths in `not_scratch`."""
        self._workspace = os.path.realpath(workspace)
        self._spill_folder = os.path.realpath(spill_folder)
        self._writable = [self._workspace, *writable]
        self._readable = [*readable, *_libraries(isolated)]
        self._hidden = [_folded(path) for path in hidden]
        self._not_scratch = [*not_scratch, os.path.dirname(self._spill_folder)]

    def locate(self, path: str, writing: bool = False) -> str:
        """Returns the real path. Raises Refused unless it is allowed."""
        if "\0" in path:
            raise Refused("invalid", "A path cannot contain a NUL character.")
        real = os.path.realpath(os.path.join(self._workspace, _expanded(path)))
        if self._is_scratch(real) or (not writing and _within(real, self._spill_folder)):
            return real
        top = next((folder for folder in self._writable if _within(real, folder)), None)
        if top is None and not _within_any(real, self._readable):
            raise Refused("outside", self._explain_outside(path, real))
        if _within_any(_folded(real), self._hidden):
            raise Refused("outside", f"{path} is secret, and hidden from you. Do without it.")
        if writing and top is None:
            raise Refused("read_only", f"{path} is read-only. Change a copy of it.")
        if writing and ".git" in os.path.relpath(real, top).lower().split(os.sep):
            raise Refused("read_only", f"{path} is git metadata, which is read-only. Leave it.")
        return real

    def name_of(self, real: str) -> str:
        """Returns a path as commands should name it: from the workspace, or else whole."""
        return os.path.relpath(real, self._workspace) if _within(real, self._workspace) else real

    def _is_scratch(self, real: str) -> bool:
        return _within(real, SCRATCH) and not _within_any(real, self._not_scratch)

    def _explain_outside(self, path: str, real: str) -> str:
        named = os.path.abspath(os.path.join(self._workspace, _expanded(path)))
        linked = _within_any(named, self._writable)
        where = f"is a symbolic link to {real}, which is" if linked else "is"
        folders = " or ".join(self._writable)
        scratch = f" Scratch files go directly in {SCRATCH}." if self._is_scratch(SCRATCH) else ""
        return f"{path} {where} outside the workspace. Use a path inside {folders}.{scratch}"

    def read(self, path: str, max_bytes: int) -> bytes:
        real = self.locate(path)
        size = self._stat_file(path, real).st_size
        if size > max_bytes:
            raise Refused(
                "too_large",
                f"{path} has {size:,} bytes, and this tool takes {max_bytes:,} at most. "
                "Use shell with head, tail, sed or grep.",
            )
        with open(real, "rb") as file:
            return file.read(max_bytes)

    def read_part(self, path: str, start: int, length: int) -> tuple[bytes, int]:
        """Returns those bytes, and the whole file's size."""
        real = self.locate(path)
        size = self._stat_file(path, real).st_size
        with open(real, "rb") as file:
            file.seek(start)
            return file.read(length), size

    def write(self, path: str, data: bytes, expected_crc: int | None) -> None:
        real = self.locate(path, writing=True)
        if path.endswith("/"):
            raise Refused("folder", f"{path} names a folder. Give the path of a file.")
        if not os.path.exists(real):
            os.makedirs(os.path.dirname(real), exist_ok=True)
            _replace(real, data, None)
            return
        before = self._stat_file(path, real)
        if not before.st_mode & 0o222:
            raise Refused("read_only", f"{path} is marked read-only. If it must change, chmod it.")
        with open(real, "r+b") as file:
            if expected_crc is not None and zlib.crc32(file.read()) != expected_crc:
                raise Refused("changed", f"{path} changed just now. Read it again, then retry.")
            if before.st_nlink == 1:
                try:
                    _replace(real, data, before)
                    return
                except OSError as error:
                    if error.errno not in (errno.EACCES, errno.EPERM, errno.EBUSY, errno.EINVAL):
                        raise
            # A rename would split hard links, change the owner, or is not allowed here.
            file.seek(0)
            file.write(data)
            file.truncate()

    def list_folder(self, path: str, with_sizes: bool) -> dict[str, Any]:
        listing: dict[str, Any] = {"folders": [], "files": [], "links": [], "sizes": {}}
        for entry in sorted(os.scandir(self.locate(path)), key=lambda entry: entry.name):
            if entry.is_symlink():
                listing["links"].append(entry.name)
            elif entry.is_dir() or entry.is_file():
                listing["folders" if entry.is_dir() else "files"].append(entry.name)
                if with_sizes and entry.is_file():
                    with contextlib.suppress(FileNotFoundError):
                        listing["sizes"][entry.name] = entry.stat().st_size
        return listing

    def describe(self, path: str) -> tuple[str, bool]:
        """Returns the path as commands should name it, and whether it is a folder."""
        real = self.locate(path)
        is_folder = os.path.isdir(real)
        if not is_folder:
            self._stat_file(path, real)
        return self.name_of(real), is_folder

    def _stat_file(self, path: str, real: str) -> os.stat_result:
        try:
            status = os.stat(real)
        except FileNotFoundError:
            raise Refused("missing", f"{path} does not exist. {_suggest(real)}") from None
        if stat.S_ISDIR(status.st_mode):
            raise Refused("folder", f"{path} is a folder. Give the path of a file.")
        if not stat.S_ISREG(status.st_mode):
            raise Refused("invalid", f"{path} is a device, pipe or socket, not a regular file.")
        return status


def _libraries(isolated: bool) -> list[str]:
    """Returns the folders of installed source, which may be read.

    A sandbox shows nothing there that its commands cannot read. Without one, these folders are
    the host's, and only Python's library and the C headers are known to hold nothing private.
    """
    folders = [os.path.dirname(os.__file__), "/usr/include"]
    if isolated:
        folders += ["/usr", "/opt", "/nix/store"]
        programs = filter(os.path.isabs, os.environ.get("PATH", "").split(os.pathsep))
        folders += [f"{folder}/../{name}" for folder in programs for name in ("lib", "src")]
    return list(dict.fromkeys(map(os.path.realpath, folders)))


def _expanded(path: str) -> str:
    return os.path.expanduser(path) if f"{path}/".startswith("~/") else path


def _within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def _within_any(path: str, folders: list[str]) -> bool:
    return any(_within(path, folder) for folder in folders)


def _folded(path: str) -> str:
    """Folds case and Unicode form, since many disks take them all for one name."""
    return unicodedata.normalize("NFC", path).casefold()


def _suggest(real: str) -> str:
    import difflib

    folder, name = os.path.split(real)
    with contextlib.suppress(OSError):
        similar = difflib.get_close_matches(name, os.listdir(folder)[:5000])
        if similar:
            return f"Similar names in that folder: {', '.join(similar)}."
    return "List or search the folder to find the right path."


def _replace(real: str, data: bytes, before: os.stat_result | None) -> None:
    """Writes beside the file and renames, so that a kill or a full disk leaves it whole."""
    temporary = os.path.join(os.path.dirname(real), f".kimi-agent-{os.urandom(4).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            if before:
                os.fchown(file.fileno(), before.st_uid, before.st_gid)
                os.fchmod(file.fileno(), stat.S_IMODE(before.st_mode))
                _copy_extended_attributes(real, temporary)
            file.write(data)
        os.replace(temporary, real)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary)


def _copy_extended_attributes(source: str, target: str) -> None:
    if hasattr(os, "listxattr"):
        with contextlib.suppress(OSError):
            for name in os.listxattr(source):
                with contextlib.suppress(OSError):
                    os.setxattr(target, name, os.getxattr(source, name))
