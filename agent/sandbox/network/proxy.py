"""Runs the host's end of the sandbox's proxy.

Connections travel over the channel, so the sandbox needs no network interface, mounted socket or
route to the host. That works the same on any engine.
"""

from collections.abc import Callable

from agent.sandbox.channel import Channel
from agent.sandbox.connection import GuestStream, accept_forever
from agent.sandbox.network.policy import NetworkPolicy
from agent.sandbox.network.problems import NetworkProblems

_MAX_CONNECTIONS = 128


class Proxy:
    """Relays the sandbox's connections under a policy, and remembers those that failed."""

    def __init__(
        self, policy: NetworkPolicy, on_problem: Callable[[str], None] = lambda _: None
    ) -> None:
        """`on_problem` hears of each refusal or failure once."""
        self.policy = policy
        self.problems = NetworkProblems(on_problem)

    async def serve(self, channel: Channel, listener: int) -> None:
        """Accepts connections until it is cancelled, or the channel is lost."""
        await accept_forever(channel, listener, self._relay, _MAX_CONNECTIONS)

    async def _relay(self, connection: GuestStream) -> None:
        from agent.sandbox.network.relay import serve

        await serve(connection, self.policy, self.problems.report)
