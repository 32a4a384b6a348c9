"""A session's running task and queue, in ID.queue beside its log while there are any."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from agent.errors import UsageError
from agent.storage.paths import unwritable, write_private
from agent.storage.records import Record, TurnStarted, TurnUndone, UserMessage

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
SUFFIX = ".queue"


class Variables(Struct, frozen=True):
    """What is kept of a client's environment. It holds no key."""

    plain: dict[str, str] = {}
    fingerprints: dict[str, str] = {}
    needed: tuple[str, ...] = ()
    """The work cannot go on without these."""


class UnfinishedWork(Struct, frozen=True, kw_only=True):
    version: int
    workspace: bytes
    state: Literal["working", "stopped", "held"]
    """`stopped` is by `daemon stop`. What is `held` waits for the user's next message."""
    reason: str = ""
    """Why a daemon did not take it up."""
    time: float = 0
    current: UserMessage | None = None
    """The message whose turn was running, or about to."""
    queue: tuple[UserMessage, ...] = ()
    waits_for_job: bool = False
    """A task has ended its turn, to be woken when a job ends."""
    turn_marks: int = 0
    """What `count_turn_marks` gave before the turn of `current`."""
    restarts: int = 0
    """How often it was taken up after a crash, since a turn last ended."""
    trust: bool = False
    project: str | None = None
    """The digest of the folder's own settings, as the session loaded them."""
    variables: Variables = Variables()
    memory: dict[str, Any] = {}
    """The options, and all else that one worker leaves for the next."""

    def not_begun(self, records: Sequence[Record]) -> list[UserMessage]:
        """Returns the messages that have had no turn in that log."""
        if self.current and count_turn_marks(records) <= self.turn_marks:
            return [self.current, *self.queue]
        return list(self.queue)


class _WorkVersion(Struct):
    version: int


def count_turn_marks(records: Sequence[Record]) -> int:
    """Counts the turns that began, and each undo and redo."""
    return sum(isinstance(record, TurnStarted | TurnUndone) for record in records)


def read_unfinished(log: Path) -> UnfinishedWork | None:
    """Raises UsageError if the file is there and cannot be used."""
    path = log.with_suffix(SUFFIX)
    try:
        data = path.read_bytes()
        if msgspec.json.decode(data, type=_WorkVersion).version > FORMAT_VERSION:
            raise UsageError(f"{path} was written by a newer kimi-agent. Upgrade kimi-agent.")
        return msgspec.json.decode(data, type=UnfinishedWork)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, RecursionError):
        raise UsageError(
            f"Cannot read the queued messages in {path}. Copy what you need, and remove it."
        ) from None


def write_unfinished(log: Path, work: UnfinishedWork | None) -> None:
    path = log.with_suffix(SUFFIX)
    if work:
        # A lone message is about to reach the log, and its request should not wait for the disk.
        is_needed = bool(work.queue or work.restarts) or work.state != "working"
        write_private(path, msgspec.json.encode(work), durable=is_needed)
        return
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise unwritable(path, error) from None


def all_unfinished(root: Path) -> dict[Path, UnfinishedWork]:
    """Returns every folder's, by the path that its log has or will have."""
    found = {}
    for path in sorted(root.glob(f"*/*{SUFFIX}")):
        try:
            if work := read_unfinished(path):
                found[path.with_suffix(".jsonl")] = work
        except UsageError as error:
            logger.warning("%s", error)
    return found


def mark_stopped(root: Path) -> None:
    """Keeps all work from starting again until the user asks for it."""
    for log, work in all_unfinished(root).items():
        if work.state == "working":
            write_unfinished(log, msgspec.structs.replace(work, state="stopped"))


def queued_texts(log: Path, records: Sequence[Record]) -> list[str]:
    """Returns the tasks of that session that still wait for their turn."""
    work = read_unfinished(log)
    return [message.text for message in work.not_begun(records)] if work else []
