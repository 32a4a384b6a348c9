"""Says where the host looks for the programs that it runs, such as git, ssh and bubblewrap.

A user's PATH may hold a folder of the project, in which a command could plant one.
"""

import functools
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

_writable: frozenset[Path] = frozenset()


def run_nothing_from(folders: Iterable[Path]) -> None:
    """Names folders that a sandbox can write to. That holds for the rest of this process."""
    global _writable
    # No session starts in the home folder or above it, and the system's programs lie there too.
    _writable |= {folder for folder in folders if not Path.home().is_relative_to(folder)}


def program_path(also_writable: Iterable[Path] = ()) -> str:
    """Returns the user's PATH, without the folders that a sandbox can write to or redirect."""
    return _without(tuple(os.get_exec_path()), _writable.union(also_writable))


def find_on_host(name: str) -> str | None:
    return shutil.which(name, path=program_path())


def links_on_the_way(path: Path) -> Iterator[Path]:
    return _new_links(path, set())


def _new_links(path: Path, seen: set[Path]) -> Iterator[Path]:
    for step in (*reversed(path.parents), path):
        link = Path(os.path.realpath(step.parent), step.name)
        if os.path.islink(step) and link not in seen:
            seen.add(link)
            yield link
            yield from _new_links(link.parent / link.readlink(), seen)


@functools.lru_cache(maxsize=1)
def _without(folders: tuple[str, ...], writable: frozenset[Path]) -> str:
    # The disk may ignore case.
    starts = tuple(f"{folder}/".casefold() for folder in writable)

    def is_safe(folder: str) -> bool:
        places = (os.path.realpath(folder), *links_on_the_way(Path(folder)))
        return not any(f"{place}/".casefold().startswith(starts) for place in places)

    # An empty PATH would mean the current folder.
    return os.pathsep.join(filter(is_safe, filter(os.path.isabs, folders))) or os.defpath
