"""Puts the hooks where a test command finds them, and collects the reports that it leaves."""

import os
import re
import shlex
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from agent.sandbox.sandbox import Sandbox
from agent.storage.paths import remove_tree
from agent.verify.results import RunnerReport
from agent.workspace.files import read_within
from agent.workspace.owner import give_to_owner_of

MAX_REPORT_BYTES = 64 * 2**20
_HOOKS = Path(__file__).parent / "hooks"
_FOLDER, _JUNIT = "runners", "kimi-agent-junit.xml"
_INSTALLED_AS = {"python_runners.py": "python/sitecustomize.py"}
_ANNOUNCEMENT = re.compile(
    rf"(?m)^(.*generated xml file: .*{_JUNIT}.*"
    rf"|(Test results|JSON report) written to:? .*/{_FOLDER}/reports/.*)\n"
)
# While its reports are there, Gradle takes the tests for up to date and does not run them.
_FORGET_GRADLE = "find . -path '*/build/test-results/*' -name 'TEST-*.xml' -delete 2>/dev/null"


class Reporting:
    """The hooks and the reports of one run of a test command."""

    def __init__(self, sandbox: Sandbox) -> None:
        assert sandbox.spec.storage
        self._storage = sandbox.spec.storage.git  # The one folder of it that is no overlay.
        self._folder = self._storage / _FOLDER
        self._python = sandbox.python
        self._seen_as = sandbox.git_folder / _FOLDER

    def install(self, checkout: Path) -> None:
        """Lays the hooks out afresh, since the last run could write to them."""
        if self._folder.is_symlink() or self._folder.is_file():
            self._folder.unlink()
        remove_tree(self._folder)
        for name in ("bin", "python", "reports"):
            (self._folder / name).mkdir(parents=True)
        for hook in filter(Path.is_file, _HOOKS.iterdir()):
            shutil.copyfile(hook, self._folder / _INSTALLED_AS.get(hook.name, hook.name))
        (self._folder / "stand_in.sh").chmod(0o755)
        give_to_owner_of(checkout, self._folder)

    def argv(self, command: str, files: Collection[str], *, junit: bool, go_on: bool) -> list[str]:
        """With `go_on`, runners exit with 0, so that a chain of them reaches its end."""
        option = shlex.quote(f"--junitxml={self._seen_as / _JUNIT}") if junit else ""
        steps = ['export KIMI_AGENT_JUNIT=$1 PYTEST_ADDOPTS="${PYTEST_ADDOPTS-} $1"']
        steps.append(f"export KIMI_AGENT_PYTHON={shlex.quote(self._python)}")
        if go_on:
            steps.append("export KIMI_AGENT_GO_ON=1")
        if any(path.endswith((".gradle", ".gradle.kts")) for path in files):
            steps.append(_FORGET_GRADLE)
        script = "; ".join([*steps, '. "$2"', "set --"]) + "\n" + command
        return ["bash", "-c", script, "bash", option, str(self._seen_as / "start.sh")]

    def reports(self, workspace: Path, touched: Collection[str]) -> Iterator[RunnerReport]:
        """Yields the hooks' reports as they were started, then other XML, one at a time."""
        for name in self._started():
            data = read_within(self._folder / "reports" / name, self._storage, MAX_REPORT_BYTES + 1)
            yield _report(name.rpartition(".")[2], data or b"")
        if data := read_within(self._folder / _JUNIT, self._storage, MAX_REPORT_BYTES + 1):
            yield _report("", data, "pytest's report")
        for path in sorted(path for path in touched if path.endswith(".xml")):
            if data := read_within(workspace / path, workspace, MAX_REPORT_BYTES + 1):
                yield _report("", data, path)

    def tidy(self, output: str) -> tuple[str, bool]:
        """Takes out the lines about our reports. Also says whether pytest overwrote one."""
        runs = sum(_JUNIT in found[0] for found in _ANNOUNCEMENT.finditer(output))
        is_hooked = any(name.endswith(".pytest") for name in self._started())
        return _ANNOUNCEMENT.sub("", output), runs > 1 and not is_hooked

    def _started(self) -> list[str]:
        try:
            return sorted(os.listdir(self._folder / "reports"))
        except OSError:  # The command removed the folder, so its reports count as missing.
            return []


def _report(runner: str, data: bytes, path: str = "") -> RunnerReport:
    if len(data) > MAX_REPORT_BYTES:
        return RunnerReport(data[:4096], runner, path, is_too_large=True)
    return RunnerReport(data, runner, path)
