"""Defines the `godot` tool."""

import asyncio
import os
from dataclasses import replace
from typing import Annotated

from msgspec import Meta

from agent.sandbox.sandbox import Refused
from agent.text.wording import count, shorten
from agent.tools.base import Arguments, Effect, Tool, ToolContext, ToolError, ToolOutput
from agent.tools.godot.classes import look_up
from agent.tools.godot.engine import describe, find_godot, own_script, run_godot
from agent.tools.godot.gltf import verify_gltf
from agent.tools.godot.log import GodotLog
from agent.tools.three_d.contact_sheet import make_sheet
from agent.tools.three_d.programs import fetch, folder_for_3d

DESCRIPTION = """\
Godot 4. Errors come as file and line. The actions:
import: import the project's assets; the others do so when needed.
check: load every script and scene, or only `path`.
run: play the main scene, or `path`, for `frames` at 60 a second.
screenshot: the same, and see the last frame.
class: look up `name`, such as Node3D or Node3D.look_at.
gltf: load the .glb or .gltf at `path`, with no project, and say what it holds."""
_ACTIONS = ("import", "check", "run", "screenshot", "class", "gltf")
_STAMP = ".godot/kimi-agent-imported"
# An import takes seconds. Scenes and scripts need none, unless a script names a class.
_IS_IMPORTED = f"""\
cd "./$1" && [ -f {_STAMP} ] || exit 1
newer() {{ find . -path '*/.*' -prune -o -type f -cnewer {_STAMP} "$@"; }}
[ -z "$(newer ! -name '*.gd' ! -name '*.tscn' ! -name '*.tres' -print
        newer -name '*.gd' -exec grep -l class_name {{}} +)" ]
"""
_FIND_PROJECTS = "find . -maxdepth 4 -path '*/.*' -prune -o -name project.godot -print"


class GodotArguments(Arguments):
    action: str
    project: Annotated[str, Meta(description="The folder of project.godot, if not the only")] = ""
    path: Annotated[str, Meta(description="In the workspace, or res://")] = ""
    frames: Annotated[int, Meta(ge=1, le=10**6, description="Default 60")] = 60
    name: str = ""
    timeout: Annotated[float, Meta(gt=0, le=3600, description="Seconds; default 60")] = 60


async def godot(arguments: GodotArguments, context: ToolContext) -> ToolOutput:
    action = arguments.action
    if action not in _ACTIONS:
        raise ToolError(f"The action must be one of: {', '.join(_ACTIONS)}.")
    if action == "class":
        if not arguments.name.strip():
            raise ToolError("Give the `name` of a class, such as Node3D.")
        return ToolOutput(shorten(await look_up(arguments.name, context), context.output_limit))
    if action == "gltf":
        if not arguments.path:
            raise ToolError("Give the `path` of a .glb or .gltf file.")
        return await verify_gltf((await context.sandbox.describe(arguments.path))[0], context)
    if action == "screenshot" and not context.sees_images:
        raise ToolError("This model cannot see images. Use run.")
    if action in ("import", "check"):
        project, target, imported = await _prepare(arguments, context)
        if action == "import":
            return describe(imported, "Imported with no errors.", context)
        argv = ["-s", await own_script("check.gd", context), "--", *filter(None, [target])]
        log = await run_godot(context, project, argv, arguments.timeout)
        return describe(log, f"No errors. Files checked: {''.join(log.reports)}.", context)
    output, picture = await play(arguments, context)
    if picture is None:
        return output
    label = f"{arguments.path or 'main scene'}, frame {arguments.frames}"
    sheet = await asyncio.to_thread(make_sheet, [(label, picture)])
    return replace(output, text=f"{output.text}\n{sheet.text}", images=sheet.images)


async def play(arguments: GodotArguments, context: ToolContext) -> tuple[ToolOutput, bytes | None]:
    project, scene, _ = await _prepare(arguments, context)
    wanted = arguments.action == "screenshot"
    path = f"{folder_for_3d(context.sandbox)}/screenshot-{os.urandom(4).hex()}.png"
    argv = ["--fixed-fps", "60", "-s", await own_script("play.gd", context), "--"]
    argv += [str(arguments.frames), scene or "main"]
    if wanted:
        argv.append(path)
    log = await run_godot(context, project, argv, arguments.timeout, window=wanted)
    ran = f"Ran {count(arguments.frames, 'frame')} with no errors."
    output = describe(log, ran if log.reports else "The game quit before the last frame.", context)
    if not (wanted and log.reports):
        return output, None
    picture = await fetch(context.sandbox, path)
    await context.sandbox.run(["rm", "-f", "--", path], 30, 1000)
    return output, picture


async def _prepare(arguments: GodotArguments, context: ToolContext) -> tuple[str, str, GodotLog]:
    """Imports the project if need be.

    Returns its folder, `path` as Godot names it, and what the import said.
    """
    await find_godot(context)
    project = await _find_project(arguments.project, context)
    target = await _resource(arguments.path, project, context)
    return project, target, await _import(project, arguments.action == "import", context)


async def _find_project(named: str, context: ToolContext) -> str:
    sandbox = context.sandbox
    if named:
        folder = await sandbox.resolve(named.removesuffix("project.godot") or ".")
        try:
            await sandbox.describe(f"{folder}/project.godot")
        except Refused:
            raise ToolError(f"{named} has no project.godot. Name the project's folder.") from None
        return folder
    listing = (await sandbox.run(["bash", "-c", f"{_FIND_PROJECTS} 2>/dev/null"], 30, 10_000)).data
    lines = listing.decode(errors="replace").splitlines()
    found = sorted(os.path.normpath(os.path.dirname(line)) for line in lines)
    if "." in found:
        return "."
    if len(found) == 1:
        return found[0]
    if found:
        raise ToolError(f"There are several projects. Set `project` to one: {', '.join(found[:9])}")
    raise ToolError("The workspace has no project.godot. Write one first, or give `project`.")


async def _resource(path: str, project: str, context: ToolContext) -> str:
    if not path:
        return ""
    if path.startswith("res://"):
        path = f"{project}/{path.removeprefix('res://')}"
    try:
        found, _ = await context.sandbox.describe(path)
    except Refused as refusal:
        if refusal.code != "missing":
            raise
        found, _ = await context.sandbox.describe(os.path.join(project, path))
    workspace = context.sandbox.spec.workspace
    inside = os.path.relpath(workspace / found, workspace / project)
    if inside.startswith("../"):
        raise ToolError(f"{path} is outside the project in {project}. Give one of its files.")
    return f"res://{inside}"


async def _import(project: str, always: bool, context: ToolContext) -> GodotLog:
    sandbox = context.sandbox
    fresh = not (await sandbox.run(["bash", "-c", _IS_IMPORTED, "-", project], 60, 1000)).exit_code
    if not always and (fresh or sandbox.spec.read_only):
        return GodotLog([], [], [], [])
    log = await run_godot(context, project, ["--import"], 900)
    await sandbox.run(["touch", f"./{project}/{_STAMP}"], 30, 1000)
    return log._replace(printed=[])


def _effect(arguments: GodotArguments) -> Effect:
    return Effect.INSPECTS if arguments.action == "class" else Effect.EXECUTES


def _summarise(arguments: GodotArguments) -> str:
    words = (arguments.action, arguments.project, arguments.path, arguments.name)
    return " ".join(filter(None, words))


TOOLS = (
    Tool(
        name="godot",
        description=DESCRIPTION,
        arguments=GodotArguments,
        effect=_effect,
        run=godot,
        summarise=_summarise,
    ),
)
