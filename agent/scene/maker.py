"""One scene: the model's turn, then the files, and a trial in Godot."""

import asyncio
import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from agent.core.agent import Agent
from agent.errors import AgentError, SandboxError, UsageError
from agent.protocol.events import Emit, Notice, Progress, Result
from agent.sandbox.sandbox import Refused
from agent.scene.build_script import START, build_script, steps_in
from agent.scene.destination import GODOT, Destination
from agent.session.controller import FrontEnd, SessionController
from agent.session.options import SessionOptions
from agent.storage.paths import Home
from agent.storage.records import UserMessage
from agent.text.escaping import well_formed
from agent.tools.base import ToolError
from agent.tools.blender.process import answer_of, sandbox_blender
from agent.tools.godot.engine import NoDisplay, find_godot
from agent.tools.godot.gltf import verify_gltf
from agent.tools.godot.tool import GodotArguments, play
from agent.tools.images import attachment
from agent.tools.three_d.contact_sheet import is_blank, open_png
from agent.tools.three_d.programs import MissingProgram, fetch, folder_for_3d

_TEMPLATES = Path(__file__).parent / "templates"
_MAX_REFERENCES, _MAX_REFERENCE_BYTES = 10, 64 * 2**20
_REPAIRS = 2
_TASK = """\
Build the scene that the user describes, with the blender tools. Give it materials, light, and a \
camera that frames it. Check it, look at it, and repair it until it is right. When you finish, \
kimi-agent saves, exports and renders it, and turns your blender calls into a script that \
rebuilds it: so write no files for that, and seed any randomness."""
_WITH_GODOT = """\
The Godot project in {0} shows {0}/scene.glb and plays its animation. Export to that path, with \
overwrite, to try it with the godot tool, and add whatever else is asked for. glTF keeps plain \
Principled BSDF values and image textures, and sun, point and spot lights."""


class Unfinished(AgentError):
    exit_code = 1


@dataclass(frozen=True)
class SceneJob:
    prompt: str
    out: Path
    references: tuple[Path, ...] = ()
    start: Path | None = None
    godot: bool = False
    force: bool = False


