"""Tells a test command that cannot run from a bug in the code under test."""

import re
from pathlib import Path

from agent.errors import SandboxError
from agent.sandbox.environment import OFFLINE_ERRORS
from agent.text.wording import excerpt, in_one_line
from agent.verify.definition import Definition
from agent.verify.judge import TestRun
from agent.verify.results import EXIT_CODE
from agent.verify.workspace_copies import WorkspaceCopies
from agent.workspace.files import read_within
from agent.workspace.project.manifests import is_lock_file

_MISSING_PROGRAM = re.compile(
    r"(?m)([^\s:'\"]+): (?:command )?not found$|([^\s:'\"]+): (?:No such file|Permission denied)"
    r"|No module named '?([\w.]+)'?$|Failed to spawn: `([^`]+)`"
)
_MISUSED = re.compile(
    r"(?m)^(ERROR: (file or directory )?not found: .*"
    r"|npm (error|ERR!) Missing script: .*|make: \*\*\* No rule to make target '[^']*'\. +Stop\."
    r"|make: \*\*\* No targets specified.*|.*python[\d.]*: can't open file .*|Could not find '.*"
    r"|bash: -c: line \d+: (syntax error|unexpected EOF).*)"
)
_MISSING_PLUGIN = re.compile(
    r"(?m): error: unrecognized arguments: "
    r"|^ERROR: (Missing required plugins|.*'minversion' requires)"
    r"|Error importing plugin|node_modules missing|findPackageLocation|no such command: `"
)
_PYTHON_IMPORT = re.compile(r"No module named '(\w+)'")
# A line of a requirements file, or a quoted requirement. A key is followed by a single `=`.
_REQUIREMENT = re.compile(r"""(?m)(?:^[ \t]*|["'])(\w+)(?= *(?:[<>!~;,\["'#]|==|$))""")
_PYTHON_FRAME = re.compile(r'(?m)^\s*File "([^"<]+)", line \d+|^(\S+\.py):\d+: in ')
_NODE_IMPORT = re.compile(
    r"(?:Cannot find (?:module|package|dependency)|Failed to resolve import)"
    r" ['\"]((?:@[\w.-]+/)?\w[\w.-]*)"
)
_DOWNLOAD = re.compile(
    rf"{OFFLINE_ERRORS}|Failed to (fetch|download)"
    r"|failed to (get|download) |go: downloading|Could not (resolve dependencies|transfer)"
    r"|npm (error|ERR!) (code E403|network)|curl: \((22|56)\)|Error when performing the request"
)
# Tests often import these without the project listing them anywhere.
_TEST_TOOL = re.compile(r"_?pytest\w*|hypothesis|mock|freezegun|responses|parameterized|nose")
_DISTRIBUTIONS = {
    "yaml": "pyyaml",
    "pil": "pillow",
    "bs4": "beautifulsoup4",
    "sklearn": "scikit_learn",
    "cv2": "opencv_python",
    "attr": "attrs",
    "rest_framework": "djangorestframework",
}


def check_environment(run: TestRun, definition: Definition, copies: WorkspaceCopies) -> None:
    """Raises if the tests never got to run. What only the code calls or imports may be the bug."""
    if run.passed or run.timed_out:
        return
    if remedy := _remedy(run, definition, copies):
        raise SandboxError(
            f"The test command cannot run, so there is nothing to judge a fix by. {remedy}\n"
            + excerpt(run.output, 1500)
        )


def check_some_test_ran(run: TestRun) -> None:
    results = run.results
    if run.failures or results.count("passed") or not results.count("skipped"):
        return
    reasons = [in_one_line(reason, 200) for reason in results.skip_reasons]
    why = "\n".join(list(dict.fromkeys(filter(None, reasons)))[:5]) or excerpt(run.output, 1000)
    raise SandboxError(
        "Every test was skipped, so there is nothing to judge a fix by. Give the tests what they "
        f"ask for: a variable with --env NAME, or dependencies with --setup auto.\n{why}"
    )


