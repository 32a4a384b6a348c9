"""What it takes to reach a server: its entry with the variables filled in, and its keys."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from agent.config.logs import mask_in_logs
from agent.mcp.config import ServerConfig
from agent.mcp.entry import ServerEntry, expand
from agent.sandbox.network.policy import NetworkPolicy
from agent.storage.paths import Home, folder_key
from agent.workspace.keys.masker import Masker
from agent.workspace.keys.values import Key, in_variable, logins
from agent.workspace.worktrees.location import project_of

_WORKSPACE_VARIABLES = ("workspaceFolder", "CLAUDE_PROJECT_DIR")


class ServerAccess:
    def __init__(
        self,
        config: ServerConfig,
        *,
        home: Home,
        workspace: Path,
        passed: Mapping[str, str],
        policy: NetworkPolicy | None,
    ) -> None:
        """`passed` are the variables that commands get. A bad entry raises ValueError."""
        self.home = home
        self.entry = _settled(config, workspace, passed)
        self.policy = policy if config.confined else None
        self.account = "" if config.own else folder_key(project_of(workspace))
        """Whose login it uses. No project gets one that the user made for another entry."""
        self.tokens: list[Key] = []
        self.masker = Masker()
        """It masks the entry's keys and the login's tokens, which a failing server may print."""
        self.masker.add(keys_of(self.entry))
        mask_in_logs(self.masker)

    def note_tokens(self, tokens: Iterable[str]) -> None:
        keys = (Key("mcp-token", token) for token in tokens)
        if new := [key for key in keys if key not in self.tokens]:
            self.tokens += new
            self.masker.add(new)


def keys_of(entry: ServerEntry) -> list[Key]:
    keys = [*logins("url", entry.url), *logins("argument", " ".join(entry.args))]
    named = {**entry.env, **entry.headers, "client-secret": entry.oauth.client_secret}
    for name, value in named.items():
        keys += in_variable(name, str(value))
    for option, value in zip(entry.args, entry.args[1:], strict=False):
        if option.startswith("--"):
            keys += in_variable(option[2:], value)
    return keys


def _settled(config: ServerConfig, workspace: Path, passed: Mapping[str, str]) -> ServerEntry:
    """Expands the entry's variables. A project's gets only those that its commands get."""
    variables = {**os.environ} if config.own else {"CLAUDE_PLUGIN_ROOT": str(workspace), **passed}
    try:
        return expand(config.entry, variables | dict.fromkeys(_WORKSPACE_VARIABLES, str(workspace)))
    except KeyError as error:
        name = error.args[0]
        remedy = "Set it." if config.own else f"Set it, and pass --env {name}."
        raise ValueError(f"it needs the variable {name}. {remedy}") from None
