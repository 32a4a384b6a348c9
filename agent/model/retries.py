"""How long to wait before another attempt, and when to give up."""

import contextlib
import hashlib
import os
import random
import time
from collections import Counter
from pathlib import Path

from agent.config.credentials import origin_of
from agent.model.endpoint import Endpoint
from agent.model.failures import Kind, ModelFailure

RETRIES = 5
_FEWER_RETRIES = 2
_LONGEST_BACKOFF_SECONDS = 30.0
LONGEST_RETRY_AFTER_SECONDS = 600.0
UNATTENDED_SECONDS = 8 * 3600
_RATE_LIMIT_FACTOR = 5  # Such limits are counted by the minute.
_SLOW_REFUSAL_SECONDS = 5
_WAITED_OUT = (Kind.BUSY, Kind.RATE_LIMIT, Kind.UNREACHABLE)
_RETRIED = (*_WAITED_OUT, Kind.TRANSIENT, Kind.LEAKED_CALL)


class Patience:
    """The retries of one request."""

    def __init__(self, max_retries: int | None, first_delay: float, timeout: float) -> None:
        self._max_retries = max_retries
        self._first_delay = first_delay
        self._timeout = timeout
        self._failures: Counter[Kind] = Counter()
        self._began = time.monotonic()
        self._waiting_since: float | None = None
        self._is_unattended = False

    def outlast_the_night(self) -> None:
        """Waits far longer from now on, since nobody is there to try again."""
        self._is_unattended = True

    def delay(self, failure: ModelFailure, has_answered: bool) -> float | None:
        """Returns the seconds until the next attempt, or None to give up."""
        kind, now, asked = failure.kind, time.monotonic(), failure.retry_after or 0
        # Asking again all night must cost nothing.
        outlasts = self._is_unattended and not failure.was_billed
        timeout = max(self._timeout, UNATTENDED_SECONDS) if outlasts else self._timeout
        if kind not in _RETRIED or asked > max(timeout, LONGEST_RETRY_AFTER_SECONDS):
            return None
        self._failures[kind] += 1
        count = self._failures[kind]
        backoff: float = self._first_delay * 2 ** min(count - 1, 30)
        backoff *= _RATE_LIMIT_FACTOR if kind is Kind.RATE_LIMIT else 1
        delay = max(asked, min(backoff, _LONGEST_BACKOFF_SECONDS) * random.uniform(0.9, 1.1))
        is_wrong_address = kind is Kind.UNREACHABLE and not has_answered
        if is_wrong_address and now - self._began > _SLOW_REFUSAL_SECONDS:
            return None
        if (is_wrong_address or kind is Kind.LEAKED_CALL) and count > _FEWER_RETRIES:
            return None
        if self._max_retries is not None:
            return delay if self._failures.total() <= self._max_retries else None
        # An outage may show as any error of the server's.
        if kind in _WAITED_OUT or (outlasts and kind is Kind.TRANSIENT and failure.words):
            self._waiting_since = self._waiting_since or now
            if now - self._waiting_since + delay <= timeout:
                return delay
            if asked and count > 1:  # The few retries that any failure gets would be long ones.
                return None
        return delay if count <= RETRIES else None


class Pace:
    """The time before which nobody on this machine should use a key. It is a file's mtime."""

    def __init__(self, folder: Path, endpoint: Endpoint) -> None:
        provider = origin_of(endpoint.base_url) if endpoint.base_url else endpoint.provider
        self._file = folder / hashlib.sha256(f"{provider} {endpoint.key}".encode()).hexdigest()[:16]

    def hold(self, seconds: float) -> None:
        if seconds > self._remaining():
            with contextlib.suppress(OSError):  # Then each session finds the limit for itself.
                self._file.parent.mkdir(parents=True, exist_ok=True)
                self._file.touch()
                os.utime(self._file, (until := time.time() + seconds, until))

    def wait(self) -> float:
        """Returns the seconds to wait, spread out so that the sessions do not return at once."""
        remaining = self._remaining()
        return remaining and remaining + random.uniform(0, min(remaining / 4, 5))

    def _remaining(self) -> float:
        try:
            remaining = self._file.stat().st_mtime - time.time()
        except OSError:
            return 0
        return remaining if 0.01 < remaining <= LONGEST_RETRY_AFTER_SECONDS else 0
