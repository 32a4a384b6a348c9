"""Measures the processor time of a session that only waits: `python -m bench.waiting`."""

import argparse
import asyncio
import os
import sys
import tempfile
from pathlib import Path

import psutil

from agent.protocol.client import stop_daemon
from agent.storage.paths import Home
from rigs.daemon_client import Client
from rigs.script import call, calling
from rigs.scripted_model import ScriptedModel

_SETTLE_SECONDS = 15
"""The guest looks for new servers for 10 s after a command has started."""
_SECONDS = 30
_JOB = call("shell", command="exec sleep 3600", background=True)
_CASES = {
    "a job that will wake the model": ("result", [_JOB, call("job", id=1, wait=0.1)]),
    "a job, within a call that waits": ("tool_result", [_JOB, call("job", id=1, wait=3600)]),
    "an open question, and a job": ("approval", [_JOB, call("ask", question="Which one?")]),
}


def _work_done(process: psutil.Process) -> tuple[int, int]:
    """Returns the nanoseconds that a process's threads have run, and how often they were woken."""
    threads = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    rows = [[int(number) for number in path.read_text().split()] for path in threads]
    return sum(row[0] for row in rows), sum(row[2] for row in rows)


def _guest(workspace: Path) -> psutil.Process:
    """Finds it as the job's parent, since in a container it is no descendant of the worker."""
    for process in psutil.process_iter(["cmdline"]):
        is_job = process.info["cmdline"] == ["sleep", "3600"]
        if is_job and (Path(f"/proc/{process.pid}/cwd") / workspace.name).exists():
            return psutil.Process(process.ppid())
    raise LookupError("The job is not running.")


async def _measure(case: str, home: Home, workspace: Path, sandbox: str) -> bool:
    event, calls = _CASES[case]
    with ScriptedModel() as model:
        model.will(calling(*calls), "Waiting")
        settings = {"base_url": model.url, "sandbox": sandbox, "mode": "auto"}
        client = await (await Client.connect(home)).open(workspace, settings)
        daemon = psutil.Process((await client.daemon.call("daemon.status"))["pid"])
        await client.call("send", text="Go")
        await client.wait_for(event)
        client.daemon.close()
        await asyncio.sleep(_SETTLE_SECONDS)
        processes = {"daemon": daemon, "worker": daemon.children()[0], "guest": _guest(workspace)}
        before = {name: _work_done(process) for name, process in processes.items()}
        await asyncio.sleep(_SECONDS)
        after = {name: _work_done(process) for name, process in processes.items()}
    for name, (nanoseconds, wakes) in after.items():
        milliseconds = (nanoseconds - before[name][0]) / 1e6
        print(f"{case}, {name}: {milliseconds:.2f} ms, woken {wakes - before[name][1]} times")
    return before == after


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sandbox", default="docker")
    sandbox, met = parser.parse_args().sandbox, True
    for case in _CASES:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["KIMI_AGENT_HOME"] = f"{folder}/home"
            home, workspace = Home.locate(), Path(folder, Path(folder).name)
            workspace.mkdir()
            (workspace / workspace.name).touch()  # This tells our job from anybody else's.
            try:
                met &= asyncio.run(_measure(case, home, workspace, sandbox))
            finally:
                asyncio.run(stop_daemon(home))
    print(f"No process ran in {_SECONDS} s." if met else "Missed: a waiting session used CPU.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
