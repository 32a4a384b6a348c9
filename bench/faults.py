"""Real sessions with random faults: python -m bench.faults [--sessions 500] [--seed N]

Sessions have the seeds N, N+1, and so on, and take the kinds of fault in turn. One whose fault did
not fire is checked but not counted, and another takes its place. A seed fixes the files, the calls,
the fault and its planned moment, but not the machine's timing.

Exits 1 if a session hangs, cannot be resumed or undone, or leaves a container or a process. Needs
Linux and Docker, and for the full disks, the right to mount a tmpfs.
"""

import argparse
import sys
import time
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from rigs.faults.disk import can_mount
from rigs.faults.plan import DISK_FAULTS, Fault, fault_of
from rigs.faults.processes import run_apart
from rigs.faults.trial import Verdict, run_trial

_MOST_ROUNDS = 12
_SEED_STRIDE = 100_000 * len(Fault)
"""From a session to the one that takes its place, which has the same kind of fault."""


def verdicts(seeds: list[int], jobs: int, evidence: Path | None) -> Iterator[Verdict]:
    for _ in range(_MOST_ROUNDS):
        missed = []
        for verdict in run_apart(partial(run_trial, evidence=evidence), seeds, jobs):
            yield verdict
            if not (verdict.fired or verdict.problems):
                missed.append(verdict.seed + _SEED_STRIDE)
        seeds = missed


def report(done: list[Verdict], seconds: float) -> None:
    run, fired = Counter(v.fault for v in done), Counter(v.fault for v in done if v.fired)
    failed = Counter(v.fault for v in done if v.problems)
    print(f"{'fault':<20}{'run':>6}{'fired':>7}{'failed':>8}")
    for fault in filter(run.get, Fault):
        print(f"{fault:<20}{run[fault]:>6}{fired[fault]:>7}{failed[fault]:>8}")
    print(f"{'all':<20}{run.total():>6}{fired.total():>7}{failed.total():>8}   in {seconds:.0f} s")
    if unstarted := sum(verdict.unstarted_container for verdict in done):
        print(f"Kills that left a container unstarted until the next start: {unstarted}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2, help="sessions at a time")
    parser.add_argument("--evidence", type=Path, help="a folder for failed sessions' files")
    parser.add_argument("--no-full-disk", action="store_true", help="leave those sessions out")
    options = parser.parse_args()
    if options.jobs < 1:
        parser.error("--jobs must be 1 or more.")
    seeds = list(range(options.seed, options.seed + options.sessions))
    if options.no_full_disk:
        seeds = [seed for seed in seeds if fault_of(seed) not in DISK_FAULTS]
    elif not can_mount():
        parser.error("cannot mount a tmpfs to fill. Run this as root, or pass --no-full-disk.")
    began, done = time.monotonic(), []
    for verdict in verdicts(seeds, options.jobs, options.evidence):
        done.append(verdict)
        if verdict.problems:
            alone = f"python -m bench.faults --sessions 1 --seed {verdict.seed}"
            print(f"FAILED ({verdict.fault}): {alone}", *verdict.problems, sep="\n  ", flush=True)
        if len(done) % 25 == 0:
            print(f"{len(done)} sessions, {time.monotonic() - began:.0f} s", file=sys.stderr)
    report(done, time.monotonic() - began)
    complete = sum(verdict.fired for verdict in done) == len(seeds)
    return 0 if complete and not any(verdict.problems for verdict in done) else 1


if __name__ == "__main__":
    sys.exit(main())
