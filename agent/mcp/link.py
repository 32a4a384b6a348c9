"""The interface that the stdio and HTTP transports share."""

from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from agent.tools.base import ToolError

MAX_MESSAGE_BYTES = 32 * 2**20
TOO_LARGE = f"It sent a message of more than {MAX_MESSAGE_BYTES // 2**20} MiB. Ask for less."
TOO_DEEP = "It sent a message that is nested too deeply to be read. Ask for something else."


class ServerUnavailable(ToolError):
    """The server cannot be used. The user is told too."""


class LoginNeeded(ServerUnavailable):
    """The server wants an OAuth token, and there is none that it takes."""


class McpLink(Protocol):
    @property
    def broken(self) -> bool: ...

    async def admit(self) -> None:
        """Checks before each use that the server may be reached.

        It may wait for the user, and raises Blocked on a refusal.
        """

    def streams(self) -> AbstractAsyncContextManager[Any]:
        """Opens the transport's streams, as the SDK wants them."""

    async def diagnosis(self) -> str:
        """Returns sentences on why the server does not answer. The text may be empty."""
