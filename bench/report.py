"""How long the report on 5,000 steps takes: python -m bench.report

A real session of 50 tasks, each of which runs tests and then changes a file. In its log, each
task's steps are then repeated until it has 100. The time is that of the whole command. Exits 1 if
the report takes a second or more.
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
from rigs.script import call, calling
from rigs.scripted_model import ScriptedModel

_TASKS, _STEPS_EACH, _RUNS, _COPIES = 50, 100, 7, 50
_TARGET_SECONDS = 1


async def record_session(workspace: Path) -> None:
    (workspace / "run_tests.sh").write_text("seq 400; echo 3 passed\n")
    with ScriptedModel(strict=False) as model:
        for number in range(_TASKS):
            for command in ("sh run_tests.sh | tail -300", "seq 300", f"date > file{number}.txt"):
                model.will(calling(call("shell", command=command)))
            model.will("Done.")
        flags = {"base_url": model.url, "sandbox": "none", "mode": "auto"}
        options, front_end = SessionOptions(workspace, flags), FrontEnd(lambda _: None)
        async with SessionController(options, Home.locate(), front_end) as session:
            for number in range(_TASKS):
                await session.run_turn(UserMessage(f"Task {number}"))


def lengthen(log: Path) -> None:
    """Repeats all of each task's steps but the last. Running that many would take far longer."""
    lines: list[bytes] = []
    replies: list[int] = []
    for line in log.read_bytes().splitlines(keepends=True):
        kind = json.loads(line)["type"]
        if kind == "assistant":
            replies.append(len(lines))
        elif kind == "turn_end":
            lines[replies[0] : replies[-1]] *= (_STEPS_EACH - 1) // (len(replies) - 1)
            replies = []
        lines.append(line)
    log.write_bytes(b"".join(lines))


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
        (log,) = Home.locate().sessions.glob("*/*.jsonl")
        lengthen(log)
        tasks = json.loads(timed(workspace, "report", "--json")[1])["tasks"]
        if sum(task["steps"] for task in tasks if task["files"]) != _TASKS * _STEPS_EACH:
            raise SystemExit("The report does not have all the steps and their files.")
        before = os.times()
        report = median(workspace, "report")
        used = (sum(os.times()[2:4]) - sum(before[2:4])) / _RUNS
        print(f"report, on a log of {log.stat().st_size / 1e6:.1f} MB: {report:.2f} s")
        print(f"its processor time, with git's: {used:.2f} s")
        for number in range(1, _COPIES):
            shutil.copy(log, log.with_stem(f"{log.stem}-{number}"))
        first, later = timed(workspace, "list")[0], median(workspace, "list")
        print(f"list of {_COPIES} such logs: {first:.2f} s the first time, then {later:.2f} s")
    return report >= _TARGET_SECONDS


if __name__ == "__main__":
    sys.exit(main())
