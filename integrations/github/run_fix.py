"""The action's step: inputs become options, and the result becomes outputs and a summary."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

_VALUES = (
    *("test", "issue", "model", "base-url", "effort", "sandbox", "image", "setup", "attempts"),
    *("max-cost", "timeout"),
)
_SWITCHES = ("allow-test-changes", "trust", "apply")


def given(name: str) -> str:
    return os.environ.get(f"INPUT_{name.upper().replace('-', '_')}", "").strip()


def is_on(name: str) -> bool:
    if given(name).lower() not in ("", "true", "false"):
        raise SystemExit(f"The input {name} takes true or false.")
    return given(name).lower() == "true"


def issue_from_event() -> str:
    """Read here, since the runner prints a step's inputs to its log."""
    issue = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes()).get("issue")
    if not issue:
        raise SystemExit("issue-from-event needs a workflow that an issue started.")
    return f"{issue['title']}\n\n{issue.get('body') or ''}"


def main() -> int:
    out = Path(tempfile.mkdtemp(prefix="kimi-agent-fix-", dir=os.environ["RUNNER_TEMP"]))
    options = [f"--{name}={given(name)}" for name in _VALUES if given(name)]
    options += [f"--{name}" for name in _SWITCHES if is_on(name)]
    options += [f"--allow-host={host}" for host in given("allow-hosts").replace(",", " ").split()]
    options += [f"--connect={service}" for service in given("connect").replace(",", " ").split()]
    for name in ("env", "protect", "unprotect"):
        options += [f"--{name}={line.strip()}" for line in given(name).splitlines() if line.strip()]
    issue = issue_from_event() if is_on("issue-from-event") else ""
    options += ["--issue=-"] if issue else []
    command = [sys.executable, "-I", "-m", "agent", "fix", "--mode=auto", f"--out={out}", *options]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: process.terminate())
        process.communicate(issue.encode(errors="replace"))
    publish(out)
    return process.returncode


def publish(out: Path) -> None:
    finished = (out / "result.json").exists()
    result = json.loads((out / "result.json").read_bytes()) if finished else {"status": "error"}
    cost = result.get("cost_usd")
    outputs = {
        "status": result["status"],
        "out": out,
        "patch": out / "fix.patch" if result["status"] == "fixed" else "",
        "cost-usd": "" if cost is None else f"{cost:.6f}",
    }
    with open(os.environ["GITHUB_OUTPUT"], "a", encoding="utf-8") as file:
        file.writelines(f"{name}={value}\n" for name, value in outputs.items())
    with open(os.environ["GITHUB_STEP_SUMMARY"], "ab") as file:
        file.write((out / "report.md").read_bytes() if finished else b"")


if __name__ == "__main__":
    sys.exit(main())
