"""Finds the files outside a repository's own folder from which git takes settings and hooks."""

import contextlib
import functools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from agent.workspace.files import read_within, xdg_config_home
from agent.workspace.git.formats import parse_config
from agent.workspace.host_path import program_path

_KEYS = r"^(include(if\..*)?\.path|core\.hookspath)$"
_MOST_INCLUDES = 10  # Git's own limit on their depth.


def obeyed_files(markers: Iterable[Path]) -> set[Path]:
    """Returns the included settings, and the links among hooks and settings. They need not exist.

    A marker is a `.git` file or folder, or a bare repository.
    """
    found: set[Path] = set()
    files = _users_files()
    for folder in (folder for marker in markers for folder in _git_folders(marker)):
        own = [folder / "config", folder / "config.worktree"]
        files += own
        found.update(filter(os.path.islink, [*own, folder / "hooks"]))
        with contextlib.suppress(OSError), os.scandir(folder / "hooks") as hooks:
            found.update(Path(hook.path) for hook in hooks if hook.is_symlink())
    return found | {path for key, path in _settings(files) if key != "core.hookspath"}


def hook_folders(marker: Path) -> set[Path]:
    """Returns the folders that `core.hooksPath` may name for a repository."""
    names = ("config", "config.worktree")
    files = [*_users_files(), *(folder / name for folder in _git_folders(marker) for name in names)]
    return {marker.parent / path for key, path in _settings(files) if key == "core.hookspath"}


def default_ignore_file() -> Path:
    """Returns the user's own ignore file, for when `core.excludesFile` names none."""
    return xdg_config_home() / "git/ignore"


def _users_files() -> list[Path]:
    if chosen := os.environ.get("GIT_CONFIG_GLOBAL"):
        return [Path(chosen)]
    return [Path.home() / ".gitconfig", xdg_config_home() / "git/config"]


def _git_folders(marker: Path) -> list[Path]:
    if pointer := _read(marker):
        marker = marker.parent / os.fsdecode(pointer).removeprefix("gitdir: ").strip()
    common = os.fsdecode(_read(marker / "commondir")).strip()
    return [marker, marker / common] if common else [marker]


def _settings(files: list[Path]) -> Iterator[tuple[str, Path]]:
    """Yields the includes and hook paths of some files, and of all that they include.

    The condition of an `includeIf` is passed over, since the branch or a remote can change.
    """
    seen: set[str] = set()
    for _ in range(_MOST_INCLUDES + 1):
        included = []
        for file in files:
            if (real := os.path.realpath(file)) in seen:
                continue
            seen.add(real)
            for key, value in _parse(_read(file)):
                path = Path(os.path.expanduser(value))
                if key != "core.hookspath":
                    path = file.parent / path
                    included.append(path)
                yield key, path
        files = included


@functools.lru_cache(256)
def _parse(content: bytes) -> list[tuple[str, str]]:
    if not re.search(rb"(?i)include|hookspath", content):
        return []
    import subprocess

    argv = ["git", "config", "--file", "-", "--no-includes", "--null", "--get-regexp", _KEYS]
    env = {**os.environ, "PATH": program_path()}
    try:
        listing = subprocess.run(argv, input=content, capture_output=True, cwd="/", env=env).stdout
    except FileNotFoundError:  # Without git, nothing obeys them.
        return []
    return [(key, value) for key, value in parse_config(listing) if value]


def _read(path: Path) -> bytes:
    return (read_within(path, Path("/"), 2**20) or b"").replace(b"\0", b"")
