"""The user's side of the programs that the agent runs on a terminal."""

import logging
from typing import Literal

from msgspec import Struct

from agent.context.masking import masked
from agent.core.agent import Agent
from agent.errors import UsageError
from agent.sandbox.sandbox import Refused
from agent.sandbox.terminal.program import PASSWORD, TerminalProgram
from agent.workspace.keys.values import in_variable

logger = logging.getLogger(__name__)

_Stage = Literal["running", "input", "password", "ended"]


class TerminalView(Struct, frozen=True):
    job: int
    command: str
    screen: str
    state: _Stage
    full_screen: bool


async def view_terminals(agent: Agent | None, job: int | None) -> list[TerminalView]:
    if agent is None:
        return []
    views = []
    for program in list(agent.runtime.sandbox.jobs.terminals.values()):
        if program.id == job or (job is None and not program.has_ended):
            try:
                await program.look()
            except Refused as error:
                logger.info("The terminal of job %d is gone: %s", program.id, error)
                continue
            views.append(view := _view(program))
            agent.conversation.masker.look(view.screen)
    shown = [view for view in views if view.job == job or view.state != "ended"]
    return masked(shown, agent.conversation.masker)


async def type_for_user(agent: Agent | None, job: int, text: str, is_secret: bool) -> None:
    program = agent and agent.runtime.sandbox.jobs.terminals.get(job)
    if not (agent and program):
        raise UsageError(f"There is no job {job} with a terminal. /terminal lists them.")
    try:
        await program.look()
        if is_secret:
            # The program may save it, or pass it on, where another tool would come across it.
            agent.conversation.masker.add(in_variable(PASSWORD, text))
            await program.type_password(text)
        else:
            await program.type(text)
    except Refused as error:
        raise UsageError(str(error)) from None


def _view(program: TerminalProgram) -> TerminalView:
    state: _Stage = "running"
    if program.has_ended:
        state = "ended"
    elif program.state.wants_password:
        state = "password"
    elif program.state.is_reading:
        state = "input"
    screen = program.passwords(program.screen.text())
    is_full_screen = program.screen.emulator.is_full_screen
    return TerminalView(program.id, program.command, screen, state, is_full_screen)
