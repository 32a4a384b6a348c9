"""The user's side of background jobs. Looking takes nothing from what the model has yet to read."""

from collections.abc import Callable

from msgspec import Struct

from agent.context.masking import masked
from agent.core.agent import Agent
from agent.errors import UsageError
from agent.sandbox.sandbox import Refused
from agent.session.terminals import view_terminals
from agent.storage.records import Note
from agent.text.escaping import well_formed
from agent.text.harness_tags import harness_note
from agent.text.wording import in_one_line
from agent.tools.shell.output import readable


class JobView(Struct, frozen=True):
    job: int
    command: str
    exit_code: int | None
    """None while it runs."""
    stopped: bool
    seconds: float
    terminal: bool


async def list_jobs(agent: Agent | None) -> list[JobView]:
    """Lists the jobs that the sandbox still knows, those that have ended too."""
    if agent is None:
        return []
    sandbox = agent.runtime.sandbox
    views = [
        JobView(
            job=id,
            command=well_formed(state["command"]),
            exit_code=state["exit_code"],
            stopped=state["stopped"],
            seconds=state["seconds"],
            terminal=id in sandbox.terminals,
        )
        for id, state in (await sandbox.job_states()).items()
    ]
    return masked(views, agent.conversation.masker)


async def job_output(agent: Agent | None, job: int) -> str:
    """Returns the end of what a job has printed, or its screen."""
    if agent is None or job not in await agent.runtime.sandbox.job_states():
        return ""
    if job in agent.runtime.sandbox.terminals:
        return "".join(view.screen for view in await view_terminals(agent, job))
    masker, text = agent.conversation.masker, readable(await agent.runtime.sandbox.job_tail(job))
    masker.look(text)
    return masker.excerpt(text)


async def stop_job(agent: Agent | None, job: int, is_busy: Callable[[], bool]) -> None:
    """Stops a job and all that it started, and tells the model."""
    running = {view.job: view for view in await list_jobs(agent) if view.exit_code is None}
    if agent is None or job not in running:
        raise UsageError(f"No job {job} is running. /jobs lists them.")
    sandbox = agent.runtime.sandbox
    try:
        await sandbox.stop_job(job)
    except Refused as error:
        raise UsageError(str(error)) from None
    told = f"The user stopped job {job}: {in_one_line(running[job].command, 200)}"
    if is_busy():  # A note would land before the reply that is on its way, and spoil the cache.
        sandbox.note_problem(told)
    else:
        agent.conversation.record(Note(harness_note(told)))
