"""`kimi-agent mcp login` and `logout`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agent.cli import options
from agent.cli.output.terminal import Terminal
from agent.errors import UsageError

if TYPE_CHECKING:
    from agent.mcp.access import ServerAccess
    from agent.storage.paths import Home

_Name = Annotated[str, typer.Argument(help="The server's name.")]


def login(
    context: typer.Context,
    name: _Name,
    no_browser: Annotated[
        bool, typer.Option("--no-browser", help="Use another machine's browser, as over SSH.")
    ] = False,
    env: options.Env = None,
    allow_hosts: options.AllowHosts = None,
    trust: options.Trust = False,
) -> None:
    """Log in to a server with OAuth, in your browser.

    Examples:
    kimi-agent mcp login docs
    """
    import asyncio
    import threading
    import webbrowser

    access, out = _access(context, name, trust), Terminal(sys.stdout)
    if access.entry.has_own_key:
        raise UsageError(f"The entry of {name} has a key of its own. Remove that to log in.")
    from agent.mcp.connection.oauth import log_in, log_in_by_pasting

    def show(url: str) -> None:
        out.line(f"To log in to {access.entry.host.name}, open this in a browser:\n{url}")

    async def open_url(url: str) -> None:
        show(url)
        out.line("If your browser is on another machine, add --no-browser.", "dim")
        # Some browsers do not return until they are closed.
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()

    def ask(url: str) -> str:
        show(url)
        out.line("It ends on a page that cannot be loaded. Paste that page's address here:")
        pasted = sys.stdin.readline().strip() if sys.stdin else ""
        if "state=" not in pasted:
            raise UsageError("That is not the last page's whole address. Log in again.")
        return pasted

    if no_browser or "SSH_CONNECTION" in os.environ:
        log_in_by_pasting(access, ask)
    else:
        asyncio.run(log_in(access, open_url))
    out.line(f"Logged in to {name}. Open sessions use the login at their next call.", "green")


def logout(
    context: typer.Context,
    name: _Name,
    env: options.Env = None,
    allow_hosts: options.AllowHosts = None,
    trust: options.Trust = False,
) -> None:
    """Forget a server's login, and ask its issuer to revoke it.

    Examples:
    kimi-agent mcp logout docs
    """
    import asyncio

    from agent.config.mcp_logins import forget_login, load_logins

    access, out = _access(context, name, trust), Terminal(sys.stdout)
    filed_under = (access.entry.url, access.account)
    if not any(
        (each.url, each.account) == filed_under for each in load_logins(access.home).values()
    ):
        out.line(f"There is no login to {name}.")
        return
    from agent.mcp.connection.oauth import revoke

    is_revoked = asyncio.run(revoke(access))
    forget_login(access.home, *filed_under)
    rest = "" if is_revoked else " Its issuer did not confirm that the tokens are revoked."
    out.line(f"Logged out of {name}.{rest}")


def forget(name: str, given: Any, own: bool, home: "Home", workspace: Path) -> bool:
    """Forgets the login of a removed entry, and says whether it had one."""
    from agent.config.mcp_logins import forget_login
    from agent.mcp.access import ServerAccess
    from agent.mcp.config import ServerConfig
    from agent.mcp.entry import parse_entry

    try:
        entry = parse_entry({**given, "disabled": None, "enabled": None})
        assert entry
        config = ServerConfig(name, entry, "", own)
        access = ServerAccess(
            config, home=home, workspace=workspace, passed=os.environ, policy=None
        )
    except (ValueError, TypeError):  # A broken entry names no URL.
        return False
    return bool(entry.url) and forget_login(home, access.entry.url, access.account)


def _access(context: typer.Context, name: str, trust: bool) -> "ServerAccess":
    from agent.config.layers import load_settings
    from agent.mcp.access import ServerAccess
    from agent.mcp.config import all_servers
    from agent.mcp.names import server_name
    from agent.sandbox.network.policy import NetworkPolicy
    from agent.storage.paths import Home, current_workspace

    home, workspace = Home.locate(), current_workspace()
    loaded = load_settings(home, workspace, options.setting_flags(context), trust=trust)
    found, settings = all_servers(home, workspace, loaded.mcp_files, {}), loaded.settings
    if (config := found.servers.get(server_name(name))) is None:
        raise UsageError("\n".join([found.lacks(name), *found.problems, *loaded.notices]))
    if not config.entry.url:
        raise UsageError(f'{name} is a program, so it has no login. Give it its key in "env".')
    passed = {each: os.environ[each] for each in settings.env if each in os.environ}
    policy = NetworkPolicy(settings.allow_hosts)
    try:
        return ServerAccess(config, home=home, workspace=workspace, passed=passed, policy=policy)
    except ValueError as error:
        raise UsageError(f"{config.origin}: {error}") from None
