"""Installs LiteLLM's proxy in the cache, since its pins clash with the agent's."""

import subprocess
import sys
from importlib.metadata import Distribution
from pathlib import Path

from packaging.requirements import Requirement

from rigs.docker_engine import CACHE

RELEASE = "1.114.3"
# The proxy runs without these. The first has a commercial licence, and the others are large.
_LEFT_OUT = ("litellm-enterprise", "polars", "granian", "pyroscope-io", "psycopg-binary")


def ensure_proxy() -> Path:
    """Returns a Python that can run the proxy."""
    folder = CACHE / f"litellm-proxy-{RELEASE}-{sys.implementation.cache_tag}"
    python, done = folder / "bin/python", folder / "done"
    if not done.exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        install = [str(python), "-I", "-m", "pip", "install", "--quiet", "--no-compile"]
        subprocess.run([*install, "--no-deps", f"litellm=={RELEASE}"], check=True)
        subprocess.run([*install, *_needed(folder)], check=True)
        done.touch()
    return python


def _needed(folder: Path) -> list[str]:
    (installed,) = folder.glob(f"lib/*/site-packages/litellm-{RELEASE}.dist-info")
    return [
        f"{each.name}[{','.join(each.extras)}]{each.specifier}"
        for each in map(Requirement, Distribution.at(installed).requires or ())
        if each.name not in _LEFT_OUT
        and (not each.marker or each.marker.evaluate({"extra": "proxy"}))
    ]
