"""The one gate that every tool call passes."""

from collections.abc import Awaitable, Callable

from agent.protocol import ApprovalRequest
from agent.tools.base import Effect

Approver = Callable[[ApprovalRequest], Awaitable[bool]]


class Gate:
    def __init__(self, mode: str, isolated: bool, approver: Approver | None = None) -> None:
        """With no approver, as in a headless run, whatever needs approval is denied."""
        self._mode = mode
        self._isolated = isolated
        self._approver = approver

    async def refusal(self, effect: Effect, request: ApprovalRequest) -> str | None:
        """Why the call may not run, in words for the model; None if it may."""
        harmless = effect is Effect.READS or (effect is Effect.INSPECTS and self._isolated)
        if harmless or self._mode == "auto":
            return None
        if self._mode == "plan":
            if effect is Effect.EXECUTES and self._isolated:  # The workspace is mounted read-only.
                return None
            return "Denied: plan mode is read-only. Use read and search, and describe the change."
        if self._approver is None:
            return (
                "Denied: this needs approval, and nobody is here to give it. Go on with read and "
                "search, or stop and tell the user that the task needs --mode auto."
            )
        if await self._approver(request):
            return None
        return "Denied by the user. Do not try it another way; ask what they want instead."
