"""Keeps what `up` leaves for the other commands, chiefly server.json."""

import os
from pathlib import Path
from typing import Any

import msgspec

from serving.errors import ServingError

FORMAT_VERSION = 2
# Only a fleet needs version 2, so an earlier release can still stop a single server.
SINGLE_SERVER_VERSION = 1


class ReplicaRecord(msgspec.Struct):
    """Describes one SGLang of a fleet."""

    url: str
    log: str
    container: str | None
    launch: dict[str, Any]
    """The fields of its LaunchSpec, for a restart."""


class ServerRecord(msgspec.Struct):
    """Holds the content of server.json. It has keys, so only its owner may read the file."""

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
    replicas: list[ReplicaRecord] = []
    """If there are any, `url` and `log` are their router's."""
    router_command: list[str] = []

    @property
    def parts(self) -> "list[ServerRecord | ReplicaRecord]":
        """Returns all that has processes, with the router first."""
        return [self, *self.replicas]


class ServerFolder:
    """Names the files in the state folder that belong to this machine's server."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.log = path.resolve() / "server.log"
        self.router_log = path.resolve() / "router.log"
        self.dumps = path / "recordings"
        self._file = path / "server.json"

    def replica_log(self, number: int) -> Path:
        return self.path.resolve() / f"replica-{number}.log"

    def tuning(self, dev: bool) -> Path:
        return self.path / ("tuned-dev.json" if dev else "tuned.json")

    def tuning_in_use(self, named: Path | None, dev: bool) -> Path | None:
        """Returns the named tuning file, or else the usual one if it exists."""
        if named:
            return named
        return self.tuning(dev) if self.tuning(dev).exists() else None

    def read(self) -> ServerRecord | None:
        try:
            record = msgspec.json.decode(self._file.read_bytes(), type=ServerRecord)
        except FileNotFoundError:
            return None
        except (OSError, ValueError) as error:
            raise ServingError(
                f"Cannot read {self._file}: {error}. Stop the server yourself, and remove it."
            ) from None
        if record.version > FORMAT_VERSION:
            raise ServingError(
                f"{self._file} was written by a newer kimi-agent. Upgrade kimi-agent."
            )
        return record

    def write(self, record: ServerRecord) -> None:
        staged = self._file.with_suffix(".new")
        with open(os.open(staged, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(msgspec.json.format(msgspec.json.encode(record)))
        staged.replace(self._file)

    def forget(self) -> None:
        self._file.unlink(missing_ok=True)
