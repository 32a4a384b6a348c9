"""Asks the user whether to build a profile of the image, which a tool needs, and builds it."""

import functools

from agent.core.runtime.preparation import in_thread
from agent.core.runtime.runtime import Runtime
from agent.errors import SandboxError
from agent.protocol.events import ApprovalRequest, Notice
from agent.sandbox.spec import BuildsProfiles
from agent.text.escaping import well_formed
from agent.tools.base import ToolError
from agent.tools.profiles import ImageProfile

_COST = (
    "it is downloaded from Debian and PyPI, which takes a few minutes, once for each image. "
    "The sandbox then restarts, which ends background jobs"
)


async def offer_profile(runtime: Runtime, profile: ImageProfile) -> bool:
    """Returns False if nobody can be asked. Raises ToolError after a refusal or a failed build."""
    backend, gate = runtime.sandbox.backend, runtime.gate
    if not (gate.asks_a_person and isinstance(backend, BuildsProfiles)):
        return False
    subject = f"Build the {profile.name} profile: {profile.contents}"
    question = ApprovalRequest("profile", subject, profile.tool, reason=_COST)

    async def ask_and_build() -> None:
        if refusal := await gate.refuse_each_time(question):
            raise ToolError(refusal)
        try:
            await in_thread(functools.partial(backend.build_profile, profile.name), runtime.emit)
        except SandboxError as error:
            runtime.emit(Notice(well_formed(str(error))))
            raise ToolError(str(error)) from None

    await runtime.safeguards.while_asking(ask_and_build())
    return True
