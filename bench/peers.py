"""Installing the peers, at pinned versions, into the cache of the rigs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from bench import subjects
from rigs.docker_engine import CACHE

_NPM = ("@earendil-works/pi-coding-agent@1.10.0", "@moonshot-ai/kimi-code@2.1.0")
_PIP = "mini-swe-agent==2.4.6"
_NODE = 26
_FOLDER = CACHE / "peers"


def install_peers() -> dict[str, subjects.Subject]:
    """Also puts their Node.js on PATH."""
    os.environ["PATH"] = f"{_FOLDER / 'node/bin'}{os.pathsep}{os.environ['PATH']}"
    stamp, versions = _FOLDER / "installed", " ".join([*_NPM, _PIP])
    if not (stamp.exists() and stamp.read_text() == versions):
        print(f"Installing {versions} into {_FOLDER}", file=sys.stderr)
        _FOLDER.mkdir(parents=True, exist_ok=True)
        _provide_node()
        _run("npm", "install", "--silent", "--prefix", _FOLDER, *_NPM)
        _run(sys.executable, "-m", "venv", _FOLDER / "mini")
        _run(_FOLDER / "mini/bin/pip", "install", "--quiet", _PIP)
        stamp.write_text(versions)
    return {
        "pi": subjects.pi(_FOLDER / "node_modules/.bin/pi"),
        "Kimi Code": subjects.kimi_code(_FOLDER / "node_modules/.bin/kimi"),
        "mini-swe-agent": subjects.mini_swe_agent(_FOLDER / "mini/bin/mini"),
    }


def _provide_node() -> None:
    if shutil.which("node"):
        version = subprocess.check_output(["node", "--version"], text=True)
        if int(version[1:].split(".")[0]) >= _NODE:
            return
    if not shutil.which("micromamba"):
        raise SystemExit(f"The peers need Node.js {_NODE}. Put it, or micromamba, on PATH.")
    where = ("--prefix", _FOLDER / "node", "--channel", "conda-forge")
    _run("micromamba", "create", "--quiet", "--yes", *where, f"nodejs={_NODE}")


def _run(*command: str | Path) -> None:
    if subprocess.run(command).returncode:
        raise SystemExit(f"Installing the peers failed at: {' '.join(map(str, command))}")
