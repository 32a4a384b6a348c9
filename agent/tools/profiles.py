"""Finds the programs of an image's profile in the sandbox, and has them added if need be."""

from typing import NamedTuple

from agent.sandbox.programs import ProgramSet
from agent.sandbox.spec import BuildsProfiles
from agent.tools.base import ToolContext, ToolError

# The workspace is taken off the module path, since a file there could pass for a library.
_PYTHON_WITH = """\
IFS=$'\\n'
python_with() {
    local probe='import sys; del sys.path[0]; from importlib.util import find_spec
sys.exit(not all(map(find_spec, sys.argv[1].split())))'
    for python in "$2" $(type -ap python3 python); do
        "$python" -Ec "$probe" "$1" 2>/dev/null && echo "$python" && return
    done
    return 1
}
"""


class ImageProfile(NamedTuple):
    name: str
    tool: str
    """The tool that needs it."""
    programs: ProgramSet
    contents: str
    """What the user is asked to build."""
    finder: str
    """Bash that prints the programs' paths, or fails. It may call `python_with MODULES FIRST`."""
    without_images: str
    """What the user can install where the sandbox has no image."""


async def find_profile(profile: ImageProfile, context: ToolContext) -> list[str]:
    """Returns the paths of the profile's programs. The sandbox restarts if it must gain them."""
    sandbox = context.sandbox
    while (paths := await _paths(profile, context)) is None:
        if await sandbox.add_programs(profile.programs):
            continue
        backend, missing = sandbox.backend, f"The sandbox lacks {profile.programs.label}."
        if not isinstance(backend, BuildsProfiles):
            raise ToolError(f"{missing} Tell the user to {profile.without_images}.")
        if not (context.main and await context.main.offer_profile(profile)):
            raise ToolError(
                f"{missing} Tell the user to run `{backend.profile_command(profile.name)}`."
            )
        await sandbox.add_programs(profile.programs)
        if (paths := await _paths(profile, context)) is None:
            raise ToolError(f"{missing} The profile was built, but does not run in this image.")
        break
    return paths


async def _paths(profile: ImageProfile, context: ToolContext) -> list[str] | None:
    output = await context.sandbox.run(["bash", "-c", _PYTHON_WITH + profile.finder], 30, 4096)
    return output.data.decode(errors="replace").splitlines() if output.exit_code == 0 else None
