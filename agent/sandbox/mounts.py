"""Decides which host paths a sandbox sees.

Each is mounted at its own path, unless it is storage.
"""

import itertools
import logging
import os
import shutil
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from agent.errors import SandboxError
from agent.sandbox.guest.files import SCRATCH
from agent.sandbox.layers import layer_folder, layered_or_copied, layered_or_read_only, make_layer
from agent.sandbox.spec import Backend, Mount, SandboxSpec
from agent.storage.paths import folder_key, make_folder_for, remove_tree
from agent.workspace.files import is_real
from agent.workspace.git.repository import find_repository, inherited_files
from agent.workspace.git.settings import obeyed_files
from agent.workspace.ignore.folders import NODE_MODULES, VENV
from agent.workspace.survey import Survey, Surveyor, survey

logger = logging.getLogger(__name__)

STORAGE = Path("/var/lib/kimi-agent")
_MAX_MOUNTS = 2000
_MOST_LETTERS = 8  # Each one doubles the ways to write a name.
_PYTHON_MANIFESTS = ("pyproject.toml", "setup.py", "requirements.txt", "Pipfile")


@dataclass(frozen=True)
class MountLayout:
    """The mounts of one start of a sandbox."""

    mounts: list[Mount] = field(default_factory=list)
    """Parents come before their children."""
    hidden: list[Path] = field(default_factory=list)
    guards: frozenset[tuple[Mount, int]] = frozenset()
    """Each mount that restricts, and each added folder, with the inode that it covers."""
    protected: tuple[Path, ...] = ()

    def in_scratch(self) -> list[str]:
        """Returns the entries of the sandbox's /tmp that are the host's, or lead to one that is."""
        paths = (mount.path for mount in self.mounts if mount.path.is_relative_to(SCRATCH))
        return sorted({os.path.join(*path.parts[:3]) for path in paths})

    def guarded(self, access: str) -> list[str]:
        return sorted(str(mount.path) for mount, _ in self.guards if mount.access == access)


class Surveyors:
    """Surveys the workspace and each added folder, each by its own patterns."""

    def __init__(self, spec: SandboxSpec) -> None:
        own_dependencies = bool(spec.storage and spec.storage.dependencies)
        self._spec = spec
        self._added: dict[tuple[Path, int], Surveyor] = {}
        """They are filed by inode too, since the user may replace a whole folder."""
        self._workspace = Surveyor(
            spec.workspace,
            spec.secrets,
            spec.private_folders,
            own_dependencies,
            mounts=(*spec.extra_mounts, *spec.skill_folders),
            beside=spec.folders,
        )
        self._watch(self._workspace)

    def survey(self) -> Survey:
        found = self._workspace.survey()
        for folder in self._spec.added:
            if (key := (folder.path, _inode(folder.path))) not in self._added:
                self._added[key] = Surveyor(folder.path, folder.secrets, beside=self._spec.folders)
                self._watch(self._added[key])
            found.extend(self._added[key].survey())
        return found

    def close(self) -> None:
        for surveyor in (self._workspace, *self._added.values()):
            surveyor.close()

    def _watch(self, surveyor: Surveyor) -> None:
        if self._spec.has_secrets:  # Then it is asked before every call.
            surveyor.watch()


