"""The user's side of background jobs. Looking takes nothing from what the model has yet to read."""

from msgspec import Struct

from agent.context.masking import masked
from agent.core.agent import Agent
from agent.errors import UsageError
from agent.sandbox.sandbox import Refused
from agent.session.terminals import view_terminals
from agent.text.escaping import well_formed
from agent.tools.shell.output import readable


class JobView(Struct, frozen=True):
    job: int
    command: str
    exit_code: int | None
    """None while it runs."""
    stopped: bool
    seconds: float
    terminal: bool


def list_jobs(agent: Agent | None, only_running: bool = False) -> list[JobView]:
    """Lists the jobs that the sandbox still knows, those that have ended too."""
    if agent is None:
        return []
    jobs = agent.runtime.sandbox.jobs
    views = [
        JobView(
            job=job.id,
            command=well_formed(job.command),
            exit_code=job.exit_code,
            stopped=job.ending == "stopped",
            seconds=job.seconds,
            terminal=job.id in jobs.terminals,
        )
        for job in (jobs.running if only_running else jobs.known)
    ]
    return masked(views, agent.conversation.masker)


async def job_output(agent: Agent | None, job: int) -> str:
    """Returns the end of what a job has printed, or its screen."""
    if agent is None or job not in (known.id for known in agent.runtime.sandbox.jobs.known):
        return ""
    jobs = agent.runtime.sandbox.jobs
    if job in jobs.terminals:
        return "".join(view.screen for view in await view_terminals(agent, job))
    masker, text = agent.conversation.masker, readable(await jobs.tail(job))
    masker.look(text)
    return masker.excerpt(text)


async def stop_job(agent: Agent | None, job: int) -> None:
    """Stops a job and all that it started."""
    if agent is None or job not in (running.id for running in agent.runtime.sandbox.jobs.running):
        raise UsageError(f"No job {job} is running. /jobs lists them.")
    try:
        await agent.runtime.sandbox.jobs.stop(job)
    except Refused as error:
        raise UsageError(str(error)) from None


def send_to_background(agent: Agent | None) -> None:
    """Makes a job of the shell command that is running, so that its turn goes on."""
    if agent is None or not agent.runtime.sandbox.jobs.detach():
        raise UsageError("No shell command is running that could become a job.")
