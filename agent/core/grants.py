"""Approvals that last: what the user has allowed for the session, or for the project."""

import shlex
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from agent.config.trust import Grant, load_decisions, save_decisions
from agent.core.command_prefixes import command_prefix
from agent.core.rules import Rules
from agent.protocol.events import ApprovalRequest, Scope
from agent.storage.paths import Home
from agent.text.shell_syntax import plain_commands

_ASKED_EACH_TIME = ("job", "task")
"""What is typed on a terminal may be any command, and a merge is a subagent's whole work."""


class Grants:
    def __init__(self, home: Home, workspace: Path) -> None:
        self._home, self._workspace = home, workspace
        self._session: list[Grant] = []

    def of(self, scope: Scope) -> list[Grant]:
        """The project's are read each time, so that a revocation holds in all its sessions."""
        if scope == "session":
            return self._session
        return load_decisions(self._home, self._workspace).grants

    def add(self, scope: Scope, grants: Iterable[Grant]) -> None:
        self._keep(scope, [*dict.fromkeys([*self.of(scope), *grants])])

    def revoke(self, scope: Scope, grant: Grant) -> None:
        self._keep(scope, [kept for kept in self.of(scope) if kept != grant])

    def missing(self, request: ApprovalRequest, rules: Rules, isolated: bool) -> list[Grant]:
        """Returns what the user would have to grant for the call to need no approval."""
        tool = "edit" if request.tool == "write" else request.tool
        held = [
            grant
            for grant in (*self.of("session"), *self.of("project"))
            if grant.tool == tool and (isolated or not grant.in_sandbox)
        ]
        wanted = []
        if tool not in ("shell", "git"):
            wanted = [] if held else [Grant(tool)]
        elif commands := _commands_of(request):
            for words in commands:
                by_rule = tool == "shell" and rules.allows_command(words)
                if not (by_rule or any(_covers(grant, words) for grant in held)):
                    prefix = command_prefix(shlex.split(" ".join(words)))
                    wanted.append(
                        Grant(tool, words[: len(prefix or words)], is_prefix=bool(prefix))
                    )
        elif not any(grant.line == request.subject for grant in held):
            wanted = [Grant(tool, line=request.subject)]
        return [replace(grant, in_sandbox=isolated) for grant in dict.fromkeys(wanted)]

    def _keep(self, scope: Scope, grants: list[Grant]) -> None:
        if scope == "session":
            self._session = grants
            return
        decisions = load_decisions(self._home, self._workspace)
        decisions.grants = grants
        save_decisions(self._home, self._workspace, decisions)


def can_be_granted(request: ApprovalRequest) -> bool:
    return request.tool not in _ASKED_EACH_TIME


def describe_grant(grant: Grant) -> str:
    if grant.line:
        return f"`{grant.line}`"
    if grant.words:
        return f"`{' '.join(grant.words)}{' …' if grant.is_prefix else ''}`"
    return "all edits" if grant.tool == "edit" else f"every call of {grant.tool}"


def _commands_of(request: ApprovalRequest) -> list[tuple[str, ...]] | None:
    if request.tool == "git":
        return [("git", *map(shlex.quote, shlex.split(request.subject)))]
    return plain_commands(request.subject)


def _covers(grant: Grant, words: tuple[str, ...]) -> bool:
    compared = words[: len(grant.words)] if grant.is_prefix else words
    return compared == grant.words
