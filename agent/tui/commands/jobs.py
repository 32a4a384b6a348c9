"""The /jobs and /background commands, and what is said of jobs on leaving."""

from agent.errors import UsageError
from agent.protocol.events import SessionStatus
from agent.text.escaping import printable
from agent.text.wording import count, duration, shorten
from agent.tui.commands.command import Command, Surface


def is_job_number(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 10


async def _jobs(ui: Surface, argument: str) -> None:
    from agent.tui.widgets.jobs import JobsDialog

    match argument.split():
        case ["stop", job] if is_job_number(job):
            await ui.link.call("session.stop_job", job=int(job))
        case []:
            if jobs := (await ui.link.call("session.jobs"))["list"]:
                await ui.ask(JobsDialog(ui.link, jobs))
            else:
                ui.say("There is no background job.")
        case _:
            raise UsageError("/jobs shows the background jobs, and /jobs stop NUMBER stops one.")


async def _background(ui: Surface, _: str) -> None:
    await ui.link.call("session.background")


def jobs_on_leaving(status: SessionStatus) -> str:
    if not status.jobs:
        return ""
    fate = "will end with the session"
    if status.job_keep_alive:
        limit = duration(status.job_keep_alive).removesuffix(" 0 min").removesuffix(" 0 s")
        fate = f"will run on for up to {limit} after the last turn"
    commands = "".join(f"\n  {printable(shorten(command, 76))}" for command in status.jobs[:10])
    return f"{count(len(status.jobs), 'job')} {fate}. /jobs there stops one.{commands}"


COMMANDS = (
    Command("jobs", "watch the background jobs, and stop them", _jobs, alias="tasks"),
    Command("background", "let the running command go on as a job", _background, alias="bg"),
)
