"""The question of a resumed session: does it get its earlier options again?"""

from agent.protocol import events
from agent.protocol.events import ApprovalAsked, Event
from agent.tui.commands.command import Surface

OPTIONS = "options"
"""The question's kind. The session does not wait for it, and goes without them meanwhile."""


class OptionsOffer:
    def __init__(self, ui: Surface) -> None:
        self._ui = ui
        self._options: tuple[str, ...] = ()

    def apply(self, event: Event) -> None:
        if isinstance(event, events.OptionsLacking):
            self._options = event.options
        elif isinstance(event, events.TurnBegan | events.Reset):
            self._options = ()

    @property
    def question(self) -> ApprovalAsked | None:
        if not self._options or self._ui.state.activity.busy:
            return None
        return ApprovalAsked(OPTIONS, OPTIONS, "\n".join(self._options), "", "", "", None)

    async def answer(self, choice: str) -> None:
        options, self._options = self._options, ()
        if options and choice != "close":
            await self._ui.link.call("session.restore_options", accept=choice == "restore")
        if options and choice == "restore":
            self._ui.say(f"The session has these again: {' '.join(options)}")
