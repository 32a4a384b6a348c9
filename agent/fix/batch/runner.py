"""Running tasks. Each leaves its files in OUT/ID/. A verdict there holds until its code changes."""

import asyncio
import contextlib
import fcntl
import json
import logging
import os
import re
import sys
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from agent.errors import AgentError, UsageError
from agent.fix.batch import lifeline
from agent.fix.batch.binary_patch import as_binary_patch
from agent.fix.batch.inputs import inputs_digest
from agent.fix.batch.tasks import Task
from agent.fix.delivery import path_prefix
from agent.fix.folder import ResultFolder
from agent.fix.job import PATCH, RESULT
from agent.fix.outcome import Outcome, failed_outcome
from agent.model.budget import DAYS_BUDGET
from agent.storage.outputs import OutputFile
from agent.storage.paths import Home
from agent.workspace.git.command import GitFailed

logger = logging.getLogger(__name__)

_FINAL = ("fixed", "not_fixed", "nothing_to_fix")
# The stamp comes last, since it vouches for the others.
_OWN_FILES = ("log.txt", "options.json", "code.sha256", "task.sha256")
_LOG, _OPTIONS, _CODE, _STAMP = _OWN_FILES
_LOCK_POLL_SECONDS = 0.1


class BatchOutput(NamedTuple):
    folder: Path
    beside: Sequence[Path] = ()
    """The batch's other files. They may lie in a task's workspace, but are not its code."""

    def digest(self, task: Task) -> str:
        return inputs_digest(task, [self.folder, self.folder / task.id, *self.beside])


class Finished(NamedTuple):
    task: Task
    outcome: Outcome
    earlier: bool
    """The outcome is that of an earlier run."""


async def run_tasks(
    home: Home,
    tasks: Sequence[Task],
    out: BatchOutput,
    options: Sequence[str],
    jobs: int,
    done: Callable[[Finished], None],
) -> None:
    slots = asyncio.Semaphore(jobs)
    verdicts = {task.id: await asyncio.to_thread(_verdict, task, out, options) for task in tasks}
    for task in tasks:
        if not verdicts[task.id]:
            _check_folder(home, out.folder / task.id)

    async def one(task: Task) -> None:
        if earlier := verdicts[task.id]:
            done(Finished(task, earlier, earlier=True))
            return
        async with slots:
            try:
                async with _locked(out.folder / task.id) as lock:
                    outcome = await _run(home, task, out, options, lock)
            except (AgentError, OSError, GitFailed) as error:
                outcome = failed_outcome(UsageError(str(error)))
        done(Finished(task, outcome, earlier=False))

    async with asyncio.TaskGroup() as group:
        for task in tasks:
            group.create_task(one(task))


@contextlib.asynccontextmanager
async def _locked(folder: Path) -> AsyncIterator[int]:
    """Waits until no task of an earlier batch can write there. The task inherits the lock."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = os.open(folder, os.O_RDONLY)
    try:
        while not _take(lock):
            await asyncio.sleep(_LOCK_POLL_SECONDS)
        yield lock
    finally:
        os.close(lock)


def _take(lock: int) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        logger.warning("This file system cannot lock a task's folder: %s", error)
    return True


def _verdict(task: Task, out: BatchOutput, options: Sequence[str]) -> Outcome | None:
    earlier = _current_outcome(task, out)
    if not earlier or earlier.status not in _FINAL:
        return None
    return None if _may_go_further(earlier, out.folder / task.id, options) else earlier


def _current_outcome(task: Task, out: BatchOutput) -> Outcome | None:
    """Returns a task's stored outcome, if it was given on the code as it is now."""
    with contextlib.suppress(OSError, AgentError, GitFailed):  # Running the task will report it.
        if (out.folder / task.id / _CODE).read_text() == out.digest(task):
            return stored_outcome(task, out.folder)
    return None


def _check_folder(home: Home, folder: Path) -> None:
    def stamped(path: Path) -> bool:
        return bool(re.fullmatch(rb"[0-9a-f]{64}", path.with_name(_STAMP).read_bytes()))

    ResultFolder(home, folder).check()
    for name in _OWN_FILES:
        OutputFile(home, "batch", folder / name, "--out").check(stamped)


def _may_go_further(earlier: Outcome, folder: Path, options: Sequence[str]) -> bool:
    """Says whether a limit ended the task, and may have changed since."""
    if DAYS_BUDGET in (earlier.error or ""):  # It changes with no option, and every night.
        return True
    with contextlib.suppress(OSError):
        return bool(earlier.error) and (folder / _OPTIONS).read_text() != json.dumps(options)
    return False


