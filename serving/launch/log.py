"""Reading SGLang's log: how far it has got, and why it failed."""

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
    "No module named": "SGLang's environment is incomplete. Install it again.",
}


def stage_of(text: str) -> str | None:
    """The last that this piece of the log announces."""
    found = [
        (m.start(), words.format(*m.groups()))
        for p, words in _STAGES.items()
        for m in re.finditer(p, text)
    ]
    return max(found)[1] if found else None


def cause_of_failure(log: str) -> str:
    """A worker's first error, since the others follow from it."""
    crash = re.search(r"hit an exception|^usage: ", log, re.MULTILINE)
    errors = _ERROR.findall(log[crash.start() :] if crash else log)
    lines = [line for line in log.splitlines() if line.strip()]
    cause = (errors[0 if crash else -1] if errors else "".join(lines[-1:]) or "It wrote nothing.")[
        :600
    ]
    remedy = next(
        (text for pattern, text in _REMEDIES.items() if re.search(pattern, cause, re.IGNORECASE)),
        "",
    )
    return f"{cause}\n{remedy}".strip()
