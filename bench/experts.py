"""Expert placement beside SGLang's EPLB: python -m bench.experts. Exits 1 on a miss.

Loads are synthetic: log-normal popularity (sigma 0.5) over 896 experts in 92 layers, which then
drifts by a log-normal factor (sigma 0.15). Both begin from EPLB's placement for the old loads.
EPLB runs in the CPU set-up's environment, which is installed if need be.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from rigs.docker_engine import CACHE
from serving.cpu.environment import ensure_environment
from serving.experts.placement import Loads, Placement, balance, moves, rebalance

_LAYERS, _EXPERTS, _SEED = 92, 896, 0
_EPLB = """
import importlib.metadata, runpy, sys, numpy, torch
root = importlib.metadata.distribution("sglang").locate_file("sglang")
place = runpy.run_path(f"{root}/srt/eplb/eplb_algorithms/deepseek.py")["rebalance_experts"]
loads, slots, gpus = torch.from_numpy(numpy.load(sys.argv[1])), int(sys.argv[2]), int(sys.argv[3])
numpy.save(sys.argv[1], place(loads, slots, 1, 1, gpus, False)[0].numpy())
"""


def eplb(python: Path, loads: Loads, slots: int, gpus: int) -> Placement:
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := f"{folder}/table.npy", loads)
        subprocess.run([python, "-c", _EPLB, path, str(slots), str(gpus)], check=True)
        return np.asarray(np.load(path))


def main() -> int:
    python, random = ensure_environment(CACHE / "sglang", print), np.random.default_rng(_SEED)
    old = np.rint(1000 * random.lognormal(0, 0.5, (_LAYERS, _EXPERTS)))
    new = np.rint(old * random.lognormal(0, 0.15, old.shape))
    print("GPUs Spare | Balance: stale   EPLB   ours | Moves: EPLB   ours | Seconds")
    missed = False
    for gpus, spare in ((8, 0), (16, 0), (32, 0), (32, 32)):
        slots = _EXPERTS + spare
        start, theirs = np.split(eplb(python, np.concatenate([old, new]), slots, gpus), 2)
        began = time.monotonic()
        ours = rebalance(new, start, gpus, slots)
        seconds = time.monotonic() - began
        stale, their_balance, our_balance = (
            balance(new, p, gpus).mean() for p in (start, theirs, ours)
        )
        their_moves, our_moves = moves(start, theirs, gpus), moves(start, ours, gpus)
        met = (
            our_balance >= 0.995 * their_balance and our_moves <= their_moves / 10 and seconds < 10
        )
        missed |= not met
        print(
            f"{gpus:>4} {spare:>5} | {stale:>14.4f} {their_balance:.4f} {our_balance:.4f} | "
            f"{their_moves:>11,} {our_moves:>6,} | {seconds:>7.2f}{'' if met else '  MISSED'}"
        )
    return missed


if __name__ == "__main__":
    sys.exit(main())
