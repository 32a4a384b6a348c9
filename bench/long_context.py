"""Packs, prefix reuse and long runs, with a scripted model: python -m bench.long_context

The tree is the top level of this Python's standard library, up to about 500k tokens. Reuse is the
share of a request's bytes that begin an earlier one. Exits 1 on a miss.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import psutil

from bench.goals import goal
from rigs.long_task import TASK, LongTask
from rigs.script import Raw, Reply, call, calling
from rigs.scripted_model import Received, ScriptedModel

_TREE_BYTES, _STEPS = 2_000_000, 20
_PROGRAM = str(Path(sys.executable).with_name("kimi-agent"))


def copy_tree(folder: Path) -> list[str]:
    folder.mkdir()
    size, names = 0, []
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        if (size := size + path.stat().st_size) > _TREE_BYTES:
            break
        names.append(Path(shutil.copy(path, folder)).name)
    return names


def start(model: ScriptedModel, folder: Path, *options: str) -> subprocess.Popen[bytes]:
    command = [_PROGRAM, "run", TASK, "--base-url", model.url, "--sandbox", "docker", "--json"]
    return subprocess.Popen([*command, *options], cwd=folder, stdout=subprocess.DEVNULL)


def shared(earlier: Received, later: Received) -> int:
    return len(os.path.commonprefix([earlier.raw, later.raw]))  # noqa: RUF071


def packed_sessions(scratch: Path) -> list[bool]:
    names = copy_tree(tree := scratch / "tree")
    with ScriptedModel() as model:
        kinds = [
            lambda n: call("read", path=names[n], limit=200),
            lambda n: call("search", pattern=f"def .*{n}"),
            lambda n: call("shell", command=f"wc -l {names[n]}"),
            lambda n: call("write", path=f"note{n}.py", content=f"N = {n}\n"),
        ]
        model.will(*(calling(kinds[n % 4](n)) for n in range(_STEPS)), "Done.", "Done.")
        assert start(model, tree, "--pack").wait() == 0
        requests = list(model.requests)
        moved = Path(shutil.copytree(tree, scratch / "elsewhere"))
        edited = moved / "argparse.py"
        edited.write_text(edited.read_text().replace("def error(", "def fail("))
        assert start(model, moved, "--pack").wait() == 0
        second = model.requests[-1]
    times, report = [], b""
    for _ in range(5):
        began = time.monotonic()
        report = subprocess.check_output(
            [_PROGRAM, "pack", "--json", "--base-url", model.url], cwd=moved
        )
        times.append(time.monotonic() - began)
    figures = json.loads(report)
    print(
        f"{figures['whole']} files whole, about {figures['tokens']:,} tokens, reused: "
        f"{figures['reused']}"
    )
    repeated = sum(shared(*pair) for pair in pairwise(requests))
    steps = [later.time - earlier.time for earlier, later in pairwise(requests)]
    return [
        goal(
            f"input already sent, over {_STEPS} steps, %",
            100 * repeated / sum(len(r.raw) for r in requests),
            95,
            100,
        ),
        goal(
            "second session's first request, %",
            100 * shared(requests[0], second) / len(second.raw),
            98,
            100,
        ),
        goal("warm `kimi-agent pack`, whole command, s", statistics.median(times), at_most=2),
        goal("a step, scripted server included, ms", 1000 * statistics.median(steps), at_most=40),
    ]


def long_run(scratch: Path, steps: int = 1000, window: int = 32_768) -> list[bool]:
    (folder := scratch / "empty").mkdir()
    task = LongTask(steps, window)
    sizes: dict[int, float] = {}
    with ScriptedModel() as model:

        def answer(request: Received) -> Reply | Raw:
            sizes[task.done] = psutil.Process(process.pid).memory_info().rss / 2**20
            model.requests.clear()
            return task(request)

        model.improvise = answer
        process = start(model, folder, "--context-window", str(window), "--max-steps", "2000")
        assert process.wait() == 0 and task.done == steps + 1
    early, late = (
        max(sizes[n] for n in span) for span in (range(100, 200), range(steps - 100, steps))
    )
    print(
        f"{steps:,} steps in a window of {window:,}: {task.summaries} compactions; {early:.1f} "
        f"MiB at steps 100 to 200, {late:.1f} in the last hundred"
    )
    faults = len(model.refusals) + task.overflows + len(task.forgotten)
    return [
        goal("growth of memory, MiB", late - early, at_most=2),
        goal("requests that were invalid, too long or without the task", faults, at_most=0),
    ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        os.environ["KIMI_AGENT_HOME"] = f"{name}/home"
        sys.exit(not all([*packed_sessions(Path(name)), *long_run(Path(name))]))
