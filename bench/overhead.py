"""What the harness itself costs: python -m bench.overhead [--pi PATH] [--json]

A scripted loopback model asks for 50 `echo` commands in a one-file repository. Times are taken
at the server, so they hold everything between one request and the next. Exits 1 on a miss.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from rigs.script import call, calling
from rigs.scripted_model import ScriptedModel

Figures = dict[str, float]

TARGETS = {"first_request_ms": 500, "step_ms": 10, "peak_mib": 80, "first_request_bytes": 8000}
# On a slower machine, these shares of pi's figures in the same run count instead.
SHARES_OF_PI = {"first_request_ms": 0.8, "step_ms": 0.7, "peak_mib": 0.6}
_TASK = "Run the commands."


@dataclass(frozen=True)
class Subject:
    shell_tool: str
    command: Callable[[str, Path], list[str]]
    """Given the model's URL and an empty home folder."""


def kimi_agent(sandbox: str, checkpoints: bool = True) -> Subject:
    program = [str(Path(sys.executable).with_name("kimi-agent"))]
    program = program if checkpoints else ["env", "KIMI_AGENT_CHECKPOINTS=false", *program]
    options = ["--sandbox", sandbox, "--mode", "auto", "--json"]
    return Subject("shell", lambda url, _: [*program, "run", _TASK, "--base-url", url, *options])


def pi(program: str) -> Subject:
    def command(url: str, home: Path) -> list[str]:
        model = {"id": "kimi-k3.1-pro", "reasoning": True, "contextWindow": 1_048_576}
        provider = {"baseUrl": url, "api": "openai-completions", "apiKey": "x", "models": [model]}
        (home / ".pi/agent").mkdir(parents=True, exist_ok=True)
        (home / ".pi/agent/models.json").write_text(json.dumps({"providers": {"p": provider}}))
        options = ["--provider", "p", "--model", "kimi-k3.1-pro", "--mode", "json"]
        return [program, *options, "-p", _TASK]

    return Subject("bash", command)


def measure(subject: Subject, steps: int, workspace: Path, home: Path) -> Figures:
    environment = {name: os.environ[name] for name in ("PATH", "DOCKER_HOST") if name in os.environ}
    environment |= {"HOME": str(home), "PI_OFFLINE": "1", "PI_TELEMETRY": "0"}
    environment |= {"PI_SKIP_VERSION_CHECK": "1"}
    with ScriptedModel(strict=False) as model:
        calls = [call(subject.shell_tool, command=f"echo $(({n} + 1000))") for n in range(steps)]
        model.will(*map(calling, calls), "Done.")
        command = subject.command(model.url, home)
        began = time.monotonic()
        process = subprocess.Popen(
            command,
            cwd=workspace,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode, ended = status, time.monotonic()
    requests = model.requests
    replies = [
        m["content"] for r in requests[-1:] for m in r.body["messages"] if m["role"] == "tool"
    ]
    if status or [reply.strip() for reply in replies] != [str(n + 1000) for n in range(steps)]:
        raise SystemExit(f"{command[0]} did not run the {steps} commands.")
    return {
        "first_request_ms": (requests[0].time - began) * 1000,
        "step_ms": (requests[-1].time - requests[0].time) * 1000 / steps,
        "first_step_ms": (requests[1].time - requests[0].time) * 1000,
        "later_step_ms": (requests[-1].time - requests[1].time) * 1000 / (steps - 1),
        "total_ms": (ended - began) * 1000,
        "peak_mib": usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10),
        "first_request_bytes": len(requests[0].raw),
    }


def compare(subjects: dict[str, Subject], steps: int, runs: int) -> dict[str, Figures]:
    """Medians. Subjects take turns, so that drift hits all alike; the first round warms up."""
    samples: dict[str, list[Figures]] = {name: [] for name in subjects}
    with tempfile.TemporaryDirectory() as folder:
        workspace, home = Path(folder) / "project", Path(folder) / "home"
        subprocess.run(["git", "init", "--quiet", workspace], check=True)
        (workspace / "main.py").write_text("print('hello')\n")
        for _ in range(runs + 1):
            for name, subject in subjects.items():
                samples[name].append(measure(subject, steps, workspace, home))
    return {
        name: {key: round(statistics.median(run[key] for run in taken[1:]), 1) for key in taken[0]}
        for name, taken in samples.items()
    }


def misses(figures: dict[str, Figures]) -> list[str]:
    ours, theirs = figures["docker"], figures.get("pi")
    return [
        key
        for key, target in TARGETS.items()
        if ours[key] > target
        and not (theirs and ours[key] <= SHARES_OF_PI.get(key, 0) * theirs[key])
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--also", nargs="*", choices=["bwrap", "none"], default=[])
    parser.add_argument("--pi", metavar="PATH", help="measure this pi executable too")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    subjects = {sandbox: kimi_agent(sandbox) for sandbox in ["docker", *options.also]}
    if options.pi:
        subjects["pi"] = pi(options.pi)
    figures = compare(subjects, options.steps, options.runs)
    missed = misses(figures)
    if options.json:
        print(json.dumps({"figures": figures, "missed": missed}))
    else:
        print(f"{'':<22}" + "".join(f"{name:>10}" for name in [*figures, "target"]))
        for key in figures["docker"]:
            cells = [*(column[key] for column in figures.values()), TARGETS.get(key, "")]
            row = f"{key:<22}" + "".join(f"{cell:>10}" for cell in cells)
            print(row + ("  MISSED" if key in missed else ""))
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
