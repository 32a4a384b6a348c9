"""Finds toolchains and programs on this machine, so that bubblewrap can show them."""

import json
import logging
import os
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from agent.sandbox.programs import HostProgram
from agent.workspace.detection.recipe import Toolchain
from agent.workspace.host_path import program_path

logger = logging.getLogger(__name__)

_WHERE_IS_PACKAGE = """\
import importlib.util, json, os, sys
package = os.path.dirname(importlib.util.find_spec(sys.argv[1]).origin)
parts = ("bin", sys.platlibdir, "pyvenv.cfg")
folders = [os.path.join(root, part) for root in (sys.base_prefix, sys.prefix) for part in parts]
print(json.dumps([sys.executable, [*folders, package]]))
"""
# Only these: a toolchain's prefix may be a folder such as ~/.local, which holds much else.
_PREFIX_PARTS = ("bin", "lib", "lib64", "libexec", "include", "conf", "boot")
_GO_PARTS = ("pkg", "src", "go.env", "VERSION")


@dataclass
class Installations:
    """Programs that were found on this machine."""

    shown: list[str] = field(default_factory=list)
    """The files and folders that the programs need."""
    programs: dict[str, str] = field(default_factory=dict)
    python: str | None = None
    """A Python that stands in for a program. A link to it would leave its environment."""
    path: list[str] = field(default_factory=list)


def find_toolchains(toolchains: Sequence[Toolchain], writable: Sequence[Path]) -> Installations:
    """Finds the toolchains that a version manager keeps outside the system's folders."""
    found = Installations()
    search = program_path(writable) if toolchains else ""
    for name, *arguments in (toolchain.locator for toolchain in toolchains if toolchain.locator):
        if not (program := shutil.which(name, path=search)):
            logger.info("The project's toolchain is not on this machine's PATH: %s", name)
            continue
        answer = subprocess.run(
            [program, *arguments], cwd="/", stdin=subprocess.DEVNULL, capture_output=True
        )
        prefix = os.fsdecode(answer.stdout).strip()
        if os.path.isdir(f"{prefix}/bin") and prefix not in ("", "/", "/usr"):
            parts = (*_PREFIX_PARTS, *(_GO_PARTS if name == "go" else ()))
            found.shown += [f"{prefix}/{part}" for part in parts if not prefix.startswith("/usr/")]
            found.path.append(f"{prefix}/bin")
    return found


def find_programs(programs: Sequence[HostProgram], writable: Sequence[Path] = ()) -> Installations:
    """Finds programs on the PATH. Nothing in a `writable` folder is run, or followed."""
    found = Installations()
    search = program_path(writable)
    for program in programs:
        if path := shutil.which(program.name, path=search):
            real = Path(path).resolve()
            found.shown.append(str(real.parent if _is_bundled(program, real) else real))
            found.programs[program.name] = str(real)
        elif program.python_package:
            _add_python_with(program.python_package, search.split(os.pathsep), found)
    return found


def _add_python_with(package: str, folders: list[str], found: Installations) -> None:
    pythons = (shutil.which(name, path=f) for f in folders for name in ("python", "python3"))
    for python in filter(None, pythons):
        probe = [python, "-E", "-c", _WHERE_IS_PACKAGE, package]
        answer = subprocess.run(probe, cwd="/", stdin=subprocess.DEVNULL, capture_output=True)
        if answer.returncode == 0:
            found.python, needed = json.loads(answer.stdout.splitlines()[-1])
            found.shown += needed
            return


def _is_bundled(program: HostProgram, real: Path) -> bool:
    has_data = any(any(real.parent.glob(pattern)) for pattern in program.bundled_data)
    return has_data and real.stem == program.name
