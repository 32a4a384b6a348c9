"""The demo's project, prompt and verdict."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from agent.sandbox.sandbox import Refused, Sandbox
from agent.tools.changes import unified_diff
from agent.tools.output import printed_text

TEST_COMMAND = "python3 -m unittest test_geometry"
_TEST_FILE = "test_geometry.py"
_FILES = {path.name: path.read_bytes() for path in (Path(__file__).parent / "project").glob("*.py")}


@dataclass(frozen=True)
class Verdict:
    passed: bool
    output: str


def copy_project(folder: Path) -> None:
    for name, content in _FILES.items():
        (folder / name).write_bytes(content)


def prompt_for(test_output: str) -> str:
    """The symptom and the file, never the fix."""
    errors = [line for line in test_output.splitlines() if "Error" in line]
    return "\n".join(["The test fails:", *errors, "", "Fix the bug in geometry.py."])


async def run_original_test(sandbox: Sandbox) -> Verdict:
    with contextlib.suppress(Refused):
        if await sandbox.read_file(_TEST_FILE) == _FILES[_TEST_FILE]:
            return await _run_test(sandbox)
    await sandbox.write_file(_TEST_FILE, _FILES[_TEST_FILE])
    return await _run_test(sandbox)


async def changes(sandbox: Sandbox) -> list[str]:
    names = (await sandbox.list_folder(".")).files
    diffs = []
    for name in sorted({*names, *_FILES}):
        before = _FILES.get(name, b"")
        after = await sandbox.read_file(name) if name in names else b""
        if after != before:
            diffs.append(unified_diff(name, before.decode(), after.decode(errors="replace")))
    return diffs


async def _run_test(sandbox: Sandbox) -> Verdict:
    output = await sandbox.run(TEST_COMMAND.split(), timeout=60, limit=4000)
    text = printed_text(output).strip()
    return Verdict(output.exit_code == 0 and text.endswith("OK"), text)
