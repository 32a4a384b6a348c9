"""How often the local model fixes the demo's bug: python -m bench.demo_rate [--runs N]"""

import argparse
import re
import statistics
import subprocess
import sys
import time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    runs = parser.parse_args().runs
    command = [sys.executable, "-m", "agent", "demo", "--model", "local", "--sandbox", "docker"]
    fixed, seconds = 0, []
    for number in range(1, runs + 1):
        began = time.monotonic()
        demo = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        seconds.append(time.monotonic() - began)
        if demo.returncode not in (0, 1):
            raise SystemExit(demo.stdout)
        fixed += demo.returncode == 0
        attempts = max(re.findall(r"(?m)^\[(\d)\] ", demo.stdout), default="1")
        outcome = f"not fixed\n{demo.stdout}" if demo.returncode else f"fixed in attempt {attempts}"
        print(f"Run {number}, {seconds[-1]:.0f} s: {outcome}", flush=True)
    print(f"{fixed} of {runs} fixed; median {statistics.median(seconds):.0f} s a run")


if __name__ == "__main__":
    main()
