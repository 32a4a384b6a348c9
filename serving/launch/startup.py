"""Starts programs that outlive this one, and waits until they answer."""

import contextlib
import logging
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import httpx

from serving.errors import ServerError
from serving.launch import processes
from serving.launch.log import cause_of_failure, stage_of
from serving.launch.state import ReplicaRecord, ServerRecord

logger = logging.getLogger(__name__)

_WITHHELD = ("KIMI_AGENT_", "MOONSHOT_")


class Startup:
    """Starts a program, and follows its log. It is ready once the URL `health` answers."""

    def __init__(
        self, name: str, command: list[str], variables: dict[str, str], *, log: Path, health: str
    ) -> None:
        self.name, self.log, self.health = name, log, health
        self.stage: str | None = None
        self._read = 0
        inherited = {n: value for n, value in os.environ.items() if not n.startswith(_WITHHELD)}
        with open(log, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                cwd=log.parent,
                env=inherited | variables,
                start_new_session=True,
            )

    def has_advanced(self) -> bool:
        """Reads on in the log, and says whether it announces a new stage."""
        with self.log.open("rb") as file:
            file.seek(self._read)
            stage = stage_of(file.read().decode(errors="replace"))
            self._read = file.tell()
        earlier, self.stage = self.stage, stage or self.stage
        return self.stage != earlier

    def check_alive(self) -> None:
        if self._process.poll() is not None:
            cause = cause_of_failure(self.log.read_text(errors="replace"))
            raise ServerError(f"{self.name} ended while starting: {cause}\nThe log is {self.log}.")


def wait_until_ready(
    startups: list[Startup], progress: Callable[[str], None], timeout: float
) -> None:
    """Waits for all at once, so that the end of any one is noticed while the others load."""
    deadline, waiting = time.monotonic() + timeout, startups
    with httpx.Client(trust_env=False) as http:
        while True:
            for startup in startups:
                if startup.has_advanced():
                    label = f"{startup.name}: " if len(startups) > 1 else ""
                    progress(f"{label}{startup.stage}")
                startup.check_alive()
            waiting = [startup for startup in waiting if not answers(http, startup.health)]
            if not waiting:
                return
            if time.monotonic() > deadline:
                late = waiting[0]
                raise ServerError(
                    f"{late.name} was not ready after {timeout:g} s ({late.stage or 'starting'}), "
                    f"and was stopped. Raise --timeout, or see {late.log}."
                )
            time.sleep(0.5)


def answers(http: httpx.Client, url: str) -> bool:
    try:
        return http.get(url, timeout=30).is_success
    except httpx.HTTPError:  # It is not listening.
        return False


@contextlib.contextmanager
def stopped_on_failure(*parts: ServerRecord | ReplicaRecord) -> Iterator[None]:
    try:
        yield
    except BaseException:
        logger.info("Stopping what did not finish starting. See %s", parts[0].log)
        processes.stop(*parts)
        raise
