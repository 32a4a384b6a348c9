"""Asks the user about the hosts that commands try to reach. A burst of them is one question."""

import asyncio
from collections.abc import Sequence

from agent.core.permissions import PermissionGate
from agent.protocol.events import ApprovalRequest
from agent.sandbox.network.policy import WantedHost
from agent.text.escaping import well_formed
from agent.text.wording import in_one_line

_BURST_SECONDS = 0.3
_MOST_HOSTS = 20
_MOST_COMMANDS, _LONGEST_COMMAND = 3, 200


class HostQuestions:
    """Gathers the hosts that are wanted together, or while an earlier question is open."""

    def __init__(self, gate: PermissionGate) -> None:
        self._gate = gate
        self._one_at_a_time = asyncio.Lock()
        self._burst: list[WantedHost] = []
        self._question: asyncio.Task[str | None] | None = None

    async def refusal(self, wanted: WantedHost) -> str | None:
        if self._gate.always_allows_host(wanted.entry):
            return None
        if not self._gate.asks_a_person:  # A program's answer is meant for one host.
            return await self._ask([wanted])
        if not (self._question and not self._question.done() and len(self._burst) < _MOST_HOSTS):
            self._burst = []
            self._question = asyncio.create_task(self._ask_when_quiet(self._burst))
        self._burst.append(wanted)
        return await self._question

    async def _ask_when_quiet(self, burst: list[WantedHost]) -> str | None:
        async with self._one_at_a_time:
            await asyncio.sleep(_BURST_SECONDS)
            if self._burst is burst:  # From here on, what the user is shown must not grow.
                self._question = None
            return await self._ask(burst)

    async def _ask(self, burst: Sequence[WantedHost]) -> str | None:
        subject = ", ".join(str(wanted.host) for wanted in burst)
        request = ApprovalRequest("host", subject, reason=well_formed(_reason(burst)))
        return await self._gate.refuse_hosts(request, [wanted.entry for wanted in burst])


def _reason(burst: Sequence[WantedHost]) -> str:
    commands = list(dict.fromkeys(wanted.command for wanted in burst if wanted.command))
    named = [f"`{in_one_line(text, _LONGEST_COMMAND)}`" for text in commands[:_MOST_COMMANDS]]
    if len(commands) > _MOST_COMMANDS:
        named.append("others")
    who = " and ".join(named) or "a command that has ended"
    reason = f"{who} tried to reach {'it' if len(burst) == 1 else 'them'}"
    for wanted in burst:
        if wanted.package_hosts:
            names = ", ".join(map(str, wanted.package_hosts))
            reason += f". {wanted.host} serves packages. The answer covers all that do: {names}"
    return reason
