"""Gives the model the `office` skill, with the programs that it describes."""

import pkgutil
import shlex
from pathlib import Path

from agent.sandbox.programs import HostProgram, ProgramSet
from agent.tools.base import ToolContext, ToolOutput
from agent.tools.profiles import ImageProfile, find_profile
from agent.tools.three_d.programs import deposit
from agent.workspace.project.documents import Document

CONVERSION_SECONDS = 100
OFFICE = ImageProfile(
    name="office",
    tool="skill",
    programs=ProgramSet("the office programs", None, (HostProgram("", python_package="openpyxl"),)),
    contents="LibreOffice, openpyxl, python-docx and python-pptx",
    finder='python_with "openpyxl docx pptx" /usr/bin/python3 && type -P soffice',
    without_images=(
        "put LibreOffice's `soffice` on PATH, and a `python3` that has openpyxl, python-docx and "
        "python-pptx, or to use --sandbox docker"
    ),
)
OFFICE_SKILL = Document(
    description="Make or change a workbook (xlsx), report (docx) or deck (pptx), and check it.",
    body=(pkgutil.get_data(__name__, "SKILL.md") or b"").decode(),
    folder=Path(__file__).parent,
    in_workspace=None,
)
_RENDERER = pkgutil.get_data(__name__, "render.py") or b""


async def office_skill(context: ToolContext) -> ToolOutput:
    python, *_ = await find_profile(OFFICE, context)
    script = f"{context.sandbox.lasting_folder}/.kimi-agent-office/render.py"
    await deposit(
        context.sandbox, script, _RENDERER.replace(b"$SECONDS", b"%d" % CONVERSION_SECONDS)
    )
    text = OFFICE_SKILL.body.replace("$PYTHON", shlex.quote(python))
    notes = [f"[{problem}]" for problem in context.sandbox.take_problems()]
    if not context.sandbox.backend.isolated:
        notes.append(
            "[`read` cannot reach /tmp. Put the PDF in the workspace, and delete it later.]"
        )
    return ToolOutput("\n".join([text.replace("$RENDER", shlex.quote(script)), *notes]).strip())
