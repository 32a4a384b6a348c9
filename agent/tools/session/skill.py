"""The `skill` tool, which a session has only if there are skills."""

import posixpath
from typing import Annotated

from msgspec import Meta

from agent.sandbox.sandbox import Sandbox
from agent.text.decoding import decode
from agent.text.wording import shorten
from agent.tools.base import Arguments, Effect, Tool, ToolContext, ToolError, ToolOutput
from agent.workspace.ignore.secrets import is_secret
from agent.workspace.project.documents import Document

DESCRIPTION = (
    "Read a skill's instructions. Do so before work that its description fits, and follow them."
)


class SkillArguments(Arguments):
    name: str
    file: Annotated[str, Meta(description="Another of its files")] = ""


async def skill(arguments: SkillArguments, context: ToolContext) -> ToolOutput:
    skills, limit = context.skills(), 2 * context.output_limit
    found = skills.get(arguments.name)
    if arguments.name == "office":
        from agent.tools.office.skill import OFFICE_SKILL, office_skill

        if found in (None, OFFICE_SKILL):  # The user's or the project's own comes first.
            return await office_skill(context)
    if found is None:
        raise ToolError(f"There is no such skill. The skills are: {', '.join(skills) or 'none'}.")
    if folder := found.in_workspace or _shown_folder(found, context.sandbox):
        data = (
            await context.sandbox.read_file(f"{folder}/{arguments.file}")
            if arguments.file
            else None
        )
        where = f"Its files are in {folder}/."
    else:
        spec = context.sandbox.spec
        names = [
            name
            for name in found.names_beside()
            if not is_secret(found.folder / name, spec.workspace, spec.secrets)
        ]
        name = posixpath.normpath(arguments.file)
        data = found.read_beside(name) if name in names else None
        where = f"Shell cannot see its files; pass one as `file`: {', '.join(names)}."
        where = where if names else "It has no other files that you can read."
    if not arguments.file:
        return ToolOutput(f"{shorten(found.instructions(), limit)}\n\n[{where}]")
    if data is None or (decoded := decode(data)) is None:
        raise ToolError(f"The skill has no such text file. {where}")
    return ToolOutput(shorten(decoded.text, limit))


def _shown_folder(skill: Document, sandbox: Sandbox) -> str | None:
    """Returns the folder of a skill outside the workspace, if commands can see it."""
    lies_in, spec = skill.folder.is_relative_to, sandbox.spec
    is_shown = any(map(lies_in, (*spec.skill_folders, *spec.folders)))
    return str(skill.folder) if is_shown and not any(map(lies_in, sandbox.hidden)) else None


TOOLS = (
    Tool(
        name="skill",
        description=DESCRIPTION,
        arguments=SkillArguments,
        # The built-in skill may ask to build its programs, and then restarts the sandbox.
        effect=lambda a: Effect.ASKS if a.name == "office" else Effect.READS,
        run=skill,
        summarise=lambda a: f"{a.name} {a.file}".strip(),
    ),
)
