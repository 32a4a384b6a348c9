"""Run by SGLang's Python: python -m serving.tune cuda|cpu CONTEXT HEADS...

Prints a line for the device and then one for each result, among whatever the libraries print.
"""

import sys

import msgspec
import torch

from serving.tune import MARK, cases
from serving.tune.baselines import sglangs_own
from serving.tune.measure import Trial, attempt, best_config
from serving.tune.results import CPU, FORMAT_VERSION, Result, Tuning, current_build


def main() -> None:
    device, context, *head_counts = sys.argv[1:]
    if device != CPU and (torch.version.hip or not torch.cuda.is_available()):
        sys.exit("torch finds no NVIDIA GPU here. Run this on one of the nodes, or try --dev.")
    gpu = CPU if device == CPU else torch.cuda.get_device_name()
    _say(Tuning(FORMAT_VERSION, gpu, current_build(), []))
    for kind, all_sizes in (cases.SMALL if gpu == CPU else cases.real_shapes(int(context))).items():
        whole = issubclass(kind, cases.IndexPrefill)
        for heads in [None] if whole else map(int, head_counts):
            for sizes in all_sizes:
                case = kind(heads or 0, sizes, device)
                ours = best_config(case)
                theirs = attempt(case, sglangs_own) if ours.seconds else Trial()
                problem = f"SGLang's own: {theirs.problem}" if theirs.problem else ours.problem
                times = (ours.seconds, theirs.seconds)
                _say(Result(kind.name, heads, sizes, ours.config, ours.error, *times, problem))


def _say(message: Tuning | Result) -> None:
    print(f"\n{MARK}{msgspec.json.encode(message).decode()}", flush=True)


if __name__ == "__main__":
    with torch.no_grad():
        main()
