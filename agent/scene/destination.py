"""The folder that `scene` fills. Nothing in it is replaced unasked."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from agent.errors import UsageError
from agent.paths import folder_key, make_folder_for, remove_tree
from agent.scene.build_script import START

_PRODUCTS = ("scene.blend", "scene.glb", "render.png", "build.py")
GODOT = "godot"


class Destination:
    def __init__(self, named: Path, workspace: Path) -> None:
        self.folder = Path(os.path.realpath(workspace / named))
        self._workspace = workspace
        self._is_inside = self.folder.is_relative_to(workspace)
        # The model can write only in the workspace, so a project for elsewhere is made there.
        staged = workspace / f"godot-{folder_key(self.folder)[:6]}"
        self._project = self.folder / GODOT if self._is_inside else staged

    @property
    def project(self) -> str:
        return str(self._project.relative_to(self._workspace))

    def check(self, force: bool, start: bool, godot: bool) -> None:
        names = [*_PRODUCTS, *[START] * start, *["godot.png", f"{GODOT}/scene.glb"] * godot]
        present = [name for name in names if os.path.lexists(self.folder / name)]
        if folders := [name for name in present if (self.folder / name).is_dir()]:
            raise UsageError(f"{self.folder / folders[0]} is a folder. Choose another --out.")
        if present and not force:
            raise UsageError(
                f"{self.folder} holds {', '.join(present)} already. Choose another --out, or "
                "pass --force to replace them."
            )
        nearest = next(path for path in (self.folder, *self.folder.parents) if path.exists())
        try:
            tempfile.TemporaryFile(dir=nearest).close()
        except OSError as error:
            raise self._unwritable(error) from None

    def stage_project(self) -> None:
        if not (self._is_inside or os.path.lexists(self._project)):
            make_folder_for(self._workspace, self._project)
            for name, data in _files_in(self.folder / GODOT):
                self._write(self._project / name, data)

    def fill(self, files: dict[str, bytes], godot: bool) -> None:
        """Only once the sandbox has ended, so that nothing can swap a folder for a link."""
        for name, data in files.items():
            self._write(self.folder / name, data)
        if godot and not self._is_inside and not self._project.is_symlink():
            for name, data in _files_in(self._project):
                self._write(self.folder / GODOT / name, data)
            remove_tree(self._project)

    def _write(self, path: Path, data: bytes) -> None:
        if os.path.realpath(path.parent) != str(path.parent):
            raise UsageError(f"{path.parent} has become a link. Choose another --out.")
        try:
            for folder in reversed(path.parents):
                if not folder.exists():
                    inside = folder.is_relative_to(self._workspace)
                    make_folder_for(self._workspace, folder) if inside else folder.mkdir()
            with tempfile.TemporaryDirectory(dir=path.parent) as staging:
                Path(staging, "file").write_bytes(data)
                if os.geteuid() == 0 and path.is_relative_to(self._workspace):
                    owner = self._workspace.stat()
                    shutil.chown(f"{staging}/file", owner.st_uid, owner.st_gid)
                os.replace(f"{staging}/file", path)
        except OSError as error:
            raise self._unwritable(error) from None

    def _unwritable(self, error: OSError) -> UsageError:
        return UsageError(f"Cannot write in {self.folder}: {error.strerror}. Choose another --out.")


def _files_in(folder: Path) -> Iterator[tuple[str, bytes]]:
    """Regular files only."""
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            if path.is_file() and not path.is_symlink():
                yield str(path.relative_to(folder)), path.read_bytes()
