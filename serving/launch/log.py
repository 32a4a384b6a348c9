"""Reads from SGLang's log how far it has got, and why it failed."""

import re

_STAGES = {
    r"Init torch distributed begin": "Joining the GPUs",
    r"Load weight begin": "Loading the weights",
    r"shards: +(\d+%)": "Loading the weights: {}",
    r"Load weight end": "Making the caches",
    r"Capture .* begin": "Capturing graphs",
    r"Uvicorn running|Application startup complete": "Warming up",
}
_ERROR = re.compile(r"(?m)^(?:\[[^\]\n]*\] )?((?:[\w.]*(?:Error|Exception)|\S*.*?: error): .+)$")
_REMEDIES = {
    "out of memory|Not enough memory|too small to serve": "Plan a shorter --context.",
    "NCCL|DistNetworkError|DistStoreError": (
        "Check the links, and that every node was started with the same options."
    ),
    "Address already in use": "Choose another --port.",
    "unrecognized arguments|invalid choice|ambiguous option": "Correct the arguments after --.",
    "No space left": "Free some disk or shared memory.",
    "No module named 'smg": "Install smg there, or leave out --router-python.",
    "No module named": "SGLang's environment is incomplete. Install it again.",
}


def stage_of(text: str) -> str | None:
    """Returns the last stage that this piece of the log announces."""
    found = [
        (match.start(), stage.format(*match.groups()))
        for pattern, stage in _STAGES.items()
        for match in re.finditer(pattern, text)
    ]
    return max(found)[1] if found else None


def cause_of_failure(log: str) -> str:
    """Returns the line of the log that best explains a failure, and a remedy if one is known."""
    cause = _telling_line(log)[:600]
    for pattern, remedy in _REMEDIES.items():
        if re.search(pattern, cause, re.IGNORECASE):
            return f"{cause}\n{remedy}".strip()
    return cause.strip()


def _telling_line(log: str) -> str:
    if crash := re.search(r"hit an exception|^usage: ", log, re.MULTILINE):
        # The other errors follow from a worker's first.
        if errors := _ERROR.findall(log[crash.start() :]):
            return str(errors[0])
    elif errors := _ERROR.findall(log):
        return str(errors[-1])
    lines = [line for line in log.splitlines() if line.strip()]
    return lines[-1] if lines else "It wrote nothing."
