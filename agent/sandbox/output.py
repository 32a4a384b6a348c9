"""What a command printed, and how it ended."""

import msgspec

_SIGPIPE = 141


class CommandOutput(msgspec.Struct):
    """What a command printed since it was last asked, and how it stands."""

    exit_code: int | None
    """None while it runs."""
    stages: list[int]
    """Exit codes in bash's last pipeline."""
    stopped: bool
    seconds: float
    omitted: int = 0
    omitted_at: int = 0
    spill: str | None = None
    spilled: int = 0
    data: bytes = b""
    answered: int = 0
    """How many bytes at the end of `data` are a service's answer."""
    redrawn: int = 0
    """How many frames were dropped, since a later one was drawn over them."""
    frames: str | None = None
    """The file with the `redrawn` frames that were left out."""


def failure_code(output: CommandOutput) -> int:
    """Returns the exit code, or that of a pipeline's stage that failed.

    A stage does not count if a later one only stopped reading from it.
    """
    if output.exit_code or output.stages[-1:] != [0]:
        return output.exit_code or 0
    return next((code for code in reversed(output.stages) if code not in (0, _SIGPIPE)), 0)
