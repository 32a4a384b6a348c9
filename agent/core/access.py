"""Puts the model's requests for access to the user: a door, or one command on the host."""

import os
import re
import shlex
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from agent.core.doors import OPTIONS, SETTINGS, Door, DoorKind, checked_door, open_door
from agent.errors import UsageError
from agent.protocol.events import ApprovalRequest, Notice
from agent.sandbox.backends.host import HostBackend
from agent.sandbox.output import failure_code
from agent.sandbox.sandbox import Sandbox
from agent.sandbox.spec import SandboxSpec
from agent.text.escaping import well_formed
from agent.text.wording import in_one_line
from agent.tools.base import ToolContext, ToolError, ToolOutput
from agent.tools.session.access import AccessArguments
from agent.tools.shell.output import printed_text
from agent.workspace.host_path import program_path

if TYPE_CHECKING:
    from agent.core.agent import Agent

_HOST_COMMAND_SECONDS = 600
_LONGEST_HOST_COMMAND, _LONGEST_REASON = 2000, 300
# A blank line, a long gap, or a letter that is drawn as a space could push the rest out of sight.
_HIDES_TEXT = re.compile(r"\n\s*\n|\s{33}|[\u115f\u1160\u2800\u3164\uffa0]")
_OUR_VARIABLES = ("KIMI_AGENT_", "MOONSHOT_")
_RISKS = {
    "host": "data can be sent there",
    "port": "its pages will run in your browser, outside the sandbox",
    "service": "commands can do all that it lets them, and undo cannot take that back",
    "folder": "it lies outside the workspace. The sandbox restarts, which ends background jobs",
}


async def request_access(
    agent: "Agent", request: AccessArguments, context: ToolContext
) -> ToolOutput:
    says = "The agent says: " + well_formed(in_one_line(request.reason, _LONGEST_REASON))
    if request.kind != "folder" and not context.sandbox.backend.isolated:
        raise ToolError("There is no sandbox, so shell can do that already.")
    if request.kind == "command":
        return await _run_on_host(agent, request.target.strip(), says, context)
    try:
        return await _ask_for_door(agent, request.kind, request.target, says)
    except UsageError as error:
        raise ToolError(str(error)) from None


async def _ask_for_door(agent: "Agent", kind: DoorKind, target: str, says: str) -> ToolOutput:
    gate = agent.runtime.gate
    if not gate.asks_a_person:
        option = f"{OPTIONS[kind]} {shlex.quote(target)}"
        raise ToolError(f"Refused: nobody is here to agree. The user can pass {option}.")
    door = _checked(agent, kind, target)
    subject = door.description[0].upper() + door.description[1:]
    question = ApprovalRequest("door", subject, "access", reason=f"{_RISKS[kind]}. {says}")
    refusal, for_good = await agent.runtime.safeguards.while_asking(gate.ask_about_door(question))
    if refusal:
        raise ToolError(refusal)
    await open_door(agent, door)
    if for_good:
        gate.remember(SETTINGS[kind], door.target)
    restarted = " The sandbox was restarted, so background jobs ended." if kind == "folder" else ""
    return ToolOutput(f"The user agreed: {door.description}.{restarted}")


def _checked(agent: "Agent", kind: DoorKind, target: str) -> Door:
    """Tells only the user why a folder cannot be added, or the model could explore their disk."""
    try:
        return checked_door(agent, kind, target)
    except UsageError as error:
        if kind != "folder":
            raise
        agent.runtime.emit(Notice(well_formed(str(error))))
        raise ToolError("That is no folder that can be added. The user was told why.") from None


async def _run_on_host(agent: "Agent", command: str, says: str, context: ToolContext) -> ToolOutput:
    runtime = agent.runtime
    if refusal := runtime.gate.refuse_by_rule("shell", command):
        raise ToolError(refusal)
    if not runtime.gate.asks_a_person:
        raise ToolError(
            "Refused: nobody is here to agree, and no option allows a command outside the sandbox, "
            "short of --sandbox none. Tell the user what to run."
        )
    if not _can_be_shown(command, context):
        raise ToolError(
            "Not asked: the user must see exactly what would run. Give a command of up to "
            f"{_LONGEST_HOST_COMMAND:,} characters, "
            "with no key, blank line, long gap or invisible character."
        )
    risk = (
        f"it runs as you in {well_formed(str(runtime.project))}, with all your files and keys, "
        "and may run files that the agent can change"
    )
    question = ApprovalRequest("host_command", command, "access", reason=f"{risk}. {says}")
    if refusal := await runtime.safeguards.while_asking(runtime.gate.refuse_each_time(question)):
        raise ToolError(refusal)
    writable = [*context.sandbox.spec.folders, *runtime.home.private_folders]
    host = Sandbox(HostBackend(), SandboxSpec(runtime.project, env=_environment(writable)))
    try:
        argv = ["bash", "-c", "--", command]
        limit, watch = context.output_limit, context.show_output
        output = await host.run(argv, _HOST_COMMAND_SECONDS, limit, watch=watch)
    finally:
        await host.close()
    output.spill = None  # That file has gone, and the sandbox could not have read it.
    lines = [printed_text(output).rstrip()]
    if output.stopped:
        lines.append(f"[timed out after {_HOST_COMMAND_SECONDS} s and was killed]")
    elif code := failure_code(output):
        lines.append(f"[exit code {code}]")
    return ToolOutput("\n".join(lines).strip() or "(no output)", is_error=len(lines) > 1)


def _can_be_shown(command: str, context: ToolContext) -> bool:
    is_plain = re.sub("[\t\n]", " ", command).isprintable() and not _HIDES_TEXT.search(command)
    has_no_key = context.masker(command) == command and not context.masker.masks_in(command)
    return 0 < len(command) <= _LONGEST_HOST_COMMAND and is_plain and has_no_key


def _environment(writable: Collection[Path]) -> dict[str, str]:
    """Returns the user's variables. No program is looked for where the agent could have put one."""
    variables = {name: v for name, v in os.environ.items() if not name.startswith(_OUR_VARIABLES)}
    return variables | {"PATH": program_path(writable)}
