"""What tools ask of the main agent: a plan, a question, a set-up, a door or a subagent."""

from typing import TYPE_CHECKING

from agent.config.settings import check_value
from agent.errors import UsageError
from agent.protocol import events
from agent.protocol.events import Emit
from agent.sandbox.jobs import BackgroundJob
from agent.storage.records import PlanSet
from agent.tools.base import ToolContext, ToolError, ToolOutput
from agent.tools.session.task import TaskArguments

if TYPE_CHECKING:
    from agent.core.agent import Agent
    from agent.tools.profiles import ImageProfile
    from agent.tools.session.access import AccessArguments
    from agent.tools.session.setup import SetupArguments


class ToolServices:
    def __init__(self, agent: "Agent", emit: Emit) -> None:
        self._agent = agent
        self._emit = emit

    def set_plan(self, steps: tuple[str, ...], done: int) -> None:
        self._agent.conversation.record(PlanSet(steps, done))
        self._emit(events.Planned(steps, done))

    async def ask(self, question: str, options: tuple[str, ...]) -> str:
        return await self._agent.runtime.gate.question(question, options)

    def wait_for_job(self, job: BackgroundJob) -> bool:
        return self._agent.jobs.wait_for(job)

    async def propose_setup(self, proposal: "SetupArguments") -> ToolOutput:
        provisioner = self._agent.provisioner
        if not (provisioner and provisioner.can_ask):
            raise ToolError("Nobody is here to agree. Tell the user to pass --setup or --package.")
        try:
            runtime = await provisioner.next_runtime(
                self._agent.runtime,
                command=proposal.command and check_value("setup", proposal.command, "command"),
                packages=check_value("packages", proposal.packages, "packages"),
                reason=proposal.reason,
            )
        except UsageError as error:
            raise ToolError(str(error)) from None
        await self._agent.swap_runtime(runtime)
        if provisioner.failure:
            raise ToolError(provisioner.failure)
        return ToolOutput("The sandbox is rebuilt, and set-up succeeded.")

    async def offer_profile(self, profile: "ImageProfile") -> bool:
        from agent.core.runtime.profile_question import offer_profile

        return await offer_profile(self._agent.runtime, profile)

    async def request_access(self, request: "AccessArguments", context: ToolContext) -> ToolOutput:
        from agent.core.access import request_access

        return await request_access(self._agent, request, context)

    async def delegate(self, task: TaskArguments, context: ToolContext) -> ToolOutput:
        return await self._agent.run_subagent(task, context)
