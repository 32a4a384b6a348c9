"""Keeps the connections that were refused or failed, since clients rarely show why."""

from collections.abc import Callable

_MOST_RECENT, _MOST_NOTICES = 5, 50


class NetworkProblems:
    """Tells the user of each problem once, and the model of those since its last command."""

    def __init__(self, notify: Callable[[str], None]) -> None:
        self._notify = notify
        self._noticed: set[str] = set()
        self._recent: dict[str, None] = {}

    def report(self, problem: str) -> None:
        if len(self._recent) < _MOST_RECENT:
            self._recent[problem] = None
        self.tell_user(problem)

    def withdraw(self, problem: str) -> None:
        """Keeps a problem that has been mended from the model."""
        self._recent.pop(problem, None)

    def tell_user(self, text: str) -> None:
        if text not in self._noticed and len(self._noticed) < _MOST_NOTICES:
            self._noticed.add(text)
            self._notify(text)

    def take(self) -> list[str]:
        recent, self._recent = self._recent, {}
        return list(recent)
