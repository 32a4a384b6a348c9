"""Matches the path patterns of `secrets` and of rules. They have .gitignore's syntax."""

import functools
import itertools
import os
import re
import unicodedata
from collections.abc import Callable
from pathlib import Path


@functools.lru_cache(256)
def matcher(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    """Returns a test that ignores case and Unicode form, since many disks do."""
    from agent.workspace.ignore.gitignore import IgnoreRules

    text = "\n".join(patterns)
    folded = IgnoreRules().extended(os.fsencode(_folded(text))).ignores
    if "[" not in text:
        return lambda path: folded(_folded(path))
    exact = IgnoreRules().extended(os.fsencode(text)).ignores  # Folding narrows `[!a-z]`.
    return lambda path: folded(_folded(path)) or exact(path)


def restricts(patterns: tuple[str, ...], path: str) -> bool:
    """Whether the patterns match a path, or a folder that holds it."""
    if not patterns:
        return False
    folders = itertools.accumulate(f"{name}/" for name in path.split("/")[:-1])
    return any(map(matcher(patterns), [path, *folders]))


def restricts_whole_path(patterns: tuple[str, ...], path: str) -> bool:
    """Whether the patterns match an absolute path outside the workspace. Only those from / can."""
    whole = tuple(pattern for pattern in patterns if pattern.startswith("/"))
    return bool(whole) and matcher(whole)(path.removeprefix("/"))


def as_whole_path(pattern: str, workspace: Path) -> str:
    """Rewrites ./name, ../name and ~/name, each of which names one place."""
    if not pattern.startswith(("./", "../", "~/")):
        return pattern
    slash = "/" if pattern.endswith("/") else ""
    return os.path.normpath(workspace / os.path.expanduser(pattern)) + slash


def anchored(pattern: str, workspace: Path) -> str:
    """Rewrites ./name, ../name, ~/name and whole paths, which would otherwise never match."""
    if pattern.startswith(("../", "~/")):
        pattern = as_whole_path(pattern, workspace)
    for start in ("./", f"{workspace}/"):
        if pattern.startswith(start):
            return "/" + (pattern.removeprefix(start) or "**")
    return pattern


def seen_from(subfolder: Path, folder: Path, pattern: str) -> list[str]:
    """Rewrites a folder's pattern, so that it means the same files in a subfolder."""
    pattern = anchored(pattern, folder).rstrip()
    segments = pattern.strip("/").split("/")
    slash = "/" if pattern.endswith("/") else ""
    at_any_depth = "/" not in pattern.rstrip("/")
    if segments[-1] == "**":
        segments[-1] = "*"
    if at_any_depth:
        segments.insert(0, "**")
    reached = {0}  # How many segments the way down may have used up.
    for name in subfolder.relative_to(folder).parts:
        for index, segment in enumerate(segments):
            if index in reached and segment == "**":
                reached.add(index + 1)
        reached = {
            index if segments[index] == "**" else index + 1
            for index in reached
            if matcher((f"/{segments[index]}",))(name)
        }
        if len(segments) in reached:
            return ["*"]
    if at_any_depth:
        return [pattern]
    return ["/" + "/".join(segments[index:]) + slash for index in sorted(reached)]


def carried_to(folder: Path, workspace: Path, pattern: str) -> list[str]:
    """Rewrites a session's pattern for a folder beside the workspace, from whose top it holds too.

    One that begins with ./, ../ or ~/ names one place, and still means that.
    """
    pattern = as_whole_path(pattern, workspace)
    if not pattern.startswith("/"):
        return [pattern]
    return [anchored(pattern, folder), *seen_from(folder, Path("/"), pattern)]


def from_root(folder: Path, pattern: str) -> list[str]:
    """Turns a folder's anchored pattern into a whole path, which holds in any workspace."""
    pattern = anchored(pattern, folder)
    if "/" not in pattern.rstrip("/"):
        return []
    literal = re.sub(r"[][*?\\]", r"\\\g<0>", str(folder))
    return [f"{literal}/{pattern.removeprefix('/')}"]


def named_outright(patterns: tuple[str, ...], workspace: Path) -> list[Path]:
    """Returns where the patterns without wildcards lead, if there is a link on the way."""
    plain = (pattern for pattern in patterns if not re.search(r"[*?[\\]", pattern))
    named = (workspace / pattern.strip("/") for pattern in plain if pattern.strip("/"))
    real = {path: Path(os.path.realpath(path)) for path in named}
    return [target for path, target in real.items() if target != path]


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()
