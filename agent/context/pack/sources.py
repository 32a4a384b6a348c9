"""Reads the files of a workspace that may go into a prompt. Links are not followed."""

import contextlib
import heapq
import itertools
import logging
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from agent.context.pack.layout import rank
from agent.text.decoding import decode
from agent.text.escaping import well_formed
from agent.text.wording import count
from agent.workspace.files import read_regular, read_within
from agent.workspace.ignore.excludes import Excludes
from agent.workspace.ignore.folders import GIT, can_be_rebuilt
from agent.workspace.ignore.generated import (
    has_generated_name,
    has_generated_text,
    marked_as_generated,
)
from agent.workspace.ignore.patterns import restricts
from agent.workspace.ignore.secrets import has_secret_name, has_secret_text
from agent.workspace.project.instructions import FILE_NAMES

logger = logging.getLogger(__name__)

# Far more than any window holds. Past these, the less important files are not even opened.
_MOST_FILES, _MOST_BYTES = 50_000, 64 * 2**20
_LARGEST_FILE = 2**20


@dataclass
class Sources:
    """The texts that may be packed, and the reason for each file that may not."""

    texts: dict[str, str] = field(default_factory=dict)
    withheld: dict[str, str] = field(default_factory=dict)


def read_sources(workspace: Path, secrets: tuple[str, ...], private: tuple[Path, ...]) -> Sources:
    attributes = read_within(workspace / ".gitattributes", workspace, _LARGEST_FILE)
    generated = marked_as_generated(attributes or b"")
    sources, size = Sources(), 0
    unread: Counter[str] = Counter()

    def importance(path: str) -> tuple[int, int, str]:
        unread[_top_of(path)] += 1
        return rank(path), path.count("/"), path

    chosen = heapq.nsmallest(_MOST_FILES, _walk(workspace, set(map(str, private))), importance)
    for path, folder in _with_open_folders(workspace, chosen):
        if size > _MOST_BYTES:
            break
        unread[_top_of(path)] -= 1
        name = path.rpartition("/")[2]
        if restricts(secrets, path) or has_secret_name(name):
            text, reason = "", "secret"
        elif generated.ignores(path) or has_generated_name(name):
            text, reason = "", "generated"
        else:
            text, reason = _text_of(_read(name, folder))
        if reason:
            sources.withheld[well_formed(path)] = reason
        elif path not in FILE_NAMES and path.isprintable():  # Those follow as instructions.
            sources.texts[path], size = text, size + len(text)
    for top, files in unread.items():
        if files:
            sources.withheld[well_formed(f"{top} ({count(files, 'file')})")] = "too much"
    return sources


def _with_open_folders(workspace: Path, paths: list[str]) -> Iterator[tuple[str, int | None]]:
    """Yields each path with its folder's descriptor, or with None if a link now leads there.

    Checking for links once for each file would take longer than reading the files.
    """
    for name, run in itertools.groupby(paths, lambda path: path.rpartition("/")[0]):
        folder, descriptor = str(workspace / name), None
        with contextlib.suppress(OSError):
            if os.path.realpath(folder) == folder:
                descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            yield from ((path, descriptor) for path in run)
        finally:
            if descriptor is not None:
                os.close(descriptor)


def _top_of(path: str) -> str:
    return path[: path.find("/") + 1] or "./"


def _text_of(data: bytes) -> tuple[str, str]:
    """Returns a file's text and an empty reason, or no text and the reason to leave it out."""
    if len(data) > _LARGEST_FILE:
        return "", "large"
    if (decoded := decode(data)) is None:
        return "", "binary"
    text = well_formed(decoded.text).replace("\r\n", "\n")
    if text.count("\ufffd") > max(8, len(text) // 20):
        return "", "binary"
    if has_secret_text(text):
        return "", "secret"
    if has_generated_text(text):
        return "", "generated"
    return text, ""


def _walk(workspace: Path, private: set[str]) -> Iterator[str]:
    excludes, pending = Excludes(workspace), [""]
    while pending:
        prefix = pending.pop()
        folder = workspace / prefix
        try:
            with os.scandir(folder) as scan:
                entries = {entry.name: _ending(entry) for entry in scan}
        except OSError as error:
            logger.info("The pack goes without %s: %s", folder, error.strerror)
            continue
        if prefix and (can_be_rebuilt(folder.name, entries) or str(folder) in private):
            continue
        entries.pop(GIT, None)
        for name, ending in entries.items():
            if ending is None or excludes.ignores(path := prefix + name + ending):
                continue
            if ending:
                pending.append(path)
            else:
                yield path


def _ending(entry: os.DirEntry[str]) -> str | None:
    """Returns "/" for a folder, "" for a file, and None for anything else."""
    if entry.is_file(follow_symlinks=False):
        return ""
    return "/" if entry.is_dir(follow_symlinks=False) else None


def _read(name: str, folder: int | None) -> bytes:
    if folder is None:
        return b""
    return read_regular(name, _LARGEST_FILE + 1, folder) or b""
