"""Each limit at ten times its figure: python -m bench.limits [WORD ...]

Each trial runs the real command against a scripted model, and must end as docs/limits.md says,
within 10 s and 500 MB. Memory is the peak of the largest process outside a container. "within"
marks the largest input that is taken. A WORD picks the trials that have it in their name or their
row's, and -WORD leaves them out. It needs Linux, Docker and bubblewrap, and exits 1 on a miss.
Making the trials' millions of files takes most of its time.
"""

import multiprocessing
import sys
import tempfile
from pathlib import Path

from bench.limits.place import Ending, Place
from bench.limits.table import TRIALS
from rigs.script import Reply
from rigs.scripted_model import ScriptedModel

_SECONDS, _MEGABYTES = 10, 500


def _attempt(row: str, index: int) -> Ending:
    with tempfile.TemporaryDirectory() as folder, ScriptedModel(strict=False) as model:
        model.improvise = lambda _: Reply("Done.")
        return TRIALS[row][index].run(Place(Path(folder).resolve(), model))


def _is_picked(name: str, words: list[str]) -> bool:
    wanted = [word for word in words if not word.startswith("-")]
    if any(word[1:] in name for word in words if word.startswith("-")):
        return False
    return not wanted or any(word in name for word in wanted)


def main(words: list[str]) -> int:
    print(f"{'':<62}{'s':>7}{'CPU s':>7}{'MB':>6}", flush=True)
    missed = False
    for row, trials in TRIALS.items():
        for index, (name, _, expected) in enumerate(trials):
            if not _is_picked(f"{row} {name}", words):
                continue
            # A process each, since a command's peak memory starts at that of its parent.
            with multiprocessing.get_context("fork").Pool(1) as pool:
                said, seconds, cpu_seconds, megabytes = pool.apply(_attempt, (row, index))
            met = expected in said and seconds <= _SECONDS and megabytes <= _MEGABYTES
            missed |= not met
            figures = f"{seconds:>7.1f}{cpu_seconds:>7.1f}{megabytes:>6.0f}"
            print(f"{'ok' if met else 'MISS':<6}{name:<56}{figures}", flush=True)
            if expected not in said:
                print(f"      It did not say {expected!r}: {said[:500]} … {said[-500:]}")
    return missed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
