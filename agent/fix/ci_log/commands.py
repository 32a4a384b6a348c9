"""Chooses the test command for a log. A log only points at one of the project's own commands."""

import logging
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agent.errors import UsageError
from agent.fix.ci_log.steps import CiLog
from agent.text.wording import in_one_line
from agent.workspace.detection.files import ProjectFiles, table_at, text_at

logger = logging.getLogger(__name__)

_PIPELINES = (
    *(".gitlab-ci.yml", ".travis.yml", "azure-pipelines.yml", ".circleci/config.yml"),
    ".buildkite/pipeline.yml",
)
_SCRIPT_KEYS = ("run", "script", "bash", "command", "commands")
# A log must not be able to choose a step that does more than check, even one of the project's.
_CHECKS = re.compile(
    r"test|spec|check|lint|build|compile|verify|cover|clippy|format|fmt"
    r"|\b(?:tox|nox|jest|mocha|ruff|mypy|pyright|flake8|black|tsc|vet|make|pre-commit|prettier)\b"
)
_SHIPS = re.compile(r"\b(?:deploy|publish|upload|push)|(?<![-=])\brelease\b")
_INSTALLS = re.compile(
    r"(?:sudo )?(?:(?:python3? -m |uv )?pip3? install|npm (?:ci|install)|(?:yarn|pnpm|poetry) "
    r"install|uv sync|apt(?:-get)? |go mod download)[^;&|\\]*"
)
_PACKAGE_SCRIPT = re.compile(r"(?:npm|pnpm|yarn|bun)(?: run)? ([\w:.-]+)")
_MAKE_TARGET = re.compile(r"make (\w[\w.-]*)")


def own_command(log: CiLog, workspace: Path) -> str:
    """Returns the project's command for the first failed step that has one, or else nothing."""
    root = ProjectFiles(workspace)
    scripts = list(_ci_scripts(root))
    for logged in filter(None, (_lines(step.command) for step in log.steps)):
        same = {(script, folder) for script, folder in scripts if _lines(script) == logged}
        if not same and _is_declared("\n".join(logged), root):
            same = {(logged[0], "")}
        # With one script in several folders, the log does not say which of them failed.
        if len({folder for _, folder in same}) == 1 and (command := _runnable(*min(same))):
            return command
    return ""


def suggestion(log: CiLog) -> str:
    """Says that the log's command is not run, and how to have it run."""
    if not log.command:
        return "The log does not say which command failed."
    return (
        f"The log says that this failed: {in_one_line(log.command, 300)}\nIt is not run, since it "
        "is not one of the checks in the project's own files. If it is right, give it with --test."
    )


def not_reproduced(log: CiLog) -> str:
    note = (
        "The test command passes here, so the log's failure was not reproduced. Check the commit, "
        "the command and the tools' versions."
    )
    return f"{note} The log's command is: {in_one_line(log.command, 300)}" if log.command else note


def _lines(script: str) -> list[str]:
    return [" ".join(line.split()) for line in script.splitlines() if line.strip()]


def _runnable(script: str, folder: str) -> str:
    lines = script.strip().splitlines()
    while lines and (_INSTALLS.fullmatch(lines[0]) or lines[0].startswith("#")):
        del lines[0]  # Installing is for set-up, since tests have no network.
    text = "\n".join(lines)
    if "${{" in text + folder or _SHIPS.search(text) or not _CHECKS.search(text):
        return ""
    enter = [f"cd {shlex.quote(folder)}"] if folder not in ("", ".") else []
    if len(lines) == 1:
        return " && ".join([*enter, text])
    return "\n".join(["set -e", *enter, text])  # CI systems stop at the first line that fails.


def _is_declared(command: str, root: ProjectFiles) -> bool:
    try:
        if script := _PACKAGE_SCRIPT.fullmatch(command):
            return root.has("package.json") and script[1] in table_at(
                root.json("package.json"), "scripts"
            )
        if target := _MAKE_TARGET.fullmatch(command):
            return bool(re.search(rf"(?m)^{re.escape(target[1])} *:(?!=)", root.text("Makefile")))
    except UsageError as error:
        logger.info("The log's command is not looked up: %s", error)
    return False


def _ci_scripts(root: ProjectFiles) -> Iterator[tuple[str, str]]:
    """Yields each script of the project's CI, with the folder that it runs in."""
    workflows = root.below(".github/workflows").names("*.y*ml")
    for name in (*(f".github/workflows/{name}" for name in workflows), *_PIPELINES):
        try:
            yield from _scripts_in(root.yaml(name), "", set()) if root.has(name) else ()
        except UsageError:
            logger.info("Cannot parse %s, so its commands are not known", name)


def _scripts_in(node: Any, folder: str, seen: set[int]) -> Iterator[tuple[str, str]]:
    if not isinstance(node, dict | list) or id(node) in seen:  # YAML's aliases repeat a node.
        return
    seen.add(id(node))
    if isinstance(node, dict):
        default = text_at(node, "defaults", "run", "working-directory")
        folder = text_at(node, "working-directory") or default or folder
        for value in (node.get(key) for key in _SCRIPT_KEYS):
            listed = value if isinstance(value, list) else [value]
            yield from ((script, folder) for script in listed if isinstance(script, str))
        node = [value for key, value in node.items() if key not in ("with", "env", "variables")]
    for child in node:
        yield from _scripts_in(child, folder, seen)
