"""Sends the composer's messages to the session, and takes queued ones back."""

import base64
import re
from collections.abc import Iterable

from agent.errors import AgentError
from agent.tui.commands.command import Surface
from agent.tui.commands.table import BUILT_IN, run_command
from agent.tui.input.composer import Composer

_COMMAND = re.compile(r"/(\S+)(?:\s+(.*?))?\s*", re.DOTALL)


class Sender:
    def __init__(self, surface: Surface, composer: Composer) -> None:
        self._ui = surface
        self._link = surface.link
        self._composer = composer

    async def submit(self, event: Composer.Submitted) -> None:
        text = event.text
        try:
            if command := self._as_command(text):
                await run_command(self._ui, command[1], command[2] or "", event.images)
            elif text.startswith("!") and text[1:].strip():
                await self._link.call("session.shell", command=text[1:].strip())
            elif text.strip():
                await self._link.call(
                    "session.send", text=text, images=event.images, steer=event.steer
                )
            else:
                await self._steer_queued()
        except AgentError as error:
            if error.tag != "interrupted":
                self._ui.say(str(error), "error")
                if not command or command[1] not in BUILT_IN:
                    self._composer.put_back(text, event.images)

    async def send_first(self, text: str) -> None:
        """Sends the prompt of the command line. The session may not have named its commands yet."""
        command = _COMMAND.fullmatch(text)
        if command and command[1] in BUILT_IN:
            await run_command(self._ui, command[1], command[2] or "")
        elif text:
            try:
                await self._link.call("session.send", text=text)
            except AgentError:
                self._composer.put_back(text, [])
                raise

    async def interrupt(self) -> None:
        await self._link.call("session.interrupt")
        await self.take_queued_back()

    async def take_queued_back(self) -> None:
        for message in reversed((await self._link.call("session.unqueue"))["messages"]):
            self.put_back(message["text"], message["images"])

    def put_back(self, text: str, image_urls: Iterable[str]) -> None:
        self._composer.put_back(text, _decoded(image_urls))

    def _as_command(self, text: str) -> re.Match[str] | None:
        """Matches a slash command, but not a message that begins with a path."""
        found = _COMMAND.fullmatch(text)
        known = [*self._ui.state.commands, *BUILT_IN]
        return found if found and (found[1] in known or re.fullmatch("[a-z]+", found[1])) else None

    async def _steer_queued(self) -> None:
        for message in (await self._link.call("session.unqueue"))["messages"]:
            images = _decoded(message["images"])
            await self._link.call("session.send", text=message["text"], images=images, steer=True)


def _decoded(image_urls: Iterable[str]) -> list[bytes]:
    return [base64.b64decode(url.partition(",")[2]) for url in image_urls]
