"""Notes that tell the model of its surroundings. They are appended as those change."""

from collections.abc import Awaitable
from pathlib import Path

from agent.config.settings import Settings
from agent.context.conversation import Conversation
from agent.context.facts import ADDED_FOLDERS, INSTRUCTIONS, SUBAGENTS, gather_facts
from agent.context.machine import machine_facts
from agent.context.overview import FIXED
from agent.context.small_models.policy import ModelPolicy
from agent.sandbox.sandbox import Sandbox
from agent.storage.paths import Home
from agent.storage.records import Note
from agent.text.escaping import well_formed
from agent.text.harness_tags import harness_note
from agent.workspace.project.documents import Library, load_library
from agent.workspace.project.instructions import load_instructions


class EnvironmentNotes:
    def __init__(self, conversation: Conversation, workspace: Path, home: Home) -> None:
        self.library = Library()
        self.problems: list[str] = []
        self._conversation = conversation
        self._workspace = workspace
        self._home = home
        self._instructions = ""
        self._machine: dict[str, str] = {}
        self._overview: dict[str, str] = {}

    async def look_around(
        self, sandbox: Sandbox, project: Awaitable[dict[str, str]] | None
    ) -> None:
        """Finds out what takes time to find out. The project is described only once."""
        self._machine = await machine_facts(sandbox, self._home.cache)
        told = {name: text for name, text in self._told()[-1].items() if name in FIXED}
        self._overview = await project if project and not self._conversation.records else told

    def read_files(self, secrets: tuple[str, ...], policy: ModelPolicy) -> None:
        """Reads the project's instructions, skills, commands and subagents again."""
        workspace, home = self._workspace, self._home
        self._instructions, notices = load_instructions(
            workspace, home, policy.instructions_limit, secrets
        )
        self.library = load_library(workspace, home, secrets)
        self.problems = [*notices, *self.library.problems]

    def record_changes(
        self, sandbox: Sandbox, settings: Settings, setup_facts: dict[str, str], policy: ModelPolicy
    ) -> None:
        """Tells the model what has changed since the last note."""
        known = self._told()[-1]
        facts = gather_facts(sandbox, settings, self._instructions, self.library)
        found = self._machine | self._overview | setup_facts
        facts |= {name: well_formed(text) for name, text in found.items()}
        if ADDED_FOLDERS in known:
            facts.setdefault(ADDED_FOLDERS, "none any more")
        # The known facts were masked when they were recorded.
        facts = {name: self._conversation.masker(text) for name, text in facts.items()}
        if facts != known:
            text = self._describe(known, facts, policy)
            self._conversation.record(Note(text and harness_note(text), facts))

    def restate(self, policy: ModelPolicy, *, to_subagent: bool = False) -> str:
        """Returns all the facts, for a conversation that has only the session's header."""
        told = self._told()
        in_header = {name: value for name, value in told[0].items() if name == INSTRUCTIONS}
        facts = dict(told[-1])
        if to_subagent:  # It cannot start one.
            facts.pop(SUBAGENTS, None)
        return self._describe(in_header, facts, policy)

    def _describe(self, known: dict[str, str], facts: dict[str, str], policy: ModelPolicy) -> str:
        changed = {name: value for name, value in facts.items() if known.get(name) != value}
        has_new_instructions = changed.pop(INSTRUCTIONS, None) and known
        lines = []
        if policy.gets_environment_notes:
            lines = [f"{name}: {value}" for name, value in changed.items()]
        if has_new_instructions:
            lines.append(f"The project instructions are now:\n\n{self._instructions or '(none)'}")
        return "\n".join(lines)

    def _told(self) -> list[dict[str, str]]:
        notes = (record for record in self._conversation.live_records() if type(record) is Note)
        return [note.facts for note in notes if note.facts] or [{}]
