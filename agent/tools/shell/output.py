"""Describes a command's output and exit status for the model."""

import re

from agent.sandbox.environment import OFFLINE, OFFLINE_ERRORS
from agent.sandbox.jobs import BackgroundJob
from agent.sandbox.output import CommandOutput, failure_code
from agent.text.escaping import without_escapes
from agent.tools.base import CommandEnding, Display, ToolContext, ToolOutput

_SIGKILL = 137
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
_NOT_FOUND = re.compile(r"(?m)([^\s:]{1,80}): (?:command )?not found$")
_NETWORK_HINTS = (
    (
        "Temporary failure (in name resolution|resolving)|Could not resolve host"
        "|Network is unreachable|EAI_AGAIN",
        "The only way out of the sandbox is its HTTP proxy, $HTTPS_PROXY, to allowed hosts.",
    ),
    (
        r"connect to (localhost|127\.0\.0\.1) port|ECONNREFUSED|Connection refused",
        "Here, localhost is the sandbox itself. The user can let it reach a service on their "
        "machine with --connect PORT.",
    ),
)
_PINNED = (
    "A folder that holds a secret, a repository or dependencies is a mount, and cannot be renamed "
    "or removed. Move the files in it with shell's mv."
)
_PLAN_MODE = "In plan mode the workspace is read-only. /tmp is writable."
READ_ONLY_HINT = (
    "Git metadata is read-only in shell: use the git tool. If it was the host's .venv or "
    "node_modules, the user can give the sandbox its own with --setup auto."
)
_MISSING_MODULE = re.compile(
    r"No module named '?[\w-]+'?$|Cannot find (module|package) '[@\w]", re.M
)
_NOT_SET_UP = (
    "If that is a dependency: none were installed in this sandbox. The user can pass --setup auto, "
    "or use /setup in the UI."
)
_OFFLINE = "Package managers are offline here. The user can pass --allow-host @packages."


def describe_output(
    output: CommandOutput, context: ToolContext, status: str | None = None
) -> ToolOutput:
    """Makes a tool's result from a command's output. `status` replaces the exit code."""
    text = printed_text(output)
    failed = failure_code(output)
    if status is None and failed:
        status = f"exit code {failed}"
        if len(output.stages) > 1 and failed in output.stages:
            status += f"; the pipeline's stages gave {' | '.join(map(str, output.stages))}"
    lines = [text.rstrip("\n")] if text.strip() else []
    if status:
        lines.append(f"[{status}]")
    lines += [f"[{hint}]" for hint in _hints(text, output, context)]
    display = Display()
    if output.exit_code is not None:
        display = Display(ending=CommandEnding(output.exit_code, output.stages, output.stopped))
    return ToolOutput("\n".join(lines) or "(no output)", is_error=bool(failed), display=display)


def describe_job(output: CommandOutput) -> str:
    if output.exit_code is None:
        return f"has been running for {output.seconds:.0f} seconds"
    return "was stopped" if output.stopped else f"has ended with exit code {failure_code(output)}"


def how_to_wait(job: BackgroundJob, context: ToolContext) -> str:
    """Notes that the model waits for a job that still runs, and says how to go on waiting."""
    if context.main and context.main.wait_for_job(job):
        return "; do not poll: do other work or end your turn, and you are woken when it ends"
    if context.watched and not context.main:  # It is the user's own command.
        return ""
    return "; to see it end, call `job` with a long `wait` before you finish"


def printed_text(output: CommandOutput) -> str:
    if not output.omitted:
        return readable(output.data)
    gap = f"{output.omitted:,} bytes omitted"
    if output.spill:
        whole = output.spilled == output.omitted + len(output.data)
        extent = "all of the output is" if whole else f"the first {output.spilled:,} bytes are"
        gap += f"; {extent} in {output.spill}"
    head, tail = output.data[: output.omitted_at], output.data[output.omitted_at :]
    return f"{readable(head)}\n[… {gap} …]\n{readable(tail)}"


def readable(data: bytes) -> str:
    text = without_escapes(data.decode(errors="replace")).replace("\r\n", "\n")
    text = _CONTROL.sub("\ufffd", text.replace("\0", "␀"))
    if len(text) > 200 and text.count("\ufffd") + text.count("␀") > len(text) * 0.3:
        return f"[{len(data):,} bytes of binary output; inspect it with od or file]"
    return text.replace("\r", "\n")


def _hints(text: str, output: CommandOutput, context: ToolContext) -> list[str]:
    backend, failed = context.sandbox.backend, failure_code(output)
    hints = []
    if output.redrawn:
        where = f", and are in {output.frames}" if output.frames else ""
        hints.append(f"{output.redrawn:,} frames that were redrawn after \\r are left out{where}.")
    if failed and (missing := _NOT_FOUND.search(text)):
        hints.append(f"{backend.missing_program(missing[1])} Use another way, or tell the user.")
    hints += [problem for problem in context.sandbox.take_problems() if problem not in text]
    if failed and "Please tell me who you are" in text:
        hints.append("The user has no git identity. Ask them to set user.name and user.email.")
    if failed and backend.isolated:
        spec = context.sandbox.spec
        if not spec.full_network:
            hints += [hint for pattern, hint in _NETWORK_HINTS if re.search(pattern, text)]
        if _MISSING_MODULE.search(text) and not (spec.storage and spec.storage.dependencies):
            hints.append(_NOT_SET_UP)
        if OFFLINE.keys() <= spec.settings_env.keys() and re.search(OFFLINE_ERRORS, text):
            hints.append(_OFFLINE)
        if "Read-only file system" in text or "EROFS" in text:
            hints.append(_PLAN_MODE if spec.read_only else READ_ONLY_HINT)
        if "Device or resource busy" in text or "Invalid cross-device link" in text:
            hints.append(_PINNED)
        if output.exit_code == _SIGKILL and not output.stopped:
            hints.append("It was killed, perhaps for passing the sandbox's memory limit.")
    return hints
