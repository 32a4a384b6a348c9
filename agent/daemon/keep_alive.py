"""Keeps a session open for its background jobs, for a time, once nothing else does."""

import asyncio
from collections.abc import Callable

from agent.protocol.wire import Json


class JobKeepAlive:
    def __init__(self, on_expiry: Callable[[], None]) -> None:
        self._on_expiry = on_expiry
        self._seconds = 0.0
        self._timer: asyncio.TimerHandle | None = None

    @property
    def holds(self) -> bool:
        return self._seconds > 0

    def observe(self, status: Json) -> None:
        """Takes a worker's `status` event."""
        self._seconds = status.get("job_keep_alive", 0) if status.get("jobs") else 0

    def review(self, is_unused: bool) -> None:
        """The time runs only while the session has no client and no work, and then starts anew."""
        if not (is_unused and self.holds):
            self._stop_timer()
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(self._seconds, self._expire)

    def release(self) -> None:
        self._seconds = 0
        self._stop_timer()

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None

    def _expire(self) -> None:
        self.release()
        self._on_expiry()
