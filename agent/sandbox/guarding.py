"""Keeps track of the paths that a sandbox hides or keeps read-only, and checks them from inside."""

import asyncio
from pathlib import Path

from agent.errors import SandboxError
from agent.sandbox.channel import PATIENCE_SECONDS, Channel, ChannelLost
from agent.sandbox.guest.guards import respellings
from agent.sandbox.mounts import MountLayout, Surveyors, plan_layout
from agent.sandbox.spec import Backend, SandboxSpec


class MountGuards:
    """The mounts of one sandbox, from each start to the next."""

    def __init__(self, backend: Backend) -> None:
        self.layout = MountLayout()
        """That of the last start."""
        self._backend = backend
        self._surveyors: Surveyors | None = None
        self._every_case: set[Path] = set()

    def plan(self, spec: SandboxSpec) -> MountLayout:
        """Returns the layout that a start would have now."""
        self._surveyors = self._surveyors or Surveyors(spec)
        try:
            return plan_layout(spec, self._backend, self._surveyors, self._every_case)
        except OSError as error:
            raise SandboxError(
                f"Cannot prepare {error.filename} for the sandbox: {error.strerror}. "
                "Free some space, or correct the permissions."
            ) from None

    async def stop_watching(self, spec: SandboxSpec) -> None:
        surveyors, self._surveyors = self._surveyors, None
        if surveyors and spec.has_secrets:  # The kernel takes a moment to let go of watches.
            await asyncio.to_thread(surveyors.close)

    async def unguarded(self, channel: Channel) -> set[Path]:
        """Asks the guest which paths should be guarded, and are not."""
        if not (self._backend.isolated and self.layout.guards):
            return set()
        hidden, read_only = self.layout.guarded("hidden"), self.layout.guarded("read")
        async with asyncio.timeout(PATIENCE_SECONDS):
            reply, _ = await channel.request("unguarded", hidden=hidden, read_only=read_only)
        return set(map(Path, reply["paths"]))

    async def has_lost_one(self, channel: Channel) -> bool:
        """Replacing a file on the host takes its mount off, and its inode may be used again."""
        try:
            return bool(await self.unguarded(channel))
        except (ChannelLost, TimeoutError):
            return True

    def cover_every_case(self, paths: set[Path]) -> None:
        """On some disks that ignore case, a mount covers only the name as it was written."""
        self._every_case |= {path for path in paths if respellings(str(path))}

    def explain(self, unguarded: Path) -> SandboxError:
        wanted = "hidden" if unguarded in self.layout.hidden else "read-only"
        why = "its mount has no effect. Run `kimi-agent doctor`, or choose another with --sandbox."
        if unguarded in self._every_case:
            why = (
                "this disk ignores case, and a command could reach it under another spelling. "
                "Move the project to a disk that heeds case. For a secret, it may be enough to "
                "put it in a folder at the top of the project, and name that in `secrets`."
            )
        name = self._backend.name
        return SandboxError(
            f"The {name} sandbox did not start. It cannot keep {unguarded} {wanted}: {why}"
        )
