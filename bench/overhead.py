"""What the harness costs, beside its peers: python -m bench.overhead [--alone] [--json]

A scripted loopback model asks for 50 `echo` commands in a one-file repository. kimi-agent has its
Docker sandbox and checkpoints on, and the peers have no sandbox. Exits 1 on a miss.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

from bench.echo_run import one_file_repository, run_echoes
from bench.peers import install_peers
from bench.subjects import Subject, kimi_agent
from rigs.offline import go_offline

Figures = dict[str, float]

_US = "kimi-agent"
_SHARES_OF_BEST_PEER = {"first_request_ms": 0.8, "step_ms": 0.7, "peak_mib": 0.6}
_MOST_FIRST_REQUEST_BYTES = 9000


def measure(subject: Subject, steps: int, workspace: Path, home: Path) -> Figures:
    run = run_echoes(subject, steps, workspace, home)
    return {
        "first_request_ms": run.asked[0] * 1000,
        "step_ms": (run.asked[-1] - run.asked[0]) * 1000 / steps,
        "first_step_ms": (run.asked[1] - run.asked[0]) * 1000,
        "later_step_ms": (run.asked[-1] - run.asked[1]) * 1000 / (steps - 1),
        "peak_mib": run.agent_mib + run.sandbox_mib,
        "of_which_sandbox_mib": run.sandbox_mib,
        "first_request_bytes": run.request_bytes[0],
    }


def compare(subjects: dict[str, Subject], steps: int, runs: int) -> dict[str, Figures]:
    """Medians. Subjects take turns, so that drift hits all alike; the first round warms up."""
    samples: dict[str, list[Figures]] = {name: [] for name in subjects}
    with tempfile.TemporaryDirectory() as folder:
        workspace = one_file_repository(Path(folder) / "project")
        for _ in range(runs + 1):
            for number, (name, subject) in enumerate(subjects.items()):
                (home := Path(folder) / f"home{number}").mkdir(exist_ok=True)
                samples[name].append(measure(subject, steps, workspace, home))
    return {
        name: {key: round(statistics.median(run[key] for run in taken[1:]), 1) for key in taken[0]}
        for name, taken in samples.items()
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--also", nargs="*", choices=["bwrap", "none"], default=[])
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if options.steps < 2 or options.runs < 1:
        parser.error("give at least 2 steps and 1 run")
    peers = {} if options.alone else install_peers()
    go_offline()
    ours = {_US: kimi_agent(), **{name: kimi_agent(sandbox=name) for name in options.also}}
    figures = compare(ours | peers, options.steps, options.runs)
    ratios = {
        key: figures[_US][key] / min(figures[name][key] for name in peers)
        for key in (_SHARES_OF_BEST_PEER if peers else ())
    }
    missed = [key for key, ratio in ratios.items() if ratio > _SHARES_OF_BEST_PEER[key]]
    if figures[_US]["first_request_bytes"] > _MOST_FIRST_REQUEST_BYTES:
        missed.append("first_request_bytes")
    if options.json:
        print(json.dumps({"figures": figures, "ratios": ratios, "missed": missed}))
        return bool(missed)
    print(f"{'':<22}" + "".join(f"{name:>15}" for name in figures))
    for key in figures[_US]:
        row = f"{key:<22}" + "".join(f"{column[key]:>15}" for column in figures.values())
        if key in ratios:
            row += f"   {ratios[key]:.2f} of the best peer; target {_SHARES_OF_BEST_PEER[key]}"
        print(row + ("  MISSED" if key in missed else ""))
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
