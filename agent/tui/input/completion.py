"""Suggestions for the word before the cursor: commands, their arguments, and files."""

import logging
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence

from agent.errors import AgentError
from agent.tui.widgets.choices import Choice, Choices

logger = logging.getLogger(__name__)


class Completion(Choices, can_focus=False):
    def __init__(
        self,
        commands: Callable[[], Sequence[Choice]],
        arguments: Mapping[str, Sequence[Choice]],
        find_files: Callable[[str], Awaitable[list[str]]],
    ) -> None:
        super().__init__(rows=6)
        self.token = ""
        self.display = False
        self._commands = commands
        self._arguments = arguments
        self._find_files = find_files
        self._before = ""

    def follow(self, before_cursor: str, only_line: bool, edited: bool) -> None:
        if before_cursor == self._before:
            return
        self._before, self.token = before_cursor, re.split(r"\s", before_cursor[-500:])[-1]
        self.workers.cancel_node(self)
        lead = before_cursor.removesuffix(self.token)
        if not edited:
            self._offer([])
        elif self.token.startswith("@"):
            # What no longer fits must go at once, or Enter would take it.
            self._offer([c for c in self.choices if self.token[1:] in c.label])
            self.run_worker(self._look_for_files)  # type: ignore[arg-type]
        elif only_line and self.token and before_cursor.startswith("/"):
            known = self._arguments.get(lead.strip(), ()) if lead else self._commands()
            fitting = [choice for choice in known if choice.value.startswith(self.token)]
            # A command in a subfolder is found by its last name too.
            inner = f":{self.token[1:]}"
            self._offer(fitting or [c for c in known if not lead and inner in c.value])
        else:
            self._offer([])

    def put_away(self) -> None:
        self.workers.cancel_node(self)
        self._offer([])

    async def _look_for_files(self) -> None:
        try:
            paths = await self._find_files(self.token[1:])
            self._offer([Choice(f'@"{p}"' if " " in p else f"@{p}", p) for p in paths])
        except AgentError as error:
            logger.info("Cannot list files for completion: %s", error)

    def _offer(self, choices: Sequence[Choice]) -> None:
        self.offer(choices)
        self.display = bool(choices)
