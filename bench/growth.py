"""How a step and a resume grow with the history: python -m bench.growth

Sessions of 50, 500 and 5,000 `echo` steps in Docker, with no compaction. A step is the mean of the
last 40, from the server's answer to the next request. A resume runs from the start of
`kimi-agent run --continue` to its first request. Exits 1 if either grows faster than the history.
"""

import statistics
import sys
import tempfile
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from bench.echo_run import one_file_repository, run_echoes
from bench.subjects import kimi_agent

_LENGTHS = (50, 500, 5000)
_LAST_STEPS, _RESUMES = 40, 5


class Point(NamedTuple):
    steps: int
    request_kb: float
    step_ms: float
    resume_ms: float
    agent_mib: float


def measure(steps: int, folder: Path) -> Point:
    workspace, home = one_file_repository(folder / "project"), folder / "home"
    run = run_echoes(kimi_agent("--max-steps", str(steps + 1)), steps, workspace, home)
    gaps = [asked - answered for answered, asked in zip(run.answered, run.asked[1:], strict=False)]
    resumes = [run_echoes(kimi_agent("--continue"), 0, workspace, home) for _ in range(_RESUMES)]
    if resumes[0].request_bytes[0] < run.request_bytes[-1]:
        raise SystemExit("The resumed session did not send its whole history.")
    return Point(
        steps,
        run.request_bytes[-1] / 1000,
        statistics.mean(gaps[-_LAST_STEPS:]) * 1000,
        statistics.median(resume.asked[0] for resume in resumes) * 1000,
        run.agent_mib,
    )


def main() -> int:
    print("".join(f"{name:>12}" for name in Point._fields))
    points = []
    for steps in _LENGTHS:
        with tempfile.TemporaryDirectory() as folder:
            points.append(measure(steps, Path(folder)))
        print("".join(f"{value:>12,.1f}" for value in points[-1]), flush=True)
    missed = False
    for short, long in pairwise(points):
        history = long.steps / short.steps
        step, resume = long.step_ms / short.step_ms, long.resume_ms / short.resume_ms
        print(f"history x{history:.0f}: a step x{step:.1f}, a resume x{resume:.1f}")
        missed |= max(step, resume) > history
    return missed


if __name__ == "__main__":
    sys.exit(main())
