"""Listing and revoking all that lets the agent act unasked."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal

from msgspec import Struct

from agent.config.trust import forget_approved, load_decisions
from agent.core.agent import Agent
from agent.core.doors import close_door, close_host
from agent.core.grants import describe_grant
from agent.errors import UsageError
from agent.protocol.events import Scope
from agent.text.escaping import well_formed

_SCOPES: tuple[Scope, ...] = ("session", "project")
_NOUNS = {
    "allow_hosts": "host",
    "packages": "package",
    "publish": "port",
    "connect": "service",
    "add_dir": "folder",
}
_IN_NEW_SESSIONS = "This session keeps it, and new ones will not have it."


class Permission(Struct, frozen=True):
    scope: Literal["session", "project", "settings"]
    description: str


_Revoke = Callable[[], str | None]
"""Revokes a permission, and returns what the user must know about that."""


def list_permissions(agent: Agent) -> list[Permission]:
    rules = [
        Permission("settings", well_formed(f"{name} {rule}"))
        for name in ("allow", "deny")
        for rule in getattr(agent.settings, name)
    ]
    return [*dict.fromkeys(permission for permission, _ in _revocable(agent)), *rules]


def revoke_permission(agent: Agent, wanted: Permission) -> str | None:
    if wanted.scope == "settings":
        raise UsageError("That rule is a setting. `kimi-agent config` says where it is set.")
    notes = [revoke() for permission, revoke in list(_revocable(agent)) if permission == wanted]
    if not notes:
        raise UsageError("That is not allowed any more. /permissions lists what is.")
    return notes[0]


def _revocable(agent: Agent) -> Iterator[tuple[Permission, _Revoke]]:
    runtime, gate = agent.runtime, agent.runtime.gate

    def shown(scope: Scope, text: str) -> Permission:
        return Permission(scope, agent.conversation.masker(well_formed(text)))

    for scope in _SCOPES:
        for grant in gate.grants.of(scope):
            text = describe_grant(grant) + (", by the git tool" if grant.tool == "git" else "")
            text += "" if grant.in_sandbox else ", with no sandbox too"
            yield shown(scope, text), partial(gate.grants.revoke, scope, grant)
    for key in sorted(gate.always):
        kind, tool, subject = key
        if kind != "host":  # Those are the project's.
            yield shown("session", f"{tool or kind} {subject}"), partial(gate.always.discard, key)
    for setting, items in load_decisions(runtime.home, runtime.project).approved().items():
        for item in items:
            text = f"{_NOUNS[setting]} {item}"
            yield shown("project", text), partial(_forget, agent, setting, item)


def _forget(agent: Agent, setting: str, item: str) -> str | None:
    forget_approved(agent.runtime.home, agent.runtime.project, setting, item)
    if setting == "allow_hosts":
        close_host(agent, item)
    elif setting not in ("publish", "connect"):
        return _IN_NEW_SESSIONS
    elif item in getattr(agent.settings, setting):
        close_door(agent, "port" if setting == "publish" else "service", item)
    return None
