"""Where this machine has Blender and Godot, so that bubblewrap can show them."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

_WHERE_IS_BPY = """\
import importlib.util, json, os, sys
package = os.path.dirname(importlib.util.find_spec("bpy").origin)
parts = ("bin", sys.platlibdir, "pyvenv.cfg")
folders = [os.path.join(root, part) for root in (sys.base_prefix, sys.prefix) for part in parts]
print(json.dumps([sys.executable, [*folders, package]]))
"""


@dataclass
class Installations:
    shown: list[str] = field(default_factory=list)
    """The files and folders that the programs need."""
    programs: dict[str, str] = field(default_factory=dict)
    python: str | None = None
    """One that has bpy. It cannot be linked to: that would take it out of its environment."""


def find_3d_programs(workspace: Path | None = None) -> Installations:
    """Nothing in `workspace` is run, or followed."""
    found = Installations()
    folders = [
        folder
        for folder in os.get_exec_path()
        if os.path.isabs(folder) and not (workspace and _touches(Path(folder), workspace))
    ]
    for name in ("blender", "godot", "godot4"):
        if program := shutil.which(name, path=os.pathsep.join(folders)):
            real = Path(program).resolve()
            # Blender's download keeps its files beside it, in a folder named after the version.
            bundled = any(re.fullmatch(r"\d\.\d+", p.parent.name) for p in _datafiles_beside(real))
            found.shown.append(str(real.parent if bundled else real))
            found.programs[name] = str(real)
    if "blender" not in found.programs:
        pythons = (shutil.which(name, path=f) for f in folders for name in ("python", "python3"))
        for python in filter(None, pythons):
            probe = [python, "-E", "-c", _WHERE_IS_BPY]
            answer = subprocess.run(probe, cwd="/", stdin=subprocess.DEVNULL, capture_output=True)
            if answer.returncode == 0:
                found.python, needed = json.loads(answer.stdout.splitlines()[-1])
                found.shown += needed
                break
    return found


def _datafiles_beside(program: Path) -> list[Path]:
    return list(program.parent.glob("*/datafiles")) if program.stem == "blender" else []


def _touches(folder: Path, workspace: Path) -> bool:
    return folder.is_relative_to(workspace) or folder.resolve().is_relative_to(workspace)