def plan_layout(
    spec: SandboxSpec, backend: Backend, surveyors: Surveyors, every_case: Collection[Path] = ()
) -> MountLayout:
    """Works out the mounts for the workspace as it is now.

    `every_case` names guarded paths that need a mount for each way to write their name.
    """
    workspace = spec.workspace
    found = surveyors.survey() if backend.isolated or spec.has_secrets else Survey()
    roots = (workspace, *spec.extra_mounts)
    private = {path for path in spec.private_folders if any(map(path.is_relative_to, roots))}
    hidden = _outermost({*private, *found.secrets})
    if not backend.isolated:
        return MountLayout([], hidden, frozenset((Mount(path, "hidden"), 0) for path in hidden))
    top = Mount(workspace, "read" if spec.read_only else "write", spec.copy)
    if spec.shared_files:
        layer = make_layer(workspace, layer_folder(spec, workspace), spec.shared_files, spec.copy)
        top = Mount(workspace, "overlay", layer)
    protected = protected_paths(spec)
    guarded = [_git_mount(spec, backend, path) for path in _git_metadata(spec, found)]
    added = [_added_mount(spec, backend, f.path) for f in spec.added if is_real(f.path)]
    guarded += [Mount(path, "read") for path in spec.extra_mounts if path not in spec.folders]
    guarded += [Mount(path, "read") for path in spec.skill_folders if is_real(path)]
    guarded += [Mount(path, "read") for path in (*protected, *_fixed_settings(spec))]
    guarded += [Mount(path, "hidden") for path in hidden if _shows(spec, found, path)]
    dependencies = _dependency_mounts(spec, backend, found)
    guarded = _fitted_to(dependencies, guarded)
    pins = [] if spec.copy else _pins(guarded, top)
    pins += [pin for mount in added if mount.access != "overlay" for pin in _pins(guarded, mount)]
    mounts = [top, *added, *pins, *dependencies, *guarded]
    mounts += _storage_mounts(spec, backend)
    covers = set(hidden)
    visible = {mount.path: mount for mount in mounts if covers.isdisjoint(mount.path.parents)}
    guards = frozenset((m, _inode(m.path)) for m in guarded if visible.get(m.path) == m)
    # A mount follows a folder that is moved away, where no checkpoint would see it.
    guards |= {(Mount(folder.path, "write"), _inode(folder.path)) for folder in spec.added}
    for path, mount in visible.items():
        if spec.copy and workspace in path.parents and _mount_above(path, visible) == workspace:
            _make_mount_point(spec, mount)
    for mount in [visible[path] for path in every_case if path in visible]:
        same = mount._replace(source=mount.source or mount.path)
        visible |= {path: same._replace(path=path) for path in _cases_of(mount.path)}
    if len(visible) > _MAX_MOUNTS:
        raise SandboxError(
            f"This workspace needs {len(visible):,} mounts for its secrets, repositories and "
            "dependency folders. Name folders in `secrets`, not files, or work in a subfolder."
        )
    return MountLayout([visible[path] for path in sorted(visible)], hidden, guards, protected)


def _added_mount(spec: SandboxSpec, backend: Backend, path: Path) -> Mount:
    """Mounts an added folder. Set-up's writes are not kept, and a subagent's could not be."""
    if spec.installing:
        return layered_or_read_only(spec, backend, path)
    return Mount(path, "read" if spec.read_only or spec.copy else "write")


def _shows(spec: SandboxSpec, found: Survey, path: Path) -> bool:
    """Whether the sandbox would see a secret path, unless a mount hid it.

    A copy is made without secrets, but the host's dependencies are mounted in it.
    """
    left_out = spec.copy and spec.workspace in path.parents
    from_host = (*found.dependency_folders, *spec.extra_mounts, *spec.protected)
    shown = not left_out or any(spec.workspace in p.parents for p in from_host if p in path.parents)
    return shown and os.path.exists(path)


def _fitted_to(dependencies: list[Mount], guarded: list[Mount]) -> list[Mount]:
    """Adapts the guards to the mounts of dependency folders.

    Secrets in a stored folder need no guard. Pins inside a dependency folder are read-only, or they
    would open the host's folder to writes.
    """
    folders, pins, kept = {mount.path for mount in dependencies}, [], []
    stored = {mount.path for mount in dependencies if not _shows_the_hosts(mount)}
    for mount in guarded:
        if mount.access == "hidden" and not stored.isdisjoint(mount.path.parents):
            continue
        kept.append(mount)
        pins += [Mount(path, "read") for path in mount.path.parents if path.parent in folders]
    return pins + kept


