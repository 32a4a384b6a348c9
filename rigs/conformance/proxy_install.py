"""Installs LiteLLM's proxy in the cache, since its pins clash with the agent's."""

import subprocess
import sys
import sysconfig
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
        make = [sys.executable, "-m", "venv", "--clear", "--without-pip", str(folder)]
        subprocess.run(make, check=True)
    # It sees this environment's packages after its own, which saves installing most of them.
    site = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    (site / "agent.pth").write_text(sysconfig.get_path("purelib"))
    if not done.exists():
        install = [str(python), "-I", "-m", "pip", "install", "--quiet", "--no-compile"]
        subprocess.run([*install, "--no-deps", f"litellm=={RELEASE}"], check=True)
        subprocess.run([*install, "--no-warn-conflicts", *_needed(site)], check=True)
        done.touch()
    return python


def _needed(site: Path) -> list[str]:
    declared = map(
        Requirement, Distribution.at(site / f"litellm-{RELEASE}.dist-info").requires or ()
    )
    return [
        f"{each.name}{each.specifier}"
        for each in declared
        if each.name not in _LEFT_OUT
        and (not each.marker or each.marker.evaluate({"extra": "proxy"}))
    ]
