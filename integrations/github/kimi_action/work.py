"""The job that runs the model: inputs become options, and the result becomes outputs."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from kimi_action.findings import listing, read_findings
from kimi_action.git import patch_of
from kimi_action.markdown import quoted
from kimi_action.runner import ActionError, event, given, is_on, set_outputs, summarise
from kimi_action.task import LOG, REQUEST, TASK, Task

_SESSION_VALUES = (
    *("model", "base-url", "effort", "sandbox", "image", "setup", "max-cost", "timeout"),
)
_LOGGED_EVENTS = ("notice", "progress", "tool_call", "result")
_CHECKED = {
    "nothing_to_fix": "The tests pass with this change, which shows only that it broke none.",
    "fixed": "The tests failed with this change, so it was mended as the report below says.",
    "not_fixed": "The tests fail with this change.",
}


def work() -> int:
    out = Path(tempfile.mkdtemp(prefix="kimi-agent-fix-", dir=os.environ["RUNNER_TEMP"]))
    if not given("task"):
        code = _fix(out, _issue_from_event() if is_on("issue-from-event") else "")
    else:
        folder = Path(given("task"))
        if not (folder / TASK).is_file():
            raise ActionError("The input task is not the folder that the prepare step made.")
        task = Task.from_json((folder / TASK).read_text())
        request = (folder / REQUEST).read_text(encoding="utf-8")
        if task.kind == "fix":
            logs = [f"--log={folder / LOG}"] if (folder / LOG).exists() else []
            code = _fix(out, request, *logs)
        elif task.kind == "review":
            code = _review(out, task, request)
        else:
            code = _follow(out, task, request)
    _report(out)
    return code


def _fix(out: Path, issue: str, *more: str) -> int:
    aims = [*_values("issue", "log"), *_lists("target"), *(["--issue=-"] if issue else [])]
    return _agent("fix", [*_fix_options(out), *aims, *more], issue)[0]


def _fix_options(out: Path) -> list[str]:
    """Returns all but those that say what to mend."""
    options = [f"--out={out}", *_values("test", "attempts", "guard")]
    options += _switches("allow-test-changes", "apply", "cross-check")
    return options + _lists("protect", "unprotect")


def _review(out: Path, task: Task, focus: str) -> int:
    code, events = _agent("review", ["--json", f"--base={task.base_sha}", "--", focus[:4000]])
    result = events.get("result", {"status": "error"})
    parts = [quoted(result.get("summary") or result.get("error")), listing(read_findings(result))]
    _save(out, result, ["# Review", *parts])
    return code


def _follow(out: Path, task: Task, prompt: str) -> int:
    """Answers a comment. If the model changed files, `fix` then tests them on a clean copy."""
    code, events = _agent("run", ["--json", "-"], prompt)
    result = events.get("result", {"status": "error"})
    words = [quoted(text, 12_000) for text in (result.get("error"), result.get("text")) if text]
    changes = events.get("changes", {})
    changed = list(changes.get("files", ()))
    if not (patch := _patch(task, changed)):
        status = "answered" if code == 0 else result["status"]
        _save(out, result | {"status": status}, ["# Answer" if code == 0 else "# Stopped", *words])
        return code
    if flagged := changes.get("flagged"):
        lines = "\n".join(f"{path}: {why}" for path, why in flagged.items())
        words = ["Read before merging, since these can run by themselves:", quoted(lines), *words]
    if _holds_a_key(patch, changed):
        refusal = "The change holds a key, so it is neither pushed nor kept."
        _save(out, result | {"status": "not_fixed"}, ["# Not changed", refusal, *words])
        return code or 1
    if code == 0:
        code, checked = _check(out / "check", result)
        words += checked
        patch = _patch(task, [*changed, *_result(out / "check").get("files", ())])
    is_kept = code == 0 and bool(patch)
    (out / ("fix.patch" if is_kept else "unverified.patch")).write_bytes(patch)
    status = "changed" if is_kept else "not_fixed"
    _save(out, result | {"status": status}, ["# Changed" if is_kept else "# Not changed", *words])
    return code


def _holds_a_key(patch: bytes, changed: list[str]) -> bool:
    # The other steps run without kimi-agent installed.
    from agent.context.masking import masker_for
    from agent.storage.paths import Home

    masker = masker_for(Path.cwd(), Home.locate())
    masker.add_environment((), given("env").split())
    files = [path for path in map(Path, changed) if path.is_file() and not path.is_symlink()]
    # A patch has a binary file only in encoded form.
    return masker.found_in(patch) or any(masker.found_in(path.read_bytes()) for path in files)


def _check(out: Path, result: dict[str, Any]) -> tuple[int, list[str]]:
    """Returns an exit code and the report's paragraphs, and adds cost and flags to `result`."""
    spent, options = result.get("cost_usd"), ["--apply"]
    if spent and given("max-cost"):
        options.append(f"--max-cost={max(float(given('max-cost')) - spent, 0.0001)}")
    # With a target, whatever else the change broke would count as failing from the start.
    code = _agent("fix", [*_fix_options(out), *options])[0]
    check = _result(out)
    result["suspicions"] = check.get("suspicions", [])
    if spent is not None:
        result["cost_usd"] = spent + (check.get("cost_usd") or 0)
    if check["status"] not in _CHECKED:
        return code or 1, ["The tests could not be run.", quoted(check.get("error"))]
    report = [] if check["status"] == "nothing_to_fix" else [(out / "report.md").read_text("utf-8")]
    unguarded = ["The guard did not judge this change."] if given("guard") else []
    return code, [_CHECKED[check["status"]], *unguarded, *report]


