"""Puts the model's requests for access to the user: a door, or one command on the host."""

import os
import shlex
import textwrap
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from agent.core.doors import OPTIONS, SETTINGS, DoorKind, checked_door, open_door
from agent.errors import UsageError
from agent.protocol.events import ApprovalRequest
from agent.sandbox.backends.host import HostBackend
from agent.sandbox.sandbox import Sandbox
from agent.sandbox.spec import SandboxSpec
from agent.text.escaping import well_formed
from agent.tools.base import ToolContext, ToolError, ToolOutput
from agent.tools.session.access import AccessArguments
from agent.tools.shell.shell import ShellArguments, shell

if TYPE_CHECKING:
    from agent.core.agent import Agent

_HOST_COMMAND_SECONDS = 600
_LONGEST_HOST_COMMAND, _LONGEST_REASON = 2000, 300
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
    says = "The agent says: " + well_formed(textwrap.shorten(request.reason, _LONGEST_REASON))
    if request.kind != "folder" and not context.sandbox.backend.isolated:
        raise ToolError("There is no sandbox, so shell can do that already.")
    if request.kind == "command":
        return await _run_on_host(agent, request.target, says, context)
    try:
        return await _ask_for_door(agent, request.kind, request.target, says)
    except UsageError as error:
        raise ToolError(str(error)) from None


async def _ask_for_door(agent: "Agent", kind: DoorKind, target: str, says: str) -> ToolOutput:
    gate, door = agent.runtime.gate, checked_door(agent, kind, target)
    if not gate.asks_a_person:
        option = f"{OPTIONS[kind]} {shlex.quote(door.target)}"
        raise ToolError(f"Refused: nobody is here to agree. The user can pass {option}.")
    subject = door.description[0].upper() + door.description[1:]
    question = ApprovalRequest("door", subject, "access", reason=f"{_RISKS[kind]}. {says}")
    asking = gate.refuse_door(question, SETTINGS[kind], door.target)
    if refusal := await agent.runtime.safeguards.while_asking(asking):
        raise ToolError(refusal)
    await open_door(agent, door)
    restarted = " The sandbox was restarted, so background jobs ended." if kind == "folder" else ""
    return ToolOutput(f"The user agreed: {door.description}.{restarted}")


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
            f"{_LONGEST_HOST_COMMAND:,} characters, with no key, blank line or invisible character."
        )
    risk = (
        f"it runs as you in {well_formed(str(runtime.project))}, with all your files and keys, "
        "and may run files that the agent can change"
    )
    question = ApprovalRequest("host_command", command, "access", reason=f"{risk}. {says}")
    if refusal := await runtime.safeguards.while_asking(runtime.gate.refuse_each_time(question)):
        raise ToolError(refusal)
    writable = [runtime.project, *(runtime.project / name for name in agent.settings.add_dir)]
    host = Sandbox(HostBackend(), SandboxSpec(runtime.project, env=_environment(writable)))
    try:
        arguments = ShellArguments(command, timeout=_HOST_COMMAND_SECONDS)
        return await shell(arguments, replace(context, sandbox=host))
    finally:
        await host.close()


def _can_be_shown(command: str, context: ToolContext) -> bool:
    lines = command.replace("\t", " ").split("\n")
    is_plain = all(line.strip() and line.isprintable() for line in lines)
    has_no_key = context.masker(command) == command and not context.masker.masks_in(command)
    return len(command) <= _LONGEST_HOST_COMMAND and is_plain and has_no_key


def _environment(writable: list[Path]) -> dict[str, str]:
    """Returns the user's variables. No program is looked for where the agent could have put one."""
    roots = [os.path.realpath(os.path.expanduser(folder)) for folder in writable]
    folders = [
        folder
        for folder in os.get_exec_path()
        if os.path.isabs(folder) and not any(map(Path(folder).resolve().is_relative_to, roots))
    ]
    variables = {name: v for name, v in os.environ.items() if not name.startswith(_OUR_VARIABLES)}
    return variables | {"PATH": os.pathsep.join(folders)}