def _shows_the_hosts(mount: Mount) -> bool:
    if mount.access == "overlay" and mount.source:
        return (mount.source / "lower").readlink() == mount.path
    return mount.source is None


def _fixed_settings(spec: SandboxSpec) -> list[Path]:
    restricted = [folder.path for folder in spec.added if folder.fixed_settings]
    if spec.fixed_settings:
        restricted.append(spec.workspace)
    folders = [path / ".kimi-agent" for path in restricted if (path / ".kimi-agent").is_dir()]
    for folder in folders:
        if folder.is_symlink() or (folder / "config.toml").is_symlink():
            raise SandboxError(
                f"{folder} or its config.toml is a link. A command could replace what it leads to, "
                "and lift the project's restrictions. Make it a real folder with a regular file."
            )
    return folders


def _cases_of(path: Path) -> list[Path]:
    if sum(letter != letter.swapcase() for letter in path.name) > _MOST_LETTERS:
        return []
    choices = ({letter, letter.swapcase()} for letter in path.name)
    return [path.with_name("".join(name)) for name in itertools.product(*choices)]


def _mount_above(path: Path, mounts: Collection[Path]) -> Path:
    return next(parent for parent in path.parents if parent in mounts)


def _inode(path: Path) -> int:
    try:
        return path.stat().st_ino
    except FileNotFoundError:  # It went just now.
        return 0


def protected_paths(spec: SandboxSpec) -> tuple[Path, ...]:
    """Returns the protected paths that can be mounted. In a copy, they show the real ones."""
    inside = {path for path in spec.protected if _is_inside(spec, path)}
    return tuple(_outermost(set(filter(is_real, inside))))


def _is_inside(spec: SandboxSpec, path: Path) -> bool:
    return any(folder in path.parents for folder in spec.folders)


def remove_mount_points(spec: SandboxSpec) -> None:
    """Removes the empty folders that `_dependency_mounts` made in the workspace."""
    if spec.storage and spec.storage.dependencies:
        for note in spec.storage.dependencies.glob("*.made"):
            try:
                os.rmdir(note.read_bytes())
            except OSError as error:
                logger.debug("A mount point stays in the workspace: %s", error)
            note.unlink(missing_ok=True)


def adopt_dependencies(spec: SandboxSpec, hosts: list[Path]) -> None:
    """Moves dependency folders that set-up made unexpectedly from the workspace to storage."""
    own = spec.storage and spec.storage.dependencies
    if not own:
        return
    for path in dependency_folders(spec):
        if path not in hosts and any(spec.on_host(path).iterdir()):
            stored = own / folder_key(path)
            own.mkdir(exist_ok=True)
            remove_tree(stored)
            stored.with_suffix(".adopted").write_bytes(os.fsencode(path))
            shutil.move(spec.on_host(path), stored)


def dependency_folders(spec: SandboxSpec) -> list[Path]:
    root = spec.on_host(spec.workspace)
    found = survey(root, skip=spec.private_folders).dependency_folders
    return [spec.workspace / path.relative_to(root) for path in found]


def _make_mount_point(spec: SandboxSpec, mount: Mount) -> None:
    """Makes a mount point in a copy. Docker would make it too, but as root."""
    point = spec.on_host(mount.path)
    if os.path.realpath(point) != str(point):
        raise SandboxError(f"{mount.path} has become a link in the copy, so it cannot be mounted.")
    is_folder = (mount.source or mount.path).is_dir()
    if not point.exists():
        make_folder_for(spec.workspace, point if is_folder else point.parent)
        if not is_folder:
            point.touch()


def _pins(guarded: list[Mount], top: Mount) -> list[Mount]:
    """Returns mounts that pin the parents of guarded paths in place.

    A mount point cannot be renamed, but its parent can, unless that is a mount point too.
    """
    inside = {mount.path for mount in guarded if top.path in mount.path.parents}
    parents = {parent for path in _outermost(inside) for parent in path.parents}
    return [Mount(path, top.access) for path in parents if top.path in path.parents]


