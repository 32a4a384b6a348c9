"""Decides whether work that was cut short may go on with nobody there."""

import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from agent.config.layers import project_request
from agent.daemon.variables import rebuild_environment
from agent.errors import UsageError
from agent.protocol.methods import Open
from agent.storage.log import read_log
from agent.storage.paths import Home, is_locked
from agent.storage.records import Record, TurnEnded, TurnStarted, UserMessage
from agent.storage.unfinished import (
    UnfinishedWork,
    count_turn_marks,
    read_unfinished,
    write_unfinished,
)
from agent.text.escaping import well_formed

MOST_HOURS = 12
MOST_RESTARTS = 3
_LEAVING_SECONDS = 30
_GO_ON = UserMessage(
    "A restart of kimi-agent cut this task short. Go on with it, and repeat nothing that is done.",
    continues=True,
)
_JOB_IS_GONE = UserMessage(
    "A restart of kimi-agent ended the job that you were waiting for. Look at what it left, start "
    "it again if that is needed and safe, and go on with what was waiting for it.",
    continues=True,
)


def prepare_restart(home: Home, log: Path, environment: Mapping[str, str]) -> Open | None:
    """Puts the cut task at the head of the stored queue, and returns the options to go on with.

    It returns None if nothing is left to do. If the work must wait for the user, it is held, and
    a UsageError says why. This blocks while the session's last worker is still leaving.
    """
    deadline = time.monotonic() + _LEAVING_SECONDS
    while is_locked(log) and time.monotonic() < deadline:
        time.sleep(0.05)
    work = read_unfinished(log)
    if not work or work.state == "held":
        return None
    records = read_log(log).records if log.exists() else []
    variables = rebuild_environment(work.variables, environment, log.stem)
    if reason := _reason_to_wait(home, log, work, records) or _lacking(work, variables):
        write_unfinished(log, replace(work, state="held", reason=reason))
        raise UsageError(reason)
    queue = work.not_begun(records)
    has_begun = work.current and len(queue) == len(work.queue)
    if work.waits_for_job:
        queue.insert(0, _JOB_IS_GONE)
    if has_begun and _last_status(records) != "done":
        queue.insert(0, _GO_ON)
    if not queue:
        write_unfinished(log, None)
        return None
    ready = replace(
        work,
        state="working",
        current=None,
        waits_for_job=False,
        queue=tuple(queue),
        turn_marks=count_turn_marks(records),
        restarts=work.restarts + (work.state == "working"),
    )
    write_unfinished(log, ready)
    return Open(os.fsdecode(work.workspace), work.memory.get("settings", {}), variables, work.trust)


def _reason_to_wait(home: Home, log: Path, work: UnfinishedWork, records: Sequence[Record]) -> str:
    workspace = Path(os.fsdecode(work.workspace))
    last_alive = max(work.time, log.stat().st_mtime if log.exists() else 0)
    new_marks = count_turn_marks(records) - work.turn_marks
    if work.reason:
        return work.reason
    if abs(time.time() - last_alive) > MOST_HOURS * 3600:
        return f"It was cut short more than {MOST_HOURS} hours ago."
    if work.state == "working" and work.restarts >= MOST_RESTARTS:
        return f"It crashed again after {MOST_RESTARTS} restarts in one task."
    if is_locked(log) or new_marks > bool(work.current):
        return "Another command has used the session since."
    if new_marks and _last_status(records) in ("limit", "error"):
        return "Its last turn failed, or reached a limit."
    if not workspace.is_dir():
        return well_formed(f"{workspace} is gone.")
    if project_digest(home, workspace) != work.project:
        return "The folder's own settings have changed since the session loaded them."
    return ""


def project_digest(home: Home, workspace: Path) -> str | None:
    try:
        return project_request(home, workspace).digest
    except UsageError:
        return "unreadable"


def _lacking(work: UnfinishedWork, variables: Mapping[str, str]) -> str:
    names = ", ".join(name for name in work.variables.needed if name not in variables)
    return names and f"The daemon was started without the value of {names} that the session had."


def _last_status(records: Sequence[Record]) -> str | None:
    """Returns how the last turn ended, or None if it has no end."""
    last = next((r for r in reversed(records) if isinstance(r, TurnStarted | TurnEnded)), None)
    return last.status if isinstance(last, TurnEnded) else None
