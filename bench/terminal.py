"""How long a key takes to come back as a screen: python -m bench.terminal [--sandbox KIND]

Each figure is one call of `job` with `input`, whose screen is checked. Then a program floods its
terminal, and the processor time that this costs the agent is measured. It exits 1 on a miss.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

from bench.goals import goal
from rigs.tool_bench import ToolBench

_KEYS, _MOST_MS, _FLOOD_SECONDS = 100, 100, 5
# Each program, what is typed for a number, and what the screen must then show.
_PROGRAMS = {
    "pdb": ("python3 -m pdb program.py", "p {0} * 1000<Enter>", "\n{0}000\n(Pdb)"),
    "bash": ("bash --norc", "echo {0}$(echo 000)<Enter>", "\n{0}000\n"),
    "vim": ("vim --clean program.py", "<C-f><C-b>{0}G", " {0},1 "),
}


def _milliseconds(tools: ToolBench, command: str, keys: str, expected: str) -> list[float]:
    tools("shell", command=command, terminal=True)
    job, times = max(tools.sandbox.jobs.terminals), []
    for number in range(1, _KEYS + 1):
        began = time.perf_counter()
        screen = tools("job", id=job, input=keys.format(number)).text
        times.append(1000 * (time.perf_counter() - began))
        assert expected.format(number) in screen, screen
    tools("job", id=job, stop=True)
    return times


def _flood(tools: ToolBench) -> float:
    tools("shell", command="yes", terminal=True)
    began = time.process_time()
    tools("job", id=max(tools.sandbox.jobs.terminals), wait=_FLOOD_SECONDS, stop=True)
    return 100 * (time.process_time() - began) / _FLOOD_SECONDS


def _measure(tools: ToolBench) -> bool:
    (tools.workspace / "program.py").write_text("".join(f"line = {n}\n" for n in range(300)))
    met = True
    for name, program in _PROGRAMS.items():
        if tools("shell", command=f"command -v {program[0].split()[0]}").is_error:
            print(f"  {name} is not in this sandbox")
            continue
        times = _milliseconds(tools, *program)
        met &= goal(f"{name}, median ms", statistics.median(times), at_most=_MOST_MS)
        met &= goal(f"{name}, 95th percentile", sorted(times)[_KEYS * 95 // 100], at_most=_MOST_MS)
    return goal("a flood, % of a core in the agent", _flood(tools), at_most=25) and met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sandbox", action="append", choices=["docker", "podman", "bwrap", "none"])
    met = True
    for kind in parser.parse_args().sandbox or ["docker", "bwrap", "none"]:
        print(kind)
        with tempfile.TemporaryDirectory() as folder:
            tools = ToolBench(kind, Path(folder).resolve())
            try:
                met &= _measure(tools)
            finally:
                tools.close()
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
