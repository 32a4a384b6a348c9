"""Whether there is a key, and how an editor's user can give one. No key passes through here."""

from collections.abc import Mapping
from typing import Any

from acp import schema

from agent.config.layers import load_settings
from agent.model.endpoint import is_local, resolve_endpoint
from agent.storage.paths import Home, current_workspace


def method(editor_has_terminal: bool) -> schema.TerminalAuthMethod | schema.AuthMethodAgent:
    if editor_has_terminal:  # It runs our own command again, with these arguments added.
        return schema.TerminalAuthMethod(id="login", name="Enter an API key", args=["--login"])
    return schema.AuthMethodAgent(
        id="login",
        name="Use the saved API key",
        description="First run `kimi-agent login` in a terminal.",
    )


def state(home: Home, flags: Mapping[str, Any]) -> str:
    """Raises MissingKey. Nothing is sent, so a key may yet be refused."""
    settings = load_settings(home, current_workspace(), flags).settings
    if is_local(settings.model_id):
        return "not_required"
    endpoint = resolve_endpoint(settings, home)
    if endpoint.key:
        return "authenticated"
    return "not_required" if endpoint.base_url else "unknown"