def _outermost(paths: set[Path]) -> list[Path]:
    return sorted(path for path in paths if paths.isdisjoint(path.parents))


def _git_metadata(spec: SandboxSpec, found: Survey) -> list[Path]:
    workspace, paths = spec.workspace, set(found.git_markers)
    if repository := find_repository(workspace):
        paths |= {repository.root / ".git", repository.common_folder}
    if not spec.copy:  # The user's git never looks at a copy.
        paths.update(found.bare_repositories)
        obeyed = (Path(os.path.realpath(path)) for path in obeyed_files(paths))
        paths |= {path for path in obeyed if _is_inside(spec, path)}
    for name in (".gitignore", ".gitattributes"):
        paths.update(inherited_files(workspace, name))
    return list(filter(is_real, paths))


def _git_mount(spec: SandboxSpec, backend: Backend, path: Path) -> Mount:
    """Mounts git's metadata read-only, or as an overlay for set-up.

    Install scripts add hooks and settings, and fail if they cannot. None of that is kept.
    """
    if not (spec.installing and (path / "HEAD").is_file()):
        return Mount(path, "read")
    mount = layered_or_read_only(spec, backend, path)
    if mount.source and not (path / "modules").exists():
        # A submodule that was cloned into the layer would be left without its repository.
        (mount.source / "upper/modules").touch()
    return mount


def _dependency_mounts(spec: SandboxSpec, backend: Backend, found: Survey) -> list[Mount]:
    """Covers each dependency folder with an overlay, or with the sandbox's own.

    The host's packages are built for the host, so the sandbox must not change them.
    """
    own = spec.storage and spec.storage.dependencies
    if not own:
        return [layered_or_read_only(spec, backend, path) for path in found.dependency_folders]
    wanted = {path for path in found.dependency_folders if spec.workspace in path.parents}
    mounts = [layered_or_read_only(spec, backend, p) for p in {*found.dependency_folders} - wanted]
    adopted = (Path(os.fsdecode(note.read_bytes())) for note in own.glob("*.adopted"))
    wanted |= {path for path in adopted if os.path.realpath(path.parent) == str(path.parent)}
    packages = [path for path in found.lock_files if path.name == "package.json"]
    if packages and not _uses_plug_n_play(spec.workspace):
        wanted |= {path.with_name(NODE_MODULES) for path in packages}
    if any(spec.workspace / name in found.lock_files for name in _PYTHON_MANIFESTS):
        wanted.add(spec.workspace / VENV)
    for path in wanted:
        source = own / folder_key(path)
        make_folder_for(spec.workspace, source)
        if not (spec.copy or os.path.lexists(path)):  # Docker would make it, but as root.
            source.with_suffix(".made").write_bytes(os.fsencode(path))
            make_folder_for(spec.workspace, path)
        if not path.is_symlink() and (path.is_dir() or not path.exists()):
            mounts.append(_stored(spec, backend, path, source))
    return mounts


def _uses_plug_n_play(workspace: Path) -> bool:
    from agent.workspace.detection.files import ProjectFiles
    from agent.workspace.detection.node import uses_plug_n_play

    return uses_plug_n_play(ProjectFiles(workspace))


def _storage_mounts(spec: SandboxSpec, backend: Backend) -> list[Mount]:
    if (storage := spec.storage) is None:
        return []
    return [
        _stored(spec, backend, STORAGE / "home", storage.home),
        _stored(spec, backend, STORAGE / "packages", storage.packages),
        Mount(STORAGE / "git", "write", storage.git),
        *(
            Mount(Path("/etc", name), "read", storage.accounts / name)
            for name in ("passwd", "group")
        ),
    ]


def _stored(spec: SandboxSpec, backend: Backend, path: Path, source: Path) -> Mount:
    if spec.storage and spec.storage.shared:
        return layered_or_copied(spec, backend, path, source)
    return Mount(path, "write", source)
