"""Runs a program that stays in the sandbox and answers questions, a line each, on its stdin."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from agent.sandbox.sandbox import CommandOutput, Refused, Sandbox

logger = logging.getLogger(__name__)


class ServiceAnswer(NamedTuple):
    """What a service gave for one question."""

    line: bytes | None
    """None if the program ended, or was killed for taking too long."""
    output: CommandOutput
    """What it printed since the last answer."""


class SandboxService:
    """A program that starts with the first question.

    Once it has ended, the caller makes another.
    """

    def __init__(self, sandbox: Sandbox, argv: list[str], output_limit: int) -> None:
        self._sandbox = sandbox
        self._start = {"argv": argv, "limit": output_limit}
        self._job = sandbox.new_job()
        self._asked = False

    async def ask(self, question: bytes, timeout: float) -> ServiceAnswer:
        """Asks one question.

        Cancelling kills the program. Raises Refused with `no_job` if the program has ended since
        its last answer.
        """
        fields: dict[str, Any] = {} if self._asked else self._start
        self._asked = True
        output = await self._sandbox.wait_for_job("ask", question, self._job, timeout, **fields)
        if not output.answered:
            return ServiceAnswer(None, output)
        line, output.data = output.data[-output.answered :], output.data[: -output.answered]
        return ServiceAnswer(line, output)

    def stop(self) -> None:
        self._sandbox.abandon_job(self._job)


async def ask_or_restart(
    service: SandboxService,
    start: Callable[[], Awaitable[SandboxService]],
    question: bytes,
    timeout: float,
    label: str,
) -> tuple[SandboxService, ServiceAnswer]:
    """Asks a new service if this one has ended since its last answer. Returns the one asked."""
    try:
        return service, await service.ask(question, timeout)
    except Refused as refusal:
        if refusal.code != "no_job":
            raise
        logger.info("%s or its sandbox ended between calls, so it starts again", label)
        service = await start()
        return service, await service.ask(question, timeout)
