"""Whether the user is there, by their own word or by how long they have been silent."""

import asyncio
import math
import time
from collections.abc import Callable
from typing import Literal

Absence = Literal["announced", "presumed"]


class Presence:
    """Nobody is presumed away unless the front end reports its clients, as the daemon does."""

    def __init__(self, wait: Callable[[], float], on_change: Callable[[], None]) -> None:
        """`wait` gives the `away_after` setting. `on_change` follows each leaving and return."""
        self.absence: Absence | None = None
        self._wait = wait
        self._on_change = on_change
        self._has_client: bool | None = None
        self._is_needed = False
        self._last_sign = time.monotonic()
        self._timer: asyncio.TimerHandle | None = None

    @property
    def is_away(self) -> bool:
        return self.absence is not None

    @property
    def is_unattended(self) -> bool:
        """Says whether a failure would probably go unseen. It holds sooner than `is_away`."""
        if self.is_away or self._has_client is None:
            return self.is_away
        return not self._has_client or self._has_been_silent()

    def set_away(self, is_away: bool) -> None:
        self._last_sign = time.monotonic()
        self._become("announced" if is_away else None)

    def restore(self, absence: Absence | None) -> None:
        """Takes over from the session's last process."""
        if absence:
            self.absence, self._last_sign = absence, -math.inf

    def note_key(self) -> None:
        """Ends any absence, unless the user is still queueing tasks after announcing it."""
        has_returned = self.is_away and self._has_been_silent()
        if has_returned:
            self._become(None)
        self.note_request()

    def note_request(self) -> None:
        """It may come from a script, so it ends no absence that was announced."""
        if self.absence != "announced" or not self._has_been_silent():
            self._last_sign = time.monotonic()
        self._become(None if self.absence == "presumed" else self.absence)

    def note_clients(self, has_client: bool) -> None:
        if has_client != self._has_client:
            self._has_client = has_client
            if not has_client:
                self._last_sign = -math.inf
            self._restart_timer()

    def note_need(self, is_needed: bool) -> None:
        """Says whether work waits for the user. A client may be open with nobody before it."""
        if is_needed != self._is_needed:
            self._is_needed = is_needed
            if self._has_client:
                self._restart_timer()

    def close(self) -> None:
        self._has_client = None
        self._restart_timer()

    def _has_been_silent(self) -> bool:
        return time.monotonic() - self._last_sign >= self._wait()

    def _become(self, absence: Absence | None) -> None:
        before, self.absence = self.absence, absence
        self._restart_timer()
        if absence != before:
            self._on_change()

    def _restart_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._has_client is None or self.is_away:
            return
        if self._is_needed or not self._has_client:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(self._wait(), self._become, "presumed")