def _patch(task: Task, paths: list[str]) -> bytes:
    root = Path(os.environ["GITHUB_WORKSPACE"]).resolve()
    return patch_of(root, task.sha, [str(Path.cwd().relative_to(root) / path) for path in paths])


def _agent(command: str, options: list[str], stdin: str = "") -> tuple[int, dict[str, Any]]:
    """Runs kimi-agent. Returns its exit code and, with --json, its last event of each type."""
    shared = [*_values(*_SESSION_VALUES), *_switches("trust"), *_lists("env")]
    for option, name in (("allow-host", "allow-hosts"), ("connect", "connect")):
        shared += [f"--{option}={item}" for item in given(name).replace(",", " ").split()]
    arguments = [sys.executable, "-I", "-m", "agent", command, "--mode=auto", *shared, *options]
    events = {}
    with tempfile.TemporaryFile() as text:
        text.write(stdin.encode(errors="replace"))
        text.seek(0)
        output = subprocess.PIPE if "--json" in options else None
        with subprocess.Popen(arguments, stdin=text, stdout=output) as process:
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda *_: process.terminate())
            for line in process.stdout or ():
                parsed = json.loads(line)
                events[parsed["type"]] = parsed
                if parsed["type"] in _LOGGED_EVENTS:  # The line holds no command for the runner.
                    sys.stdout.buffer.write(line)
                    sys.stdout.flush()
    return process.returncode, events


def _values(*names: str) -> list[str]:
    return [f"--{name}={given(name)}" for name in names if given(name)]


def _switches(*names: str) -> list[str]:
    return [f"--{name}" for name in names if is_on(name)]


def _lists(*names: str) -> list[str]:
    lines = ((name, line.strip()) for name in names for line in given(name).splitlines())
    return [f"--{name}={line}" for name, line in lines if line]


def _issue_from_event() -> str:
    if not (issue := event().get("issue")):
        raise ActionError("issue-from-event needs a workflow that an issue started.")
    return f"{issue['title']}\n\n{issue.get('body') or ''}"


def _save(out: Path, result: dict[str, Any], report: list[str]) -> None:
    (out / "result.json").write_text(json.dumps(result))
    (out / "report.md").write_text("\n\n".join(report) + "\n", encoding="utf-8")


def _result(out: Path) -> Any:
    path = out / "result.json"
    return json.loads(path.read_bytes()) if path.exists() else {"status": "error"}


def _report(out: Path) -> None:
    result, unverified = _result(out), out / "unverified.patch"
    cost = result.get("cost_usd")
    set_outputs(
        {
            "status": result["status"],
            "out": out,
            "patch": out / "fix.patch" if result["status"] in ("fixed", "changed") else "",
            "unverified-patch": unverified if unverified.exists() else "",
            "cost-usd": "" if cost is None else f"{cost:.6f}",
        }
    )
    if (out / "report.md").exists():
        summarise((out / "report.md").read_text("utf-8"))
