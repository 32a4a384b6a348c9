"""How long the report on 5,000 steps takes: python -m bench.report

A real session of 50 tasks with 100 commands each, of which every tenth changes a file and runs
tests. The time is that of the whole command. Exits 1 if the report takes a second or more.
"""

import asyncio
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from agent.session.controller import FrontEnd, SessionController
from agent.session.options import SessionOptions
from agent.storage.paths import Home
from agent.storage.records import UserMessage
from bench.echo_run import one_file_repository
from rigs.script import Reply, call, calling
from rigs.scripted_model import Received, ScriptedModel

_TASKS, _STEPS_EACH, _RUNS, _COPIES = 50, 100, 7, 200
_TARGET_SECONDS = 1


async def record_session(workspace: Path) -> None:
    steps = iter(range(1, _TASKS * _STEPS_EACH + 1))

    def answer(_: Received) -> Reply:
        model.requests.clear()
        step = next(steps)
        if step % _STEPS_EACH == 0:
            return Reply("Done.")
        command = f"seq {step} {step + 50}"
        if step % 10 == 0:
            command = f"echo {step} > file{step % 700}.txt && sh run_tests.sh | tail -1"
        return calling(call("shell", command=command))

    (workspace / "run_tests.sh").write_text("echo 3 passed\n")
    with ScriptedModel(strict=False) as model:
        model.improvise = answer
        flags = {"base_url": model.url, "sandbox": "none", "mode": "auto"}
        options, front_end = SessionOptions(workspace, flags), FrontEnd(lambda _: None)
        async with SessionController(options, Home.locate(), front_end) as session:
            for number in range(_TASKS):
                await session.run_turn(UserMessage(f"Task {number}"))


def timed(workspace: Path, *arguments: str) -> tuple[float, bytes]:
    command, began = [sys.executable, "-P", "-m", "agent", "sessions", *arguments], time.monotonic()
    output = subprocess.run(command, cwd=workspace, check=True, capture_output=True).stdout
    return time.monotonic() - began, output


def median(workspace: Path, *arguments: str) -> float:
    return statistics.median(timed(workspace, *arguments)[0] for _ in range(_RUNS))


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["KIMI_AGENT_HOME"] = f"{folder}/home"
        workspace = one_file_repository(Path(folder, "project").resolve())
        asyncio.run(record_session(workspace))
        tasks = json.loads(timed(workspace, "report", "--json")[1])["tasks"]
        if sum(task["steps"] for task in tasks if task["files"]) != _TASKS * _STEPS_EACH:
            raise SystemExit("The report does not have all the steps and their files.")
        (log,) = Home.locate().sessions.glob("*/*.jsonl")
        report = median(workspace, "report")
        print(f"report, on a log of {log.stat().st_size / 1e6:.1f} MB: {report:.2f} s")
        for number in range(1, _COPIES):
            shutil.copy(log, log.with_stem(f"{log.stem}-{number}"))
        first, later = timed(workspace, "list")[0], median(workspace, "list")
        print(f"list of {_COPIES} such logs: {first:.2f} s the first time, then {later:.2f} s")
    return report >= _TARGET_SECONDS


if __name__ == "__main__":
    sys.exit(main())
