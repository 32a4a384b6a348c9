"""Runs one long-lived headless Blender in the sandbox."""

import asyncio
import json
import logging
import os
from typing import Any

import msgspec

from agent.sandbox.service import SandboxService, ServiceAnswer, ask_or_restart
from agent.tools.base import ToolContext, ToolError
from agent.tools.blender.addon import kit_sources
from agent.tools.shell.output import printed_text
from agent.tools.three_d.programs import find_program, folder_for_3d
from agent.tools.three_d.state import Blender, BlenderReply

logger = logging.getLogger(__name__)

_START_SECONDS = 120
_MOST_TURNS = 500
# Reads unbuffered, and asks for one line only, so nothing that follows is taken from the server.
_BOOTSTRAP = """\
import importlib.util, json, os, sys, bpy
if bpy.app.version < (4, 2):
    print("Blender", bpy.app.version_string, "is too old: 4.2 or later is needed.", flush=True)
    os._exit(1)
data = b""
while not data.endswith(b"\\n"):
    data += os.read(0, 1 << 20) or os._exit(1)
start = json.loads(data)
class Kit:
    def find_spec(self, name, *_):
        if name.partition(".")[0] == "kimi_kit":
            return importlib.util.spec_from_loader(name, self, is_package=True)
    def create_module(self, spec):
        pass
    def exec_module(self, module):
        name = module.__name__.partition(".")[2] or "__init__"
        module.__package__ = module.__spec__.name if name == "__init__" else "kimi_kit"
        module.__spec__ = None
        exec(compile(start["sources"][name], "kit/" + name, "exec"), vars(module))
sys.meta_path.insert(0, Kit())
importlib.import_module("kimi_kit.server").serve(start["folder"])
"""


class Crashed(ToolError):
    """Blender ended in the middle of a request."""


def blender_of(context: ToolContext) -> Blender:
    """Returns the user's own Blender if the add-on has supplied it, and else the sandbox's."""
    return context.three_d.live_blender or sandbox_blender(context)


def sandbox_blender(context: ToolContext) -> Blender:
    if context.three_d.sandbox_blender is None:
        context.three_d.sandbox_blender = SandboxBlender(context)
    return context.three_d.sandbox_blender


async def answer_of(
    blender: Blender, op: str, timeout: float = 120, **arguments: Any
) -> BlenderReply:
    reply = await blender.ask(op, timeout, **arguments)
    if reply.error:
        raise ToolError(reply.error)
    return reply


class SandboxBlender:
    """The sandbox's Blender. It starts on the first request, and again after a crash."""

    def __init__(self, context: ToolContext) -> None:
        self._context = context
        self._service: SandboxService | None = None
        self._turn_taking = asyncio.Lock()

    async def ask(self, op: str, timeout: float = 120, **arguments: Any) -> BlenderReply:
        lineage = self._context.lineage() or ["scene"]
        lineage = [lineage[0], *lineage[1:][-_MOST_TURNS:]]
        question = msgspec.json.encode({"op": op, "lineage": lineage, **arguments})
        async with self._turn_taking:
            service, self._service = self._service or await self._start(), None
            service, answer = await ask_or_restart(
                service, self._start, question, timeout, "Blender"
            )
            reply = _parse(answer, timeout, service)
            self._service = service
            return reply

    async def _start(self) -> SandboxService:
        sandbox = self._context.sandbox
        program = await find_program(sandbox, "Blender")
        if os.path.basename(program) == "blender":
            options = ["--background", "--factory-startup", "-noaudio", "--disable-autoexec"]
            argv = [program, *options, "--python-exit-code", "1", "--python-expr", _BOOTSTRAP]
        else:
            argv = [program, "-E", "-P", "-u", "-X", "utf8", "-c", _BOOTSTRAP]
        service = SandboxService(sandbox, argv, self._context.output_limit // 2)
        start = {"sources": kit_sources(), "folder": folder_for_3d(sandbox)}
        line, output = await service.ask(json.dumps(start).encode(), _START_SECONDS)
        if line is None:
            said = printed_text(output).strip()[-1500:] or f"exit code {output.exit_code}"
            raise ToolError(f"{program} did not start Blender: {said}")
        return service


def _parse(answer: ServiceAnswer, timeout: float, service: SandboxService) -> BlenderReply:
    printed = printed_text(answer.output).rstrip()
    if answer.line is not None:
        try:
            return msgspec.structs.replace(parse_reply(answer.line), printed=printed)
        except ToolError:
            service.stop()
            raise
    before = f"{printed[-3000:]}\n" if printed else ""
    after = "It starts again from the last good scene, so this call changed nothing."
    if answer.output.stopped:
        raise ToolError(
            f"{before}Blender was stopped after {timeout:g} s. {after} Look for an endless loop, "
            "or raise `timeout`."
        )
    code = answer.output.exit_code
    logger.warning("Blender crashed with exit code %s", code)
    cause = ", perhaps for lack of memory" if code == 137 else ""
    raise Crashed(f"{before}Blender crashed (exit code {code}{cause}). {after}")


def parse_reply(line: bytes) -> BlenderReply:
    try:
        # Through json, which takes the lone surrogates that a name may hold.
        return msgspec.convert(json.loads(line), BlenderReply)
    except (ValueError, RecursionError) as error:
        raise ToolError(f"Blender's answer made no sense ({error}). Try again.") from None
