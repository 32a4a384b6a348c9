"""What `up` leaves for the other commands: server.json, for its owner alone."""

import os
from pathlib import Path
from typing import Any

import msgspec

from serving.errors import ServingError

FORMAT_VERSION = 1


class Running(msgspec.Struct):
    version: int
    url: str
    model: str
    context: int
    log: str
    admin_key: str
    key: str | None = None
    container: str | None = None
    replaced_settings: dict[str, Any] = {}
    """The agent's own, from before the first `up`."""


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.log = path.resolve() / "server.log"
        self.dumps = path / "recordings"
        self._file = path / "server.json"

    def tuning(self, dev: bool) -> Path:
        return self.path / ("tuned-dev.json" if dev else "tuned.json")

    def read(self) -> Running | None:
        try:
            running = msgspec.json.decode(self._file.read_bytes(), type=Running)
        except FileNotFoundError:
            return None
        except (OSError, ValueError) as error:
            raise ServingError(
                f"Cannot read {self._file}: {error}. Stop the server yourself, and remove it."
            ) from None
        if running.version > FORMAT_VERSION:
            raise ServingError(
                f"{self._file} was written by a newer kimi-agent. Upgrade kimi-agent."
            )
        return running

    def write(self, running: Running) -> None:
        staged = self._file.with_suffix(".new")
        with open(os.open(staged, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(msgspec.json.format(msgspec.json.encode(running)))
        staged.replace(self._file)

    def forget(self) -> None:
        self._file.unlink(missing_ok=True)
