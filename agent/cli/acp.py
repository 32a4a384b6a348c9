"""`kimi-agent acp`."""

from typing import Annotated

import typer

from agent.cli import options
from agent.cli.login import login


def acp(
    context: typer.Context,
    model: options.Model = None,
    base_url: options.BaseUrl = None,
    effort: options.Effort = None,
    transport: options.Transport = None,
    context_window: options.ContextWindow = None,
    pack: options.Pack = None,
    pack_tokens: options.PackTokens = None,
    sandbox: options.Sandbox = None,
    image: options.Image = None,
    mode: options.Mode = None,
    env: options.Env = None,
    allow_hosts: options.AllowHosts = None,
    setup: options.Setup = None,
    mounts: options.Mounts = None,
    trust: options.Trust = False,
    max_steps: options.MaxSteps = None,
    max_cost: options.MaxCost = None,
    timeout: options.Timeout = None,
    log_in: Annotated[
        bool, typer.Option("--login", help="Only ask for a key, as an editor's log-in does.")
    ] = False,
) -> None:
    """Serve an editor over the Agent Client Protocol, on stdin and stdout."""
    if log_in:
        return login(context)
    from agent.acp.stdio import check_started_by_editor

    check_started_by_editor()
    from agent.acp.server import serve
    from agent.cli.interruption import run_interruptibly
    from agent.paths import Home

    # A wrong option is reported when a session opens, where the editor's user can see it.
    return run_interruptibly(serve(Home.locate(), options.setting_flags(context), trust))
