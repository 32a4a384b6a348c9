"""Keeping keys out of logs and artefacts."""

import os
import re
from collections.abc import Iterable

_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSW|CREDENTIAL", re.IGNORECASE)
# A shorter value may be an ordinary word, such as a test database's password.
_SHORTEST_KEY, _SHORTEST_OTHER = 8, 12
_MARK = "[redacted]"


class Redactor:
    def __init__(self, keys: Iterable[str]) -> None:
        """The model's keys, and the values of variables whose names suggest a secret."""
        found = {key for key in keys if len(key) >= _SHORTEST_KEY}
        for name, value in os.environ.items():
            shortest = _SHORTEST_KEY if name.endswith("API_KEY") else _SHORTEST_OTHER
            if _SECRET_NAME.search(name) and len(value) >= shortest and not os.path.exists(value):
                found.add(value.strip())
        self._secrets = sorted(filter(None, found), key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, _MARK)
        return text

    def found_in(self, data: bytes) -> bool:
        return any(os.fsencode(secret) in data for secret in self._secrets)

    def data(self, data: bytes) -> bytes:
        for secret in self._secrets:
            data = data.replace(os.fsencode(secret), _MARK.encode())
        return data
