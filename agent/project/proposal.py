"""Recognising a project, and proposing an image and a set-up command for it."""

import contextlib
import re
import shlex
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agent.text import decode
from agent.workspace.files import read_within

_TEST_GROUPS = ("test", "tests", "testing", "dev")
_REQUIREMENTS = ("requirements.txt", "requirements-dev.txt", "requirements-test.txt")
_NODE_INSTALLS = {
    "pnpm-lock.yaml": "npm install -g pnpm && pnpm install --frozen-lockfile",
    "yarn.lock": "yarn install --frozen-lockfile",
    "package-lock.json": "npm ci",
    "package.json": "npm install --no-package-lock",
}


@dataclass(frozen=True)
class Proposal:
    language: str
    image: str | None
    """None if the default image will do."""
    setup: str

    def as_options(self) -> str:
        image = ["--image", self.image] if self.image else []
        return shlex.join([*image, "--setup", self.setup])


def propose(workspace: Path) -> Proposal | None:
    """Project files are untrusted, so only digits and our own words get into a proposal."""

    def text(name: str) -> str:
        decoded = decode(read_within(workspace / name, workspace, 2**20) or b"")
        return decoded.text if decoded else ""

    def has(name: str) -> bool:
        return (workspace / name).is_file()

    if has("pyproject.toml") or has("setup.py") or any(map(has, _REQUIREMENTS)):
        image = _find(r"^\s*(3\.[0-9]+)", text(".python-version"))
        return Proposal(
            "Python", image and f"python:{image}", _python_setup(text("pyproject.toml"), has)
        )
    if has("package.json"):
        version = _find(r"^\s*v?([0-9]+)", text(".nvmrc") or text(".node-version"))
        install = next(command for name, command in _NODE_INSTALLS.items() if has(name))
        return Proposal("Node", f"node:{version or 'lts'}", install)
    if has("go.mod"):
        version = _find(r"(?m)^go (1\.[0-9]+)", text("go.mod"))
        return Proposal("Go", f"golang:{version or '1'}", "go mod download")
    if has("Cargo.toml"):
        version = _find(r'channel\s*=\s*"(1\.[0-9.]+)"', text("rust-toolchain.toml"))
        return Proposal("Rust", f"rust:{version or '1'}", "cargo fetch")
    return None


def _python_setup(pyproject_text: str, has: Callable[[str], bool]) -> str:
    if has("uv.lock"):
        return "pip install --user uv && uv sync --frozen"
    pyproject: dict[str, Any] = {}
    with contextlib.suppress(ValueError, RecursionError):
        pyproject = tomllib.loads(pyproject_text)
    words = [word for name in _REQUIREMENTS if has(name) for word in ("-r", name)]
    if has("setup.py") or "project" in pyproject or "build-system" in pyproject:
        project = pyproject.get("project")
        extra = _test_group(
            project.get("optional-dependencies") if isinstance(project, dict) else None
        )
        words += ["-e", f'".[{extra}]"' if extra else "."]
    steps = ["python3 -m venv .venv"]
    if group := _test_group(pyproject.get("dependency-groups")):
        steps.append("pip install --upgrade pip")  # Older ones lack --group.
        words += ["--group", group]
    return " && ".join([*steps, " ".join(["pip install", *words, "pytest"])])


def _test_group(groups: object) -> str | None:
    return next(
        (name for name in _TEST_GROUPS if isinstance(groups, dict) and name in groups), None
    )


def _find(pattern: str, text: str) -> str | None:
    found = re.search(pattern, text)
    return found[1] if found else None