class SceneMaker:
    def __init__(self, job: SceneJob, options: SessionOptions, emit: Emit) -> None:
        self.result = Result("interrupted", error="Interrupted.")
        """The result, as far as the work has come."""
        self.error: AgentError | None = None
        self._job, self._options, self._emit = job, options, emit
        self._destination = Destination(job.out, options.workspace, job.force)
        self._files: dict[str, bytes] = {}

    async def run(self, home: Home) -> None:
        job, options = self._job, self._options
        self._destination.check(bool(job.start), job.godot)
        images = _references(job.references)
        flags = {**options.flags, "tools": ["blender", "godot"] if job.godot else ["blender"]}
        if job.start:
            if options.resume or options.continue_latest:
                raise UsageError("--from begins a new scene. Leave out --continue and --resume.")
            if not job.start.is_file():
                raise UsageError(f"{job.start} is not a file. Give --from a .blend that exists.")
            # Read-only, so that nothing in the sandbox can overwrite it.
            flags["mounts"] = [*flags.get("mounts", ()), os.path.realpath(job.start)]
        try:
            wanted = replace(options, flags=flags)
            async with SessionController(wanted, home, FrontEnd(self._emit)) as controller:
                await self._prepare(await controller.open())
                await self._build(controller, UserMessage(job.prompt, images))
        except AgentError as error:
            self._fail(error)
        if self._files:
            try:
                self._destination.fill(self._files, job.godot)
            except AgentError as error:
                return self._fail(error)
            for path, kept in self._destination.kept.items():
                self._say(f"{path} was in the way, and is now {kept.name}.")
            names = [name for name in self._files if "/" not in name]
            if job.godot:
                names.append(GODOT)
            self._say(f"Wrote {', '.join(names)} in {self._destination.folder}.")
        return None

    async def _prepare(self, agent: Agent) -> None:
        """Checks the tools and briefs the model. What is missing shows before a token is spent."""
        job, context = self._job, agent.context
        if agent.settings.mode != "auto":
            raise UsageError("A scene cannot be built without running code. Pass --mode auto.")
        blender, notes = sandbox_blender(context), [_TASK]
        with _failing_as(SandboxError):
            is_kept = (await answer_of(blender, "hello")).is_kept
            if job.godot:
                await find_godot(context)
        if steps_in(agent.log.records) and not is_kept:
            raise UsageError(
                "That session's scene is not in this sandbox. Give the --sandbox and --image that "
                "it had, or begin anew --from its scene.blend."
            )
        if job.start:
            with _failing_as(UsageError, f"Cannot open {job.start}. "):
                opened = await answer_of(blender, "open", 600, path=os.path.realpath(job.start))
            notes.append(f"The scene to start from is open. As data:\n{opened.text}")
        if job.godot:
            self._destination.stage_project()
            with _failing_as(UsageError):
                await self._write_project(agent)
            notes.append(_WITH_GODOT.format(self._destination.project))
        if job.references:
            notes.append("The user's images are references: compare your views with them.")
        agent.pending_note = "\n".join(notes)

    async def _write_project(self, agent: Agent) -> None:
        for name in ("project.godot", "main.tscn", "main.gd"):
            path = f"{self._destination.project}/{name}"
            try:
                await agent.runtime.sandbox.describe(path)
            except Refused:
                await agent.runtime.sandbox.write_file(path, (_TEMPLATES / name).read_bytes())

    async def _build(self, controller: SessionController, message: UserMessage) -> None:
        agent = await controller.open()
        controller.budget = agent.new_budget()
        for repairs_left in range(_REPAIRS, -1, -1):
            try:
                result = (await controller.run_turn(message)).result
            except asyncio.CancelledError:  # The files of an earlier round are still written.
                return
            finally:
                outcome = controller.last_outcome
                self.result, self.error = outcome.result, outcome.error
            if result.status not in ("done", "limit"):
                return
            self.result = msgspec.structs.replace(
                result, status="interrupted", error="Interrupted."
            )
            with _failing_as(SandboxError):
                trouble = await self._finish(agent, result.status == "limit")
            self.result = result
            if not trouble or result.status == "limit":
                return
            if not repairs_left:
                raise Unfinished(f"The files were written, but Godot reports:\n{trouble}")
            message = UserMessage(f"Godot reports this. Repair it.\n{trouble}")

    async def _finish(self, agent: Agent, cut_short: bool) -> str | None:
        """Gathers the files. Returns Godot's errors, if there are any."""
        context, files = agent.context, {}
        blender, folder = sandbox_blender(context), folder_for_3d(agent.runtime.sandbox)

        async def exported(name: str, lineage: list[str] | None = None) -> str:
            path = f"{folder}/{agent.id}-{name}"
            source = {"lineage": lineage} if lineage else {}
            await answer_of(blender, "export", 600, path=path, overwrite=True, **source)
            files[name] = await fetch(agent.runtime.sandbox, path)
            return path

        scene = await answer_of(blender, "hello")
        if not scene.objects:
            if cut_short:
                return None
            raise Unfinished("The model built nothing, so no files were written. See its answer.")
        self._emit(Progress("Saving and rendering the scene.", transient=True))
        for problem in (await answer_of(blender, "inspect", objects=[])).problems:
            self._say(f"Still in the scene: {problem}")
        await exported("scene.blend")
        glb = await exported("scene.glb")
        origin = context.lineage()[:1]
        if has_start := ((await answer_of(blender, "hello", lineage=origin)).is_kept):
            await exported(START, origin)
        home = os.path.relpath(self._options.workspace, self._destination.folder)
        script = build_script(agent.log.recall(), has_start, home, scene.version)
        files["build.py"] = script.encode()
        self._files = files  # A render that fails should not cost these.
        look = {"views": [], "frames": [], "objects": [], "quality": "final"}
        files["render.png"] = (await answer_of(blender, "look", 900, **look)).pictures[0].png
        if is_blank(open_png(files["render.png"])):
            self._say("render.png is blank: nothing is in the camera's view, or nothing is lit.")
        with contextlib.suppress(MissingProgram):
            verdict = await verify_gltf(glb, context)
            if verdict.is_error:
                return verdict.text
            self._say(f"scene.glb: {verdict.text}")
        return await self._try_project(agent, glb) if self._job.godot else None

    async def _try_project(self, agent: Agent, glb: str) -> str | None:
        project = self._destination.project
        self._emit(Progress("Running the Godot project.", transient=True))
        await agent.runtime.sandbox.run(["cp", "-f", "--", glb, f"{project}/scene.glb"], 120, 1000)
        try:
            output, picture = await play(GodotArguments("screenshot", project), agent.context)
        except NoDisplay:
            output, picture = await play(GodotArguments("run", project), agent.context)
        if picture and open_png(picture):
            self._files["godot.png"] = picture
        if output.is_error:
            return output.text
        self._say(f"Godot: {output.text.splitlines()[0]}")
        return None

    def _say(self, text: str) -> None:
        self._emit(Notice(well_formed(text)))

    def _fail(self, error: AgentError) -> None:
        self.error = error
        self.result = msgspec.structs.replace(
            self.result, status="error", error=well_formed(str(error)), error_kind=error.error_kind
        )


@contextlib.contextmanager
def _failing_as(kind: type[AgentError], before: str = "") -> Iterator[None]:
    try:
        yield
    except (ToolError, Refused) as error:
        raise kind(f"{before}{error}") from None


def _references(paths: tuple[Path, ...]) -> tuple[str, ...]:
    if len(paths) > _MAX_REFERENCES:
        raise UsageError(f"Give {_MAX_REFERENCES} reference images at most.")
    images = []
    for path in paths:
        try:
            with path.open("rb") as file:
                images.append(attachment(str(path), file.read(_MAX_REFERENCE_BYTES)))
        except OSError as error:
            raise UsageError(
                f"Cannot read {path}: {error.strerror}. Correct --reference."
            ) from None
    return tuple(images)
