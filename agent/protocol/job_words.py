"""How the end of a background job is put, for the user and for the model."""

from agent.protocol.events import JobFinished
from agent.text.wording import duration

_ENDINGS = {
    "stopped": "was stopped",
    "closed": "was still running, and was ended with its sandbox",
    "lost": "is gone, since its sandbox ended while it ran",
}


def describe_ending(event: JobFinished, hint: str = "") -> str:
    exited = f"ended with exit code {event.exit_code} after {duration(event.seconds)}"
    return f"Job {event.job} {_ENDINGS.get(event.ending, exited)}{hint}: {event.command}"
