"""Whether a session has gone on since the user last looked. ID.seen holds the log's size then."""

import logging
from pathlib import Path

from agent.errors import UsageError
from agent.storage.paths import Home, write_private

logger = logging.getLogger(__name__)


def mark_seen(home: Home, session: str) -> None:
    try:
        for log in _logs(home, session):
            write_private(log.with_suffix(".seen"), b"%d" % log.stat().st_size, durable=False)
    except (OSError, UsageError) as error:
        logger.warning("Cannot note that session %s was seen: %s", session, error)


def has_news(home: Home, session: str) -> bool:
    try:
        return any(
            int(log.with_suffix(".seen").read_bytes()) != log.stat().st_size
            for log in _logs(home, session)
        )
    except (OSError, ValueError):
        return True


def _logs(home: Home, session: str) -> list[Path]:
    return list(home.sessions.glob(f"*/{session}.jsonl"))
