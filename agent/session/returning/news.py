"""What the user and the model are told of the time between two turns."""

from typing import Any

from agent.context.masking import masking
from agent.context.small_models.policy import policy_for
from agent.core.agent import Agent
from agent.protocol.events import Emit, Notice
from agent.session.options import SessionOptions
from agent.session.returning.lacking_options import find_lacking, spelled, to_record
from agent.session.returning.outside_changes import OutsideChanges
from agent.storage.paths import Home
from agent.text.escaping import well_formed


class News:
    def __init__(self, home: Home, emit: Emit) -> None:
        self.lacking: dict[str, Any] = {}
        """The options that the session had, and now lacks."""
        self._home = home
        self._emit = emit
        self._changes: OutsideChanges | None = None
        self._untold = ""
        self._is_declined = False

    def on_open(self, agent: Agent, options: SessionOptions) -> None:
        self._changes = OutsideChanges(self._home, masking(self._emit, agent.conversation.masker))
        before = self.lacking
        self.lacking = {} if self._is_declined else find_lacking(agent, options)
        if self.lacking != before:
            self._untold = well_formed(" ".join(spelled(self.lacking)))

    def tell_user(self) -> None:
        if self._untold:
            self._emit(Notice(f"This session had options that it now lacks: {self._untold}"))

    def decline_options(self) -> None:
        self.lacking, self._is_declined = {}, True

    async def before_turn(self, agent: Agent, options: SessionOptions) -> None:
        agent.options_given = to_record(agent, options, self.lacking)
        if not (self._changes and policy_for(agent.model.profile).gets_environment_notes):
            return
        lacks = self._untold and f"The session was resumed without these options: {self._untold}"
        agent.news = "\n".join(filter(None, [lacks, await self._changes.describe(agent)]))
        self._untold = ""
