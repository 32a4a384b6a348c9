"""The /jobs command."""

from agent.errors import UsageError
from agent.tui.commands.command import Command, Surface


def is_job_number(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 10


async def _jobs(ui: Surface, argument: str) -> None:
    from agent.tui.widgets.jobs import JobsDialog

    match argument.split():
        case ["stop", job] if is_job_number(job):
            await ui.link.call("session.stop_job", job=int(job))
            ui.say(f"Stopped job {job}.")
        case []:
            if jobs := (await ui.link.call("session.jobs"))["list"]:
                await ui.ask(JobsDialog(ui.link, jobs))
            else:
                ui.say("There is no background job.")
        case _:
            raise UsageError("/jobs shows the background jobs, and /jobs stop NUMBER stops one.")


COMMANDS = (Command("jobs", "watch the background jobs, and stop them", _jobs, alias="tasks"),)