def stored_outcome(task: Task, out: Path) -> Outcome | None:
    """Returns a task's earlier outcome, unless its line has changed since."""
    with contextlib.suppress(OSError, ValueError):
        if (out / task.id / _STAMP).read_text() == task.digest:
            return msgspec.json.decode((out / task.id / RESULT).read_bytes(), type=Outcome)
    return None


def are_predictions(path: Path) -> bool:
    with path.open("rb") as file:
        ours = rb'{"instance_id": "[^"]+", "model_name_or_path": "kimi-agent/.*"}\n'
        return file.peek().startswith(b'{"instance_id"') and all(
            re.fullmatch(ours, line) for line in file
        )


def make_predictions(
    tasks: Sequence[Task], out: BatchOutput, fresh: Collection[str]
) -> tuple[bytes, list[str]]:
    """SWE-bench's format, for every task that has a result in `out`, whichever shard ran it.

    `fresh` names the tasks whose code this run has seen. A patch that is left out gets a warning.
    """
    lines, warnings = [], []
    for task in tasks:
        if outcome := stored_outcome(task, out.folder):
            path, patch = out.folder / task.id / PATCH, ""
            try:
                patch = _patch_as_text(task, out, task.id in fresh) if path.exists() else ""
            except (UsageError, GitFailed) as error:
                warnings.append(f"The prediction for {task.id} is empty: {error}. See {path}.")
            row = {
                "instance_id": task.id,
                "model_name_or_path": f"kimi-agent/{outcome.model}",
                "model_patch": patch,
            }
            lines.append(json.dumps(row) + "\n")
    return "".join(lines).encode(), warnings


def _patch_as_text(task: Task, out: BatchOutput, is_fresh: bool) -> str:
    if not (is_fresh or _current_outcome(task, out)):
        raise UsageError("its code has changed since the patch was verified")
    patch = (out.folder / task.id / PATCH).read_bytes()
    try:
        return patch.decode()
    except UnicodeDecodeError:  # JSON holds only Unicode.
        return as_binary_patch(patch, Path(task.workspace), path_prefix(Path(task.workspace)))


async def _run(
    home: Home, task: Task, out: BatchOutput, options: Sequence[str], lock: int
) -> Outcome:
    folder, code = out.folder / task.id, await asyncio.to_thread(out.digest, task)
    _check_folder(home, folder)  # Hours may have passed.
    ResultFolder(home, folder).clear(also=_OWN_FILES)
    (folder / _STAMP).write_text(task.digest)
    (folder / _CODE).write_text(code)
    (folder / _OPTIONS).write_text(json.dumps(options))
    own = {"test": task.test, "image": task.image, "setup": task.setup, "attempts": task.attempts}
    own |= {"issue": "-" if task.issue else task.issue_file, "out": str(folder)}
    own |= {"guard": task.guard}
    argv = [*options, *(f"--{name}={value}" for name, value in own.items() if value is not None)]
    argv += [
        *(f"--protect={p}" for p in task.protect),
        *(["--allow-test-changes"] if task.allow_test_changes else []),
    ]
    argv += [f"--unprotect={pattern}" for pattern in task.unprotect]
    targets = [task.target] if isinstance(task.target, str) else task.target
    argv += [f"--target={pattern}" for pattern in targets]
    variables = {
        name: os.path.abspath(os.path.expanduser(value))
        for name in ["KIMI_AGENT_HOME"]
        if (value := os.environ.get(name))
    }
    theirs, ours = os.pipe()
    variables[lifeline.VARIABLE] = str(theirs)
    with open(theirs, "rb"), open(ours, "wb"), open(folder / _LOG, "wb") as log:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "agent", "fix", *argv),
            stdin=asyncio.subprocess.PIPE,
            stdout=log,
            stderr=log,
            cwd=task.workspace,
            env={**os.environ, **variables},
            start_new_session=True,
            pass_fds=(theirs, lock),
        )
        try:
            await process.communicate((task.issue or "").encode())
        except asyncio.CancelledError:
            with contextlib.suppress(ProcessLookupError):
                process.terminate()
            await process.wait()
            raise
    crashed = UsageError(
        f"`fix` exited with {process.returncode} and no result. See {folder}/log.txt."
    )
    return stored_outcome(task, out.folder) or failed_outcome(crashed)
