"""Finds the files that hold credentials, a bounded amount of work at a time."""

import contextlib
import itertools
import os
import re
import stat
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from agent.workspace.ignore.folders import GIT, can_be_rebuilt_at
from agent.workspace.ignore.secrets import holds_credentials

_WORD = re.compile(r"[\w./~@+-]++")
_MOST_WORDS = 200
# A walk's budget counts the names that it lists. Opening a folder or a file costs this many.
_COST_OF_FOLDER, _COST_OF_FILE = 10, 30


def candidates_in(folder: Path, most: int) -> Iterator[Path]:
    for entry in itertools.islice(_entries(str(folder)), most):
        if holds_credentials(entry.name):
            yield Path(entry.path)


def candidates_named(text: str, folder: Path) -> Iterator[Path]:
    """Yields the files that a call or its output names.

    It tries the first words, and any later word that is the name of a credentials file.
    """
    words = list(dict.fromkeys(word for word in _WORD.findall(text) if len(word) < 1000))
    later = (w for w in words[_MOST_WORDS:] if holds_credentials(w.rpartition("/")[2]))
    first_line = text[:1000].partition("\n")[0]  # A path may hold spaces.
    top = str(folder)
    for word in [first_line, *words[:_MOST_WORDS], *itertools.islice(later, _MOST_WORDS)]:
        path = os.path.normpath(os.path.join(top, word))
        try:
            mode = os.stat(path).st_mode
        except (OSError, ValueError):
            continue
        if stat.S_ISREG(mode):
            yield Path(path)
        elif stat.S_ISDIR(mode):
            yield from candidates_in(Path(path), _MOST_WORDS)


class Walk:
    """Walks the tree a piece at a time, nearest folders first, and begins again at the end."""

    def __init__(self, top: Path) -> None:
        self._top = top
        self._rest = self._round()

    def advance(self, budget: float) -> Iterator[Path]:
        for cost, path in self._rest:
            if path:
                yield Path(path)
            budget -= cost
            if budget <= 0:
                return
        self._rest = self._round()

    def _round(self) -> Iterator[tuple[int, str | None]]:
        pending = deque([str(self._top)])
        while pending:
            folder = pending.popleft()
            yield _COST_OF_FOLDER, None
            if folder != str(self._top) and can_be_rebuilt_at(folder):
                continue
            for entry in _entries(folder):
                if entry.name == GIT:
                    yield _COST_OF_FILE, f"{entry.path}/config"
                elif entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
                    yield 1, None
                elif holds_credentials(entry.name):
                    yield _COST_OF_FILE, entry.path
                elif entry.name.endswith(".json"):  # A service account's key may have any name.
                    yield _COST_OF_FILE, entry.path if _opens_with_a_key(entry) else None
                else:
                    yield 1, None


def _opens_with_a_key(entry: os.DirEntry[str]) -> bool:
    """Whether a file has a private key near its start.

    It reads little, since there may be thousands.
    """
    with contextlib.suppress(OSError):
        if entry.is_file(follow_symlinks=False):
            descriptor = os.open(entry.path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
            with open(descriptor, "rb", buffering=0) as file:
                return b"PRIVATE KEY-----" in (file.read(4096) or b"")
    return False


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            yield from entries
    except OSError:
        return
