"""Decides which folders may be added to a session, and what is restricted in them."""

import contextlib
import os
import pwd
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from agent.config.layers import cannot_widen, restrictions_in
from agent.config.settings import Settings
from agent.core.rules import Rules
from agent.errors import UsageError
from agent.sandbox.mounts import STORAGE
from agent.sandbox.spec import AddedFolder
from agent.storage.paths import Home
from agent.workspace.host_path import links_on_the_way
from agent.workspace.ignore.folders import GIT, is_git_folder
from agent.workspace.ignore.patterns import anchored, carried_to
from agent.workspace.project.documents import skill_folders_outside

_SYSTEM = (
    *("/bin", "/boot", "/dev", "/etc", "/lib", "/lib32", "/lib64", "/nix", "/proc", "/run"),
    *("/sbin", "/sys", "/usr", STORAGE),
)
_PROJECTS_IN_THE_SYSTEM = ("/usr/src", "/usr/local/src", "/run/media")
_SCRATCH = ("/tmp", "/var/tmp", "/var/lib")


class FolderLeftOut(UsageError):
    """A folder cannot be added, for a reason that need not stop the session."""


def check_added_folder(
    name: str, workspace: Path, home: Home, added: Collection[Path] = ()
) -> Path:
    """Returns the real path of a folder that may be added, or raises UsageError with the cause.

    A relative name starts at the workspace. `added` holds the folders that are added already.
    """
    named = workspace / os.path.expanduser(name)
    if not os.path.isdir(named):
        problem = "it is not a folder" if os.path.exists(named) else "it does not exist"
        path = Path(os.path.normpath(named))  # In a worktree, `..` is not where people expect.
        raise FolderLeftOut(f"Cannot add {path}: {problem}. Correct the path, or make the folder.")
    if not os.access(named, os.R_OK | os.X_OK):
        raise FolderLeftOut(f"Cannot add {name}: you may not read it. Correct its permissions.")
    path, writable = Path(os.path.realpath(named)), (workspace, *added)
    if outer := next((folder for folder in writable if _holds(folder, path)), None):
        raise FolderLeftOut(f"There is no need to add {name}: {outer} is open already.")
    if danger := _danger_of(path, home):
        raise UsageError(f"Cannot add {name}: {danger}. Name a project's folder.")
    _refuse_changeable_link(name, workspace, writable)
    if inner := next((folder for folder in writable if _holds(path, folder)), None):
        raise FolderLeftOut(
            f"Cannot add {name}: it holds {inner}, and undo cannot cover a file twice. "
            f"Add the folders beside that one by name, or start kimi-agent in {path}."
        )
    return path


def refuse_stricter_mode(folder: Path, mode: str) -> None:
    """Refuses to add a folder to a running session whose mode allows more than the folder does."""
    own = restrictions_in(folder).mode
    if own and own != mode and cannot_widen("mode", own, mode):
        raise UsageError(
            f"Cannot add {folder} in {mode} mode, since its own settings ask for {own} mode. "
            "Change the mode first, or start a session with --add-dir."
        )


def find_added_folders(
    names: Iterable[str], workspace: Path, home: Home, notice: Callable[[str], None]
) -> dict[Path, Settings]:
    """Returns the folders that can be added, each with its own restrictions."""
    found: dict[Path, str] = {}
    for name in names:
        try:
            found[check_added_folder(name, workspace, home, found)] = name
        except FolderLeftOut as reason:
            notice(str(reason))
    for name in found.values():  # The link may lie in a folder that is named later.
        _refuse_changeable_link(name, workspace, found)
    return {path: restrictions_in(path) for path in found}


def restrict(
    folder: Path, own: Settings, session: Settings, workspace: Path, rules: Rules
) -> AddedFolder:
    """Joins an added folder's own restrictions with those of the session."""
    secrets = [anchored(pattern, folder) for pattern in own.secrets]
    secrets += [p for pattern in session.secrets for p in carried_to(folder, workspace, pattern)]
    return AddedFolder(
        folder,
        secrets=(*secrets, *rules.denied_paths("read", folder)),
        unsearchable=rules.denied_paths("search", folder),
        fixed_settings=bool(own.secrets or own.deny or own.mode),
    )


def skill_folders(
    home: Home, workspace: Path, added: Collection[Path], secrets: tuple[str, ...]
) -> tuple[Path, ...]:
    """Returns the folders of skills outside the workspace that hold more than instructions."""
    folders, writable = set(), (workspace, *added)
    for named in skill_folders_outside(workspace, home, secrets):
        path = Path(os.path.realpath(named))
        places = (path, *(link.parent for link in links_on_the_way(named)))
        has_more = any(entry.name.lower() != "skill.md" for entry in path.glob("*"))
        if not has_more or any(_lies_in(place, writable) for place in places):
            continue
        beside = (*home.private_folders, *writable)
        if not (holds_home(path) or any(_holds(path, other) for other in beside)):
            folders.add(path)
    return tuple(sorted(folders))


def _refuse_changeable_link(name: str, workspace: Path, writable: Collection[Path]) -> None:
    """Refuses a name that passes through a link which the agent could have pointed elsewhere."""
    named = workspace / os.path.expanduser(name)
    for link in links_on_the_way(named):
        if any(_holds(folder, link.parent) for folder in writable):
            raise UsageError(
                f"Cannot add {name}: {link} is a link that the agent can change. "
                f"If you mean {os.path.realpath(named)}, name that."
            )


def holds_home(folder: Path) -> bool:
    """Whether a folder is the user's home folder, or lies above it."""
    homes = [Path.home()]
    with contextlib.suppress(KeyError):  # HOME may have been pointed elsewhere.
        homes.append(Path(pwd.getpwuid(os.getuid()).pw_dir))
    return any(_holds(folder, home) for home in homes if os.path.isdir(home))


def _danger_of(path: Path, home: Home) -> str | None:
    if path == path.parent:
        return "that is the whole disk"
    if holds_home(path):
        return (
            "it is your home folder, or holds it, so the agent could read your keys and change "
            "your shell's settings"
        )
    is_system = _lies_in(path, _SYSTEM) and not _lies_in(path, _PROJECTS_IN_THE_SYSTEM)
    if is_system or any(_holds(path, Path(folder)) for folder in _SCRATCH):
        return "it is a system folder, and would replace the sandbox's own"
    if any(_holds(path, own) or _holds(own, path) for own in home.private_folders):
        return "it would show kimi-agent's own files, such as your saved keys"
    if any(map(_is_gits_own, (path, *path.parents))):
        return "it is part of git's own files, which stay read-only"
    return None


def _is_gits_own(folder: Path) -> bool:
    present = [name for name in ("HEAD", "objects", "refs") if os.path.exists(folder / name)]
    return folder.name.lower() == GIT or is_git_folder(present)


def _lies_in(path: Path, folders: Iterable[str | Path]) -> bool:
    return any(_holds(Path(folder), path) for folder in folders)


def _holds(folder: Path, path: Path) -> bool:
    """Whether a folder is a path, or lies above it. A disk may take several names for one."""
    real = Path(os.path.realpath(path))
    places = filter(os.path.exists, (real, *real.parents))
    return os.path.exists(folder) and any(map(folder.samefile, places))