def _remedy(run: TestRun, definition: Definition, copies: WorkspaceCopies) -> str | None:
    if run.services_down:
        return (
            f"The service {run.services_down[0]} does not answer. Start it, or correct --connect."
        )
    correct = f"Correct {copies.command_name}"
    install = "Pass --setup auto, or your own install command with --setup."
    if copies.factory.plan:
        install = "Set-up did not bring it. Try --setup auto, or a --setup command that does."
    if copies.factory.settings.setup == "auto":
        install = "--setup auto did not bring it. Give --setup a command that does."
    has_failed_tests = bool(run.results.named("failed"))
    if not has_failed_tests and (program := _missing_program(run, definition, copies)):
        return f"{correct}." if "/" in program else copies.factory.backend.missing_program(program)
    if not run.results.count("passed") and (module := _missing_dependency(run.output, copies)):
        return f"{module} is not installed. {install}"
    if has_failed_tests:
        return None
    if submodule := _missing_submodule(run.output, copies):
        return f"The submodule {submodule} is empty. Run `git submodule update --init`."
    if run.results.evidence == EXIT_CODE and _DOWNLOAD.search(run.output) and _lacks_network(run):
        return f"It tries to download something. {install} Or pass --allow-host @packages."
    if _MISSING_PLUGIN.search(run.output):
        return f"{correct}, unless the runner lacks a plugin or a package. {install}"
    return f"{correct}." if _MISUSED.search(run.output) else None


def _lacks_network(run: TestRun) -> bool:
    return bool(run.blocked) or bool(
        re.search(r"(?i)offline|disabled|=off|cached|matching", run.output)
    )


def _missing_program(run: TestRun, definition: Definition, copies: WorkspaceCopies) -> str | None:
    names = [next(filter(None, found)) for found in _MISSING_PROGRAM.findall(run.output)]
    missing = [name for name in names if name.rpartition("/")[2] in definition.programs]
    # A file in the project may be missing because its build failed.
    return (
        missing[0] if missing and ("/" not in missing[0] or missing[0] in copies.command) else None
    )


def _missing_submodule(output: str, copies: WorkspaceCopies) -> str | None:
    paths = re.findall(r"(?m)^\s*path\s*=\s*(.+?)\s*$", _text(copies.start, ".gitmodules"))
    empty = (p for p in paths if not any(file.startswith(f"{p}/") for file in copies.existing))
    return next((path for path in empty if f"{path}/" in output), None)


def _missing_dependency(output: str, copies: WorkspaceCopies) -> str | None:
    """Names a missing package that the project lists or the runner needs. Others may be typos."""
    python, node = list(_PYTHON_IMPORT.finditer(output)), _NODE_IMPORT.findall(output)
    if not (python or node):
        return None
    manifests = "\n".join(
        _text(copies.start, path) for path in copies.existing if is_lock_file(path)
    )
    for name in node:
        if re.search(rf'"{re.escape(name)}"\s*:\s*"', manifests):
            return str(name)
    declared = set(_REQUIREMENT.findall(manifests.lower().replace("-", "_")))
    for found in python:
        frames = _PYTHON_FRAME.findall(output[: found.start()])
        if _is_python_dependency(found[1], "".join(frames[-1]) if frames else "", declared, copies):
            return found[1]
    return None


def _is_python_dependency(
    module: str, importer: str, declared: set[str], copies: WorkspaceCopies
) -> bool:
    installed_as = importer.partition("-packages/")[2]
    is_foreign = installed_as and not any(path.endswith(installed_as) for path in copies.existing)
    from_tests = bool(re.search(r"(^|/)(conftest|test[^/]*|[^/]*_test)\.py$", importer))
    if any(
        f"/{module}.py" in f"/{p}" or f"/{module}/__init__.py" in f"/{p}" for p in copies.existing
    ):
        # The project's own. Tests miss it if it is not installed; its code, by a wrong import.
        is_top_level = any(
            p.startswith((f"src/{module}/", f"src/{module}.py")) for p in copies.existing
        )
        return from_tests and is_top_level
    name = module.lower()
    spellings = {name, f"py{name}", f"python_{name}", _DISTRIBUTIONS.get(name, name)}
    is_runners = importer.endswith("conftest.py") or is_foreign or _TEST_TOOL.fullmatch(name)
    return bool(spellings & declared or is_runners)


def _text(root: Path, path: str) -> str:
    return (read_within(root / path, root, 2**20) or b"").decode(errors="replace")
